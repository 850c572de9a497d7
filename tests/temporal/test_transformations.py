"""The whole model under `grad`, and on a batch that is spread over devices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from tests.helpers import assert_same_when_sharded, padded
from tests.temporal.grid import test_model as grid
from tests.temporal.paper import test_model as paper

MODELS = {
    "default": lambda: (grid.random_model("downsampled"), "apply_with_labels"),
    "events": lambda: (grid.random_model("exclusive"), "apply_events"),
    "paper": lambda: (paper.random_model("release"), "apply"),
}


@pytest.mark.parametrize("name", ["default", "paper"])
def test_the_gradient_is_the_slope_of_the_scores_whatever_the_padding_holds(name):
    model, method = MODELS[name]()
    start, unravel = ravel_pytree((model, jnp.asarray(grid.noise(37))))

    def total(flat):
        model, video = unravel(flat)
        batch = jnp.pad(video, ((0, 11), (0, 0)), constant_values=jnp.nan)[None]
        apply = functools.partial(getattr(model, method), max_proposals=4)
        return jax.vmap(apply)(batch, jnp.array([37])).scores.sum()

    evaluate = jax.jit(jax.value_and_grad(total))
    _, gradient = evaluate(start)
    assert all(np.abs(ravel_pytree(part)[0]).max() > 0 for part in unravel(gradient))
    nudge = 1e-3 * gradient / jnp.linalg.norm(gradient)
    slope = (evaluate(start + nudge)[0] - evaluate(start - nudge)[0]) / 2e-3
    np.testing.assert_allclose(slope, jnp.linalg.norm(gradient), rtol=0.05)


@pytest.mark.slow
@pytest.mark.four_devices
@pytest.mark.parametrize("name", MODELS)
def test_a_sharded_batch_gives_the_same(name):
    model, method = MODELS[name]()
    batch = jnp.stack([padded(grid.noise(length), 48) for length in (48, 37, 20, 9)])
    apply = functools.partial(
        getattr(model, method), **{} if name == "events" else {"max_proposals": 4}
    )
    assert_same_when_sharded(apply, batch, jnp.array([48, 37, 0, 9]))
