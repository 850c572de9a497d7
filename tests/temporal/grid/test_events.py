import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import padded
from tests.temporal.grid.test_model import noise, random_model


@pytest.mark.parametrize("kind", ["own_length", "exclusive"])
def test_events_are_in_order_of_time_whatever_the_padding(kind):
    model, video = random_model(kind), noise(60)
    model = model.replace(calibration=model.calibration._replace(cut=0))
    model = model.with_params(trust={"weight": jnp.ones(()), "bias": jnp.float32(3)})
    batch = jnp.stack([padded(video, 100), padded(video, 100)])
    together = jax.device_get(jax.jit(jax.vmap(model.apply_events))(batch, jnp.array([60, 0])))
    alone = jax.device_get(jax.jit(model.apply_events)(video, 60))
    starts, ends = alone.segments[alone.valid].T
    assert len(starts) > 1 and (np.diff(starts) >= 0).all() and not together.valid[1].any()
    assert (starts[1:] >= ends[:-1]).all() == (kind == "exclusive")
    np.testing.assert_allclose(together.segments[0][together.valid[0]].T, [starts, ends], atol=1e-3)
