import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Detections
from bsn_jax.temporal.grid.events import with_long_events
from tests.helpers import as_proposals, padded
from tests.temporal.grid.test_model import noise, random_model


@pytest.mark.parametrize("exclusive", [True, False])
def test_a_long_stretch_of_one_class_replaces_its_pieces(exclusive):
    chances = np.eye(3)[[2] * 10 + [1] * 20 + [2] + [1] * 29 + [0] * 10 + [2] * 10]
    pieces = as_proposals([[11, 25, 0.3], [30, 58, 0.4], [60, 70, 0.9]], 4)
    events = Detections(*pieces, jnp.array([1, 1, 0, 0]))
    add = jax.jit(with_long_events, static_argnums=(3, 4))
    found = jax.device_get(add(events, padded(chances, 100), 80, 30, exclusive))
    assert found.labels[found.valid].tolist() == [0, 1]
    np.testing.assert_allclose(found.segments[found.valid], [[60, 70], [10, 60]], atol=1)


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
