"""Chooses segments by the recall that each is expected to add."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Num

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import sharded_like, with_gradient_of
from bsn_jax.ops.proposals import Columns, Detections, Found, picked, rows_at
from bsn_jax.ops.suppression import Picks, first_maximum
from bsn_jax.platforms import by_platform

_REFRESHED = 16
"""Gains that are brought up to date in one round."""
_BLOCK, _NEIGHBOURS, _ROW_GROUPS = 128, 512, 8
_BLOCKS_PER_TRIP, _TRIPS_ON_ACCELERATORS = 4, 8


class _State(NamedTuple):
    bounds: Float[Array, "tiles rows lanes"]
    """Each candidate's gain when it was last computed. Gains only fall, so these bound them."""
    lane_bounds: Float[Array, "tiles lanes"]
    covered: Float[Array, "padded"]
    """Each candidate's best IoU with the picks so far, within the range that is served."""
    done: Int[Array, ""]
    picks: Int[Array, "count"]
    gains: Float[Array, "count"]


def cover(
    found: Found,
    count: int,
    lowest_iou: float = 0.475,
    highest_iou: float = 0.975,
    tile: int = 1024,
    least: float = 0.0,
    *,
    limit: Length | None = None,
) -> Found:
    """Greedily picks candidates, and scores each pick by the recall that it is expected to add.

    A pick p recalls a candidate by q = (IoU − lowest_iou) / (highest_iou − lowest_iou), clipped to
    [0, 1]: the share of a range of thresholds that p passes. The gain of p is
    Σ score × max(q − the best q so far, 0). Gains are differentiable, with the picks held constant.

    This is lazy greedy selection (Minoux, 1978): only gains that might be the best are computed
    again.

    Args:
        found: One video's `Proposals`, or `Detections` to choose within each class. A score is
            the expected number of instances at the candidate's place.
        count: How many to pick at most.
        lowest_iou: The lowest threshold of intersection over union (IoU) that is served.
        highest_iou: The highest one.
        tile: With over twice this many candidates, each is compared only with its neighbours in
            time, at least `tile` / 2 on either side. A pick then costs the same in any video.
        least: A pick has to gain more than this.
        limit: Stops after this many picks. Unlike `count`, it may be traced.

    Returns:
        `count` rows, best first, with their gains as scores. Those not `valid` are padding.
    """
    tile = _round_up(tile if len(found.scores) > 2 * tile else len(found.scores), _REFRESHED)
    tiles = _round_up(len(found.scores), tile) // tile
    tiling = _Tiling(tile, tiles, tile // 2 if tiles > 1 else 0, lowest_iou, highest_iou)
    if tiles > 1:
        found = _in_order_of_time(found)
    picks, gains = _pick(tiling, jax.lax.stop_gradient(found), count, least, limit)
    gains = with_gradient_of(functools.partial(_gains_of, tiling), gains, found, picks)
    return picked(found, picks, gains)


class _Tiling(NamedTuple):
    """Candidates in `tiles` runs of `tile` each, with a margin at both ends of the video."""

    tile: int
    tiles: int
    margin: int
    lowest_iou: float
    highest_iou: float

    def padded(self, found: Found) -> tuple[Columns, Float[Array, "padded"]]:
        """Pads the candidates, and the recall that each adds for a unit of IoU."""
        widths = self.margin, self.tiles * self.tile - len(found.scores) + self.margin
        weights = jnp.where(found.valid, found.scores, 0) / (self.highest_iou - self.lowest_iou)
        parts = Columns.of(found), weights
        return jax.tree.map(lambda column: jnp.pad(column, widths), parts)

    def uncovered(self, weights: Float[Array, "padded"]) -> Float[Array, "padded"]:
        return jnp.full_like(weights, self.lowest_iou)

    def near(self, which: Any, tree: Any) -> Any:
        """Slices one tile from each padded array, with its margins."""
        first, size = which * self.tile, self.tile + 2 * self.margin
        return jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, first, size), tree)

    def added_overlap(
        self, columns: Columns, covered: Float[Array, "padded"], which: Any, rows: Int[Array, "n"]
    ) -> Float[Array, "n near"]:
        """Says how much more these candidates overlap their neighbours than the picks so far."""
        overlap = columns.at(self.margin + rows).overlap(self.near(which, columns))
        served = jnp.minimum(overlap, self.highest_iou)
        return jnp.maximum(served - self.near(which, covered)[None], 0)

    def plus(
        self, covered: Float[Array, "padded"], which: Any, added: Float[Array, "near"]
    ) -> Float[Array, "padded"]:
        total = self.near(which, covered) + added
        return jax.lax.dynamic_update_slice_in_dim(covered, total, which * self.tile, 0)


