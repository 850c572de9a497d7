import functools
import itertools

import jax
import numpy as np
import pytest

from bsn_jax.ops.coverage import expected_recalls
from bsn_jax.ops.overlap import cores
from bsn_jax.ops.scheduling import best_disjoint
from tests import reference
from tests.helpers import as_proposals, random_segments, rows_of

schedule = jax.jit(functools.partial(best_disjoint, count=12, cost=0.2))


@pytest.mark.parametrize("seed", range(8))
def test_the_best_disjoint_set_equals_brute_force(seed):
    rng, count = np.random.default_rng(seed), min(3 * seed, 10)
    rows = np.column_stack([random_segments(rng, count, 30), rng.random(count)])

    def worth(subset):
        own = cores(rows[list(subset), :2])
        apart = all(a[1] <= b[0] or b[1] <= a[0] for a, b in itertools.combinations(own, 2))
        return (rows[list(subset), 2] - 0.2).sum() if apart else 0

    subsets = (s for n in range(count + 1) for s in itertools.combinations(range(count), n))
    found = rows_of(schedule(as_proposals(rows, 12)))
    assert (found[:, 2] - 0.2).sum() == pytest.approx(max(map(worth, subsets)), abs=1e-5)
    assert (found[1:, 0] >= found[:-1, 1]).all()


def back_to_back(rng, steps):
    """Clouds of candidates around events that leave no gap, so that the choice is one problem."""
    edges = np.cumsum(rng.uniform(4, 60, steps // 32))
    segments = np.column_stack([edges[:-1], edges[1:]]).repeat(40, axis=0)
    segments += rng.uniform(-0.45, 0.45, segments.shape) * np.diff(segments)
    return np.column_stack([segments, rng.random(len(segments))]).astype("f")


@pytest.mark.parametrize("steps", [500, 16_384])
def test_a_long_schedule_equals_the_recurrence_and_takes_few_trips(steps, monkeypatch):
    rows, trips, loop = back_to_back(np.random.default_rng(steps), steps), [], jax.lax.while_loop
    worthwhile = rows[rows[:, 2] > 0.2]
    spans, best = cores(worthwhile[:, :2]), [0.0]
    order = np.argsort(spans[:, 1])
    earlier = np.searchsorted(spans[order, 1], spans[order, 0], "right")
    for row, before in zip(order, earlier, strict=True):
        best.append(max(best[-1], best[before] + float(worthwhile[row, 2]) - 0.2))

    def counted(goes_on, step, start):
        counted_step = lambda state: jax.debug.callback(lambda: trips.append(1)) or step(state)  # noqa: E731
        return loop(goes_on, counted_step, start)

    monkeypatch.setattr(jax.lax, "while_loop", counted)
    found = rows_of(jax.jit(lambda x: best_disjoint(x, steps, 0.2))(as_proposals(rows, len(rows))))
    jax.effects_barrier()
    assert (found[:, 2] - 0.2).sum() == pytest.approx(best[-1], rel=1e-5)
    assert (found[1:, 0] >= found[:-1, 1]).all() and 0 < len(trips) < 160


def test_a_schedule_that_is_too_long_keeps_its_first_rows():
    rows = [[3 * index, 3 * index + 2, 0.5] for index in reversed(range(30))]
    assert rows_of(schedule(as_proposals(rows, 32)))[:, 0].tolist() == [*range(0, 36, 3)]


def test_neighbours_that_overlap_a_little_meet_halfway():
    found = rows_of(schedule(as_proposals([[4.6, 9, 0.9], [0, 5.4, 0.8]], 12)))
    np.testing.assert_allclose(found, [[0, 5, 0.8], [5, 9, 0.9]], atol=1e-6)


def test_expected_recalls_equal_a_loop():
    rng = np.random.default_rng(0)
    rows = np.column_stack([random_segments(rng, 150, 60), rng.random(150)])
    found = rows_of(
        jax.jit(expected_recalls, static_argnums=(1, 2))(as_proposals(rows, 160), 0.3, 0.8)
    )
    expected = [
        sum(
            other[2] * np.clip((reference.iou(row[:2], other[:2]) - 0.3) / 0.5, 0, 1)
            for other in rows
        )
        for row in found
    ]
    np.testing.assert_allclose(found[:, 2], expected, rtol=1e-4)
    assert len(found) == 150
