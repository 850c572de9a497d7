"""The best set of segments that don't overlap, found exactly by dynamic programming."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from bsn_jax.ops.loops import sharded_like
from bsn_jax.ops.overlap import cores
from bsn_jax.ops.proposals import Found, picked, rows_at


def best_disjoint(found: Found, count: int, cost: float) -> Found:
    """The rows with the highest sum of score − `cost` whose cores are apart, in order of time.

    This is weighted interval scheduling: one pass over the rows in order of their ends, and one
    back. Neighbours that overlap in their margins then meet halfway. The first `count` are kept.
    """
    worthwhile = found.valid & (found.scores > cost)
    segments, worth = jax.lax.stop_gradient((found.segments, found.scores - cost))
    starts, ends = jnp.where(worthwhile[:, None], cores(segments), jnp.inf).T
    order = jnp.argsort(ends)
    found, worth, rows = rows_at(found, order), worth[order], worthwhile.sum()
    # How many rows end before each begins. Rounding must not let a row follow itself.
    earlier = jnp.searchsorted(ends[order], starts[order], side="right", method="sort")
    earlier = jnp.minimum(earlier, jnp.arange(len(order)))

    def extend(state: tuple[Array, Array]) -> tuple[Array, Array]:
        row, best = state
        with_row = best[earlier[row]] + worth[row]
        return row + 1, best.at[row + 1].set(jnp.maximum(best[row], with_row))

    start = sharded_like(rows, (jnp.zeros_like(rows), jnp.zeros(len(order) + 1, worth.dtype)))
    _, best = jax.lax.while_loop(lambda state: state[0] < rows, extend, start)

    def step_back(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, taken = state
        take = best[left] > best[left - 1]
        return jnp.where(take, earlier[left - 1], left - 1), taken.at[left - 1].set(take)

    _, taken = jax.lax.while_loop(
        lambda state: state[0] > 0,
        step_back,
        sharded_like(rows, (rows, jnp.zeros_like(worthwhile))),
    )
    [indices] = jnp.nonzero(taken, size=count)
    scores = jnp.where(jnp.arange(count) < taken.sum(), found.scores[indices], -jnp.inf)
    return _meeting_halfway(picked(found, indices, scores))


def _meeting_halfway(found: Found) -> Found:
    (starts, ends), (core_starts, core_ends) = found.segments.T, cores(found.segments).T
    overlaps = found.valid[1:] & (ends[:-1] > starts[1:])
    middles = ((ends[:-1] + starts[1:]) / 2).clip(core_ends[:-1], core_starts[1:])
    starts = starts.at[1:].set(jnp.where(overlaps, middles, starts[1:]))
    ends = ends.at[:-1].set(jnp.where(overlaps, middles, ends[:-1]))
    return found._replace(segments=jnp.stack([starts, ends], axis=1))
