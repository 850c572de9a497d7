"""Chooses segments by the recall that each is expected to add."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bsn_jax.ops.proposals import Columns, Detections, Found, picked, rows_at
from bsn_jax.ops.suppression import first_maximum

_REFRESHED = 16
"""Gains that are brought up to date in one round."""


class _State(NamedTuple):
    bounds: Float[Array, "tiles tile"]
    """Each candidate's gain when it was last computed. Gains only fall, so these bound them."""
    tile_bounds: Float[Array, "tiles"]
    covered: Float[Array, "padded"]
    """How well the picks so far recall each candidate, were it an instance."""
    done: Int[Array, ""]
    picks: Int[Array, "count"]
    gains: Float[Array, "count"]


def cover(
    found: Found,
    count: int,
    lowest_iou: float = 0.475,
    highest_iou: float = 0.975,
    tile: int = 1024,
) -> Found:
    """Greedily picks up to `count` candidates, and scores each by the recall that it adds.

    A candidate's score is the expected number of instances at its place. A pick p recalls it by
    q = (IoU − lowest_iou) / (highest_iou − lowest_iou), clipped to [0, 1]: the share of a range
    of thresholds that p passes. The gain of p is Σ score × max(q − the best q so far, 0).

    This is lazy greedy selection (Minoux, 1978): only gains that might be the best are computed
    again. Over 2 × `tile` candidates are put in order of time, and each sees at least `tile` / 2
    neighbours on either side, so the cost of a pick does not grow with the video.
    """
    tile = _round_up(tile if len(found.scores) > 2 * tile else len(found.scores), _REFRESHED)
    tiles = _round_up(len(found.scores), tile) // tile
    halo = tile // 2 if tiles > 1 else 0
    if tiles > 1:
        found = _in_order_of_time(found)
    margins = (halo, tiles * tile - len(found.scores) + halo)
    columns = jax.tree.map(lambda column: jnp.pad(column, margins), Columns.of(found))
    weights = jnp.pad(jnp.where(found.valid, found.scores, 0), margins)
    lanes = jnp.arange(_REFRESHED)
    rows = jnp.arange(tile // _REFRESHED)[:, None]

    def refresh_and_pick(state: _State) -> _State:
        which = first_maximum(state.tile_bounds)[1] if tiles > 1 else 0

        def near(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, which * tile, tile + 2 * halo)

        # The best of each lane stands in for the tile's best few, without a sort.
        bounds = state.bounds[which].reshape(-1, _REFRESHED)
        stale = bounds.max(axis=0)
        row = jnp.where(bounds == stale[None], rows, len(rows) - 1).min(axis=0)
        indices = which * tile + row * _REFRESHED + lanes
        neighbours, covered = jax.tree.map(near, columns), near(state.covered)

        def added_by(chosen: Int[Array, "n"]) -> Float[Array, "n near"]:
            overlap = columns.at(halo + chosen).overlap(neighbours)
            recall = jnp.minimum((overlap - lowest_iou) * (1 / (highest_iou - lowest_iou)), 1)
            return jnp.maximum(recall - covered[None], 0)

        fresh = jnp.minimum(_weighted_sums(added_by(indices), near(weights)), stale)
        bounds = jnp.where(rows == row[None], fresh[None], bounds)
        gain, lane = first_maximum(fresh)
        # A pick's own gain stays as its tile's bound until the next round lowers that.
        tile_bounds = state.tile_bounds.at[which].set(bounds.max())
        take = (gain >= tile_bounds.max()) & (gain > 0)
        bounds = jnp.where(take & (rows == row[lane]) & (lanes[None] == lane), 0, bounds)
        covered += take * added_by(indices[lane][None])[0]
        return _State(
            state.bounds.at[which].set(bounds.ravel()),
            tile_bounds,
            jax.lax.dynamic_update_slice_in_dim(state.covered, covered, which * tile, 0),
            state.done + take,
            state.picks.at[state.done].set(indices[lane]),
            state.gains.at[state.done].set(jnp.where(take, gain, -jnp.inf)),
        )

    unknown = jnp.where(found.valid, jnp.inf, 0).astype(weights.dtype)
    unknown = jnp.pad(unknown, (0, margins[1] - halo)).reshape(tiles, tile)
    start = _State(
        unknown,
        unknown.max(axis=1),
        jnp.zeros_like(weights),
        jnp.int32(0),
        jnp.zeros(count, lanes.dtype),
        jnp.full(count, -jnp.inf, found.scores.dtype),
    )
    end = jax.lax.while_loop(
        lambda state: (state.done < count) & (state.tile_bounds.max() > 0), refresh_and_pick, start
    )
    return picked(found, end.picks, end.gains)


def _weighted_sums(values: Float[Array, "n m"], weights: Float[Array, "m"]) -> Float[Array, "n"]:
    """A CPU is quickest with a product. An accelerator fuses a sum with what comes before it."""
    return jax.lax.platform_dependent(
        values, weights, cpu=jnp.dot, default=lambda v, w: (v * w[None]).sum(axis=1)
    )


def _in_order_of_time(found: Found) -> Found:
    """By class, then by centre, with the padding last."""
    classes: list[Array] = [found.labels] if isinstance(found, Detections) else []
    return rows_at(found, jnp.lexsort([found.segments.sum(axis=1), *classes, ~found.valid]))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
