import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax.temporal.paper.config import PemConfig
from bsn_jax.temporal.paper.networks import pem_loss
from tests import reference


@pytest.mark.parametrize(("name", "factor"), [("mse", 1), ("smooth_l1", 0.5)])
def test_loss_is_the_mean_over_valid_candidates(name, factor):
    rng = np.random.default_rng(0)
    logits, best_iou, valid = rng.normal(size=20), rng.random(20), rng.random(20) < 0.5
    errors = [(reference.sigmoid(logits[i]) - best_iou[i]) ** 2 for i in np.flatnonzero(valid)]
    loss = pem_loss(*map(jnp.asarray, (logits, best_iou, valid)), PemConfig(loss=name))
    assert loss == pytest.approx(factor * np.mean(errors), rel=1e-5)


def test_loss_and_gradient_are_zero_without_candidates():
    loss, gradient = jax.value_and_grad(pem_loss)(
        jnp.ones(4), jnp.zeros(4), jnp.zeros(4, bool), PemConfig()
    )
    assert loss == 0 and not gradient.any()
