import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Detections, cover, greedy_nms, soft_nms
from tests import reference
from tests.helpers import as_proposals, random_segments, rows_of

cover_20 = jax.jit(functools.partial(cover, count=20))


def weighted(rng, count, length=50):
    return np.column_stack([random_segments(rng, count, length), rng.random(count) ** 3])


@pytest.mark.parametrize("count", [0, 1, 2, 7, 33, 100])
def test_picks_equal_the_plain_greedy_choice(count):
    rows = weighted(np.random.default_rng(count), count)
    expected = reference.cover(rows[:, :2], rows[:, 2], 20)
    np.testing.assert_allclose(rows_of(cover_20(as_proposals(rows, 100))), expected, atol=1e-5)


def test_copies_and_candidates_of_no_weight_are_never_picked():
    rows = [[0, 4, 0.5], [0, 4, 0.25], [10, 12, 0.0], [20, 30, 0.1]]
    found = rows_of(cover_20(as_proposals(rows, 100)))
    np.testing.assert_allclose(found, [[0, 4, 0.75], [20, 30, 0.1]], atol=1e-6)


def test_tiles_change_nothing_where_they_hold_all_neighbours():
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 600, 400)
    rows = np.column_stack([starts, starts + rng.uniform(5, 15, 400), rng.random(400)])
    found = jax.jit(functools.partial(cover, count=150, tile=64))(as_proposals(rows, 450))
    expected = reference.cover(rows[:, :2], rows[:, 2], 150)
    np.testing.assert_allclose(rows_of(found)[:, 2], expected[:, 2], atol=1e-3)


@pytest.mark.parametrize("method", [cover, functools.partial(cover, tile=29), soft_nms, greedy_nms])
def test_classes_do_not_suppress_each_other(method):
    rng = np.random.default_rng(1)
    rows, labels = weighted(rng, 60), np.arange(60) % 3
    run = jax.jit(functools.partial(method, count=60))
    together = run(Detections(*as_proposals(rows, 60), jnp.asarray(labels)))
    for label in range(3):
        mine = rows_of(together._replace(valid=together.valid & (together.labels == label)))
        alone = rows_of(run(as_proposals(rows[labels == label], 60)))
        np.testing.assert_allclose(mine[:8], alone[:8], atol=1e-5)