def _pick(tiling: _Tiling, found: Found, count: int, least: float, limit: Length | None) -> Picks:
    wanted = count if limit is None else jnp.minimum(count, limit)
    tile, tiles = tiling.tile, tiling.tiles
    columns, weights = tiling.padded(found)
    lanes, rows = jnp.arange(_REFRESHED), jnp.arange(tile // _REFRESHED)[:, None]

    def refresh_and_pick(state: _State) -> _State:
        which = first_maximum(state.lane_bounds.max(axis=1))[1] if tiles > 1 else 0
        # The best of each lane stands in for the tile's best few, without a sort.
        bounds, stale = state.bounds[which], state.lane_bounds[which]
        row = _by_lane(jnp.minimum, jnp.where(bounds == stale[None], rows, len(rows) - 1))
        indices = which * tile + row * _REFRESHED + lanes
        added_by = functools.partial(tiling.added_overlap, columns, state.covered, which)
        fresh = jnp.minimum(_weighted_sums(added_by(indices), tiling.near(which, weights)), stale)
        is_fresh = rows == row[None]
        others = _by_lane(jnp.maximum, jnp.where(is_fresh, 0, bounds))
        gain = state.lane_bounds.at[which].set(jnp.maximum(others, fresh)).max()
        lane = jnp.where((fresh == gain) & (gain > least), lanes, _REFRESHED).min()
        take, pick = lane < _REFRESHED, indices.at[lane].get(mode="clip")
        fresh = jnp.where(lanes == lane, 0, fresh)
        return _State(
            state.bounds.at[which].set(jnp.where(is_fresh, fresh[None], bounds)),
            state.lane_bounds.at[which].set(jnp.maximum(others, fresh)),
            tiling.plus(state.covered, which, take * added_by(pick[None])[0]),
            state.done + take,
            state.picks.at[state.done].set(pick),
            state.gains.at[state.done].set(jnp.where(take, gain, -jnp.inf)),
        )

    def goes_on(state: _State) -> Array:
        return (state.done < wanted) & (state.lane_bounds.max() > least)

    first_gains = _first_gains(tiling, columns, weights, _REFRESHED, 1)[: len(found.valid)]
    first_gains = jnp.where(found.valid, first_gains, 0)
    bounds = jnp.pad(first_gains, (0, tiles * tile - len(first_gains)))
    bounds = bounds.reshape(tiles, -1, _REFRESHED)
    start = _State(
        bounds,
        bounds.max(axis=1),
        tiling.uncovered(weights),
        jnp.int32(0),
        jnp.zeros(count, lanes.dtype),
        jnp.full(count, -jnp.inf, found.scores.dtype),
    )
    end = jax.lax.while_loop(goes_on, refresh_and_pick, sharded_like(weights, start))
    return end.picks, end.gains


def _by_lane(operation: Any, values: Num[Array, "rows lanes"]) -> Num[Array, "lanes"]:
    """Reduces the rows in two stages, the first of which is wide enough for a CPU's vectors."""
    if len(values) % _ROW_GROUPS == 0 and len(values) > _ROW_GROUPS:
        # In a sharded batch, one reshape may split an axis or merge two, but not do both.
        groups = values.reshape(_ROW_GROUPS, -1, _REFRESHED).reshape(_ROW_GROUPS, -1)
        values = operation.reduce(groups, axis=0).reshape(-1, _REFRESHED)
    return operation.reduce(values, axis=0)


def _gains_of(tiling: _Tiling, found: Found, picks: Int[Array, "count"]) -> Float[Array, "count"]:
    """Computes the gains of known picks, in a form that can be differentiated."""
    columns, weights = sharded_like(picks, tiling.padded(found))

    def take(covered: Array, pick: Array) -> tuple[Array, Array]:
        which, covered = pick // tiling.tile, sharded_like(pick, covered)
        [added] = tiling.added_overlap(columns, covered, which, pick[None])
        covered = sharded_like(pick, tiling.plus(covered, which, added))
        return covered, (added * tiling.near(which, weights)).sum()

    return jax.lax.scan(take, sharded_like(picks, tiling.uncovered(weights)), picks)[1]


def expected_recalls(found: Found, lowest_iou: float, highest_iou: float) -> Found:
    """Reorders the candidates, and scores each by its gain as the first pick of `cover`.

    Each is compared only with its neighbours in time, so the cost is linear in their number.
    """
    found, size = _in_order_of_time(found), len(found.scores)
    tiling = _Tiling(_BLOCK, -(-size // _BLOCK), _NEIGHBOURS, lowest_iou, highest_iou)
    gains = _first_gains(tiling, *tiling.padded(found), _BLOCK, _BLOCKS_PER_TRIP)[:size]
    return found._replace(scores=jnp.where(found.valid, gains, 0))


def _first_gains(
    tiling: _Tiling,
    columns: Columns,
    weights: Float[Array, "padded"],
    block: int,
    blocks_on_cpu: int,
) -> Float[Array, "rows"]:
    """Computes each candidate's gain before any pick, in blocks whose size divides a tile's.

    A CPU takes a few blocks at a time, which stay in its cache. An accelerator never stores the
    overlaps, and pays for each trip of a loop.
    """

    def gains_from(first: Int[Array, ""]) -> Float[Array, "block"]:
        which, rows = first // tiling.tile, first + jnp.arange(block)
        added = tiling.added_overlap(columns, tiling.uncovered(weights), which, rows)
        return _weighted_sums(added, tiling.near(which, weights))

    def in_trips(blocks: int) -> Callable[[], Array]:
        # A remainder would be compiled apart, so the last trip repeats some blocks instead.
        blocks = min(blocks, len(firsts))
        trips = np.resize(firsts, (-(-len(firsts) // blocks), blocks))
        return lambda: jax.lax.map(jax.vmap(gains_from), trips).ravel()[: block * len(firsts)]

    firsts = np.arange(0, tiling.tiles * tiling.tile, block)
    many = -(-len(firsts) // _TRIPS_ON_ACCELERATORS)
    return by_platform(cpu=in_trips(blocks_on_cpu), accelerator=in_trips(many))


def _weighted_sums(values: Float[Array, "n m"], weights: Float[Array, "m"]) -> Float[Array, "n"]:
    """Sums by a product on a CPU. An accelerator fuses a plain sum with what comes before it."""
    return by_platform(
        values, weights, cpu=jnp.dot, accelerator=lambda v, w: (v * w[None]).sum(axis=1)
    )


def _in_order_of_time(found: Found) -> Found:
    """Sorts by class, then by centre, with the padding last."""
    classes: list[Array] = [found.labels] if isinstance(found, Detections) else []
    centres = jax.lax.stop_gradient(found.segments).sum(axis=1)
    return rows_at(found, jnp.lexsort([centres, *classes, ~found.valid]))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
