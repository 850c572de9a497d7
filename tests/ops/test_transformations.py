"""The three suppressions under `grad`, and on a batch that is spread over devices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Proposals, cover, greedy_nms, soft_nms
from tests import reference
from tests.helpers import assert_same_when_sharded, padded, random_segments

METHODS = {
    "soft": (functools.partial(soft_nms, threshold=0.2), lambda r: reference.soft_nms(r, 8, 0.2)),
    "greedy": (greedy_nms, lambda r: reference.greedy_nms(r, 8, 0.65)),
    "cover": (cover, lambda r: reference.cover(r[:, :2], r[:, 2], 8)),
    "tiled": (functools.partial(cover, tile=16), lambda r: reference.cover(r[:, :2], r[:, 2], 8)),
}


def picks(name, rows, count):
    return METHODS[name][0](Proposals(rows[:, :2], rows[:, 2], jnp.arange(len(rows)) < count), 8)


def random_rows(seed, count):
    rng = np.random.default_rng(seed)
    return np.column_stack([random_segments(rng, count, 20), rng.random(count)])


@pytest.mark.parametrize("name", METHODS)
def test_the_gradient_equals_the_plain_loops_differences(name):
    rows, weights = random_rows(0, 14), np.arange(1.0, 9)

    def total(rows):
        scores = np.asarray(METHODS[name][1](rows))[:, 2]
        return scores @ weights[: len(scores)]

    nudges = 1e-6 * np.eye(rows.size).reshape(-1, *rows.shape)
    expected = [(total(rows + nudge) - total(rows - nudge)) / 2e-6 for nudge in nudges]
    gradient = jax.jit(jax.grad(lambda rows, n: picks(name, rows, n).scores @ weights))
    found = gradient(padded(rows, 40), 14)
    assert np.abs(expected).max() > 1 and not found[14:].any()
    np.testing.assert_allclose(found[:14].ravel(), expected, atol=1e-3)
    assert not gradient(padded(rows, 40), 0).any()


@pytest.mark.four_devices
@pytest.mark.parametrize("name", ["soft", "greedy", "tiled"])
def test_a_sharded_batch_gives_the_same(name):
    batch = jnp.stack([padded(random_rows(seed, 40), 40) for seed in range(4)])
    assert_same_when_sharded(functools.partial(picks, name), batch, jnp.array([40, 9, 0, 33]))
