"""The whole model under `grad`, and on a batch that is spread over devices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from bsn_jax import Model, get_config
from bsn_jax.training.calibration import UNCUT
from tests.helpers import assert_same_when_sharded, padded, perturbed
from tests.temporal.grid import test_model as grid
from tests.temporal.paper import test_model as paper

MODELS = {
    "default": lambda: (grid.random_model("downsampled"), "apply_with_labels"),
    "events": lambda: (grid.random_model("exclusive"), "apply_events"),
    "paper": lambda: (paper.random_model("release"), "apply"),
}


@pytest.mark.parametrize("name", ["default", "paper"])
@pytest.mark.slow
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
@pytest.mark.parametrize(
    ("recipe", "method", "channels", "length"),
    [
        ("default", "apply", 60, 100),
        ("default", "apply", 60, 256),
        ("default", "apply_events", 128, 1000),
        ("activitynet_release", "apply", 400, 256),
    ],
)
def test_gradients_at_real_widths(recipe, method, channels, length):
    """XLA's fused products depend on the sizes, and one of them read beyond its buffer."""
    changes = {"downsample": 1, "max_duration": 128}
    if recipe == "default":
        changes |= {"rescale_to": 0, "min_duration": 1, "max_candidates": 4096}
        changes |= {"grid.durations": 16, "grid.position": False}
        changes |= {"detection.exclusive": True, "detection.longest": 102}
        changes |= {"grid.change_lags": 4}
    model = Model.create(get_config(recipe).updated(changes), "features", channels, 0, ("a", "b"))
    model = model.replace(params=perturbed(model.params), calibration=UNCUT)
    features = np.random.default_rng(0).normal(size=(length, channels)).astype("f")
    gradient = jax.jit(jax.grad(lambda x: getattr(model, method)(x, length).scores.sum()))(features)
    assert np.isfinite(gradient).all() and np.abs(gradient).max() > 0


def test_models_that_differ_only_in_what_they_remember_stay_apart_through_jit():
    model, identity = paper.random_model("release"), jax.jit(lambda model: model)
    identity(model)
    for facts in (
        {"channel_names": ("x", "y", "z")},
        {"channel_names": ("z", "y", "x")},
        {"videos": ("a",)},
        {"held_out": {"F1@0.5": 1.0}},
    ):
        returned = identity(model.with_facts(**facts)).facts
        assert {name: getattr(returned, name) for name in facts} == facts


@pytest.mark.parametrize("method", ["apply", "apply_with_labels", "curves"])
def test_a_user_can_serialise_an_export_of_their_own(method):
    function = jax.jit(getattr(paper.random_model("release"), method))
    stored = jax.export.export(function)(grid.noise(32), 32).serialize()
    expected = jax.eval_shape(function, grid.noise(32), 32)
    assert jax.export.deserialize(stored).out_tree == jax.tree.structure(expected)


@pytest.mark.slow
@pytest.mark.four_devices
@pytest.mark.parametrize("name", MODELS)
def test_a_sharded_batch_gives_the_same(name):
    model, method = MODELS[name]()
    batch = jnp.stack([padded(grid.noise(length), 96) for length in (48, 37, 20, 9)])
    apply = functools.partial(
        getattr(model, method), **{} if name == "events" else {"max_proposals": 4}
    )
    assert_same_when_sharded(apply, batch, jnp.array([48, 37, 0, 9]))
