import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Curves, bsp_features, candidates, get_config
from tests import reference
from tests.helpers import padded, random_curves, random_segments, rows_of

RECIPES = pytest.mark.parametrize("recipe", ["activitynet_paper", "activitynet_release"])


@RECIPES
@pytest.mark.parametrize(
    ("shortest", "longest", "count"), [(1, 99, 2000), (3, 9, 2000), (1, 20, 7)]
)
def test_candidates_equal_a_loop(recipe, shortest, longest, count):
    config = get_config(recipe).pgm
    find = jax.jit(lambda c, n: candidates(Curves(*c.T), n, longest, count, shortest, config))
    sizes = set()
    for curves in random_curves(np.random.default_rng(0), 40):
        expected = reference.candidates(
            *curves.T[1:], shortest, longest, count, "release" in recipe
        )
        found = rows_of(find(padded(curves, 40, fill=1), len(curves)))
        np.testing.assert_allclose(found, np.reshape(expected, (-1, 3)), atol=1e-6)
        sizes.add(len(found))
    assert 0 in sizes and max(sizes) >= 7


def test_the_cap_keeps_a_strong_candidate_at_the_very_end():
    curves = np.random.default_rng(0).random((3, 3000), np.float32) * 0.5
    curves[1, 2990] = curves[2, 2998] = 1
    best = candidates(Curves(*jnp.asarray(curves)), 3000, max_duration=20, count=5)
    assert rows_of(best)[0].tolist() == [2990.5, 2998.5, 1]


@RECIPES
def test_bsp_features_equal_a_loop(recipe):
    rng = np.random.default_rng(0)
    describe = jax.jit(lambda *args: bsp_features(*args, get_config(recipe).pgm))
    for length in (1, 2, 3, 17, 40):
        actionness = rng.random(length)
        segments = np.vstack([random_segments(rng, 8, 40) * length / 40, [[0, length]]])
        features = describe(padded(actionness, 40), jnp.asarray(segments), length)
        expected = [reference.bsp(actionness, *s, "release" in recipe) for s in segments]
        np.testing.assert_allclose(features, expected, atol=1e-5)


def test_bsp_features_are_as_exact_late_in_a_long_video():
    piece, late = np.random.default_rng(0).random(40, "f"), 2**20
    segments = jnp.array([[10.5, 27.5]])
    early = bsp_features(jnp.asarray(piece), segments, 40)
    shifted = bsp_features(jnp.pad(piece, (late, 0)), segments + late, late + 40)
    np.testing.assert_allclose(shifted, early, atol=1e-6)
