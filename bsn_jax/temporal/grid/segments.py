"""The default recipe's candidates: every start × duration, more coarsely for long durations."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.ops.interpolation import Length


class Level(NamedTuple):
    """Segments that begin every `stride` steps, and are `shortest` to `longest` strides long."""

    stride: int
    shortest: int
    longest: int

    def durations(self) -> Float[Array, "durations 1"]:
        return self.stride * jnp.arange(self.shortest, self.longest + 1, dtype="float32")[:, None]

    def starts(self, size: int) -> Float[Array, "1 starts"]:
        return jnp.arange(0, size, self.stride, dtype="float32")[None]


class Grid(NamedTuple):
    """All levels' segments, in order of level, duration and start."""

    segments: Float[Array, "n 2"]
    strides: Float[Array, "n"]
    valid: Bool[Array, "n"]


def pyramid(max_duration: int, per_level: int) -> tuple[Level, ...]:
    """Makes levels that each double the stride and the reach. All cost under twice the first."""
    levels = [Level(1, 1, min(per_level, max_duration))]
    while (reach := levels[-1].stride * levels[-1].longest) < max_duration:
        stride = 2 * levels[-1].stride
        levels.append(
            Level(stride, reach // stride + 1, min(per_level, -(-max_duration // stride)))
        )
    return tuple(levels)


class Tier(NamedTuple):
    """The same levels, on steps that each pool `zoom` of the video's steps.

    All tiers share the networks and the size of a crop, so a long event costs no more to learn.
    """

    zoom: int
    low: float
    high: float
    """It scores the durations above `low` and up to `high`, in its pooled steps."""


def tiers_of(levels: tuple[Level, ...], max_duration: int) -> tuple[Tier, ...]:
    """Makes the tiers that reach `max_duration`. Each goes on where the one before it ends."""
    factor = levels[-1].stride
    reach, count = factor * levels[-1].longest, 1
    while reach * factor ** (count - 1) < max_duration:
        count += 1
    # The border lies halfway between the longest segment of a tier and the shortest of the next.
    border = reach + factor
    return tuple(
        Tier(
            zoom := factor**index,
            border / factor if index else 0.0,
            border if index + 1 < count else 1.1 * max_duration / zoom + 1,
        )
        for index in range(count)
    )


def within(grid: Grid, low: Float[Array, ""] | float, high: Float[Array, ""] | float) -> Grid:
    """Leaves valid only the segments of a tier with these limits."""
    return grid._replace(valid=grid.valid & lasts_between(grid.segments, low, high))


def lasts_between(segments: Float[Any, "n 2"], low: Any, high: Any) -> Bool[Any, "n"]:
    durations = segments[:, 1] - segments[:, 0]
    return (low < durations) & (durations <= high)


def make_grid(levels: tuple[Level, ...], size: int, length: Length, min_duration: int = 1) -> Grid:
    """Makes the grid of a video of `length` steps, padded to `size`. It reaches both ends."""
    parts = []
    for level in levels:
        starts, durations = jnp.broadcast_arrays(level.starts(size), level.durations())
        ends = starts + durations
        valid = (ends - level.stride < length) & (durations >= jnp.minimum(min_duration, length))
        segments = jnp.minimum(jnp.stack([starts, ends], axis=-1), length)
        parts.append((segments, jnp.full_like(starts, level.stride), valid))
    return Grid(*map(flatten, zip(*parts, strict=True)))


def flatten(levels: Iterable[Array]) -> Array:
    """Makes one row for each segment, from an array of durations × starts for each level."""
    return jnp.concatenate([level.reshape(-1, *level.shape[2:]) for level in levels])
