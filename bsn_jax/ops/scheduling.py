"""The best set of segments that don't overlap, found exactly, in a few parallel passes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Num

from bsn_jax.ops.loops import sharded_like
from bsn_jax.ops.overlap import cores
from bsn_jax.ops.proposals import Found, picked

Links = Int[Array, "nodes"]
"""For each node, the one before it in its chain. All chains end at node 0, which is no row."""


class _Policy(NamedTuple):
    links: Links
    best: Int[Array, "nodes"]
    """Among the nodes up to each, the one whose chain was worth most before the last change."""
    has_changed: Bool[Array, ""]


def best_disjoint(found: Found, count: int, cost: Float[Array, "n"] | float) -> Found:
    """Finds the rows with the highest sum of score − `cost` whose cores are apart.

    This is weighted interval scheduling. Its usual recurrence takes a step for each row, so it is
    solved by policy iteration (Howard, 1960) instead: every row links to one that ends before it,
    and all links are improved at once until none can be. Real candidates need a few rounds,
    whatever their number.

    The first `count` rows are kept, in order of time. Neighbours that overlap in their margins meet
    halfway.
    """
    segments, worth = jax.lax.stop_gradient((found.segments, found.scores - cost))
    worthwhile = found.valid & (worth > 0)
    starts, ends = jnp.where(worthwhile[:, None], cores(segments), jnp.inf).T
    order = jnp.argsort(ends)
    # Node i + 1 is the row with the i-th end. Rounding must not let a row follow itself.
    latest = _count_up_to(starts[order], ends[order])
    latest = jnp.where(worthwhile[order], jnp.minimum(latest, jnp.arange(len(order))), 0)
    latest, worth = (
        jnp.pad(x, (1, 0)) for x in (latest, _whole(jnp.where(worthwhile, worth, 0))[order])
    )

    def improve(policy: _Policy) -> _Policy:
        totals = _chain_sums(policy.links, worth)
        records = jax.lax.cummax(totals)
        is_record = totals > jnp.pad(records[:-1], (1, 0))
        best = jax.lax.cummax(jnp.where(is_record, jnp.arange(len(totals), dtype="int32"), 0))
        links = best[latest]
        return _Policy(links, best, (links != policy.links).any())

    start = sharded_like(worth, _Policy(latest, latest, jnp.array(True)))
    links, best, _ = jax.lax.while_loop(lambda policy: policy.has_changed, improve, start)
    nodes = _chain_of(best[-1], links, count)
    rows = order[nodes - 1]
    return _meeting_halfway(picked(found, rows, jnp.where(nodes > 0, found.scores[rows], -jnp.inf)))


def _count_up_to(limits: Float[Array, "n"], ordered: Float[Array, "n"]) -> Int[Array, "n"]:
    """Counts the values up to each limit. `searchsorted` either sorts, or fails when sharded."""
    counts = jnp.zeros_like(limits, "int32")
    for bit in reversed(range(len(ordered).bit_length())):
        more = jnp.minimum(counts + 2**bit, len(ordered))
        counts = jnp.where(_at(ordered, more - 1) <= limits, more, counts)
    return counts


def _whole(worth: Float[Array, "n"]) -> Int[Array, "n"]:
    """Scales to whole numbers, whose sums are the same in any order, so that the rounds end."""
    _, exponent = jnp.frexp(worth.sum())
    return jnp.ceil(jnp.ldexp(worth, 30 - exponent)).astype("int32")


def _chain_sums(links: Links, values: Int[Array, "nodes"]) -> Int[Array, "nodes"]:
    """Adds up the values along each node's chain. Each pass doubles how far the links reach."""

    def double(state: tuple[Links, Array]) -> tuple[Links, Array]:
        links, sums = state
        return _at(links, links), sums + _at(sums, links)

    return jax.lax.while_loop(lambda state: state[0].any(), double, (links, values))[1]


def _chain_of(last: Int[Array, ""], links: Links, count: int) -> Int[Array, "{count}"]:
    """Lists the first nodes of the chain that ends at `last`, followed by zeros."""
    is_row = sharded_like(links, (jnp.arange(len(links)) > 0).astype("int32"))
    hops = _chain_sums(links, is_row)[last] - 1 - jnp.arange(count, dtype="int32")

    def follow(state: tuple[Array, Array, Links]) -> tuple[Array, Array, Links]:
        nodes, hops, links = state
        return jnp.where(hops % 2 == 1, _at(links, nodes), nodes), hops // 2, _at(links, links)

    start = jnp.where(hops >= 0, last, 0), jnp.maximum(hops, 0), links
    return jax.lax.while_loop(lambda state: state[1].any(), follow, start)[0]


def _at(values: Num[Array, "nodes"], nodes: Int[Array, "n"]) -> Num[Array, "n"]:
    return values.at[nodes].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _meeting_halfway(found: Found) -> Found:
    (starts, ends), (core_starts, core_ends) = found.segments.T, cores(found.segments).T
    overlaps = found.valid[1:] & (ends[:-1] > starts[1:])
    middles = ((ends[:-1] + starts[1:]) / 2).clip(core_ends[:-1], core_starts[1:])
    starts = starts.at[1:].set(jnp.where(overlaps, middles, starts[1:]))
    ends = ends.at[:-1].set(jnp.where(overlaps, middles, ends[:-1]))
    return found._replace(segments=jnp.stack([starts, ends], axis=1))
