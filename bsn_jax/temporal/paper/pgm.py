"""The proposal generation module: candidates and their BSP features (the paper's 3.3)."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bsn_jax.ops.interpolation import Length, sample_curve
from bsn_jax.ops.proposals import Proposals, strongest
from bsn_jax.temporal.curves import Curves
from bsn_jax.temporal.paper.config import PgmConfig

# Where each region lies, in durations from the segment's start, and how many points it has.
_REGIONS = {"start": (-0.2, 0.2, 8), "centre": (0.0, 1.0, 16), "end": (0.8, 1.2, 8)}
_PAPER = PgmConfig()


def boundaries(
    curve: Float[Array, "time"], length: Length, config: PgmConfig = _PAPER
) -> Bool[Array, "time"]:
    """Marks the snippets whose probability is a strict peak, or above the threshold."""
    index = jnp.arange(len(curve))
    inside, inner = index < length, (index > 0) & (index < length - 1)
    peak = inner & (curve > jnp.roll(curve, 1)) & (curve > jnp.roll(curve, -1))
    scale = jnp.where(inside, curve, 0).max() if config.relative_threshold else 1
    return inside & (peak | (curve > config.threshold * scale) | (config.include_ends & ~inner))


def candidates(
    curves: Curves,
    length: Length,
    max_duration: int,
    count: int,
    min_duration: int = 1,
    config: PgmConfig = _PAPER,
) -> Proposals:
    """Pairs starts with ends, from centre to centre, and scores them by p_start × p_end.

    Args:
        curves: One video's curves.
        length: How many of their steps are not padding.
        max_duration: The longest pair, in steps.
        count: How many of the strongest pairs to keep.
        min_duration: The shortest pair.
        config: The rule for what is a boundary.
    """
    size = len(curves.start)
    longest = max(min(max_duration, size - 1), min_duration)
    durations = jnp.arange(min_duration, longest + 1)
    ends = jnp.arange(size)[:, None] + durations[None]
    is_start = boundaries(curves.start, length, config)
    # -1 marks a snippet that is no end, so that one gather serves both the mask and the score.
    p_end = jnp.where(boundaries(curves.end, length, config), curves.end, -1)
    p_end = jnp.pad(p_end, (0, longest), constant_values=-1)
    p_end = p_end.at[ends].get(mode="promise_in_bounds", wrap_negative_indices=False)
    scores, valid = curves.start[:, None] * p_end, is_start[:, None] & (p_end >= 0)
    segments = jnp.stack([ends - durations[None], ends], axis=-1).reshape(-1, 2) + 0.5
    return strongest(Proposals(segments, scores.ravel(), valid.ravel()), count)


def bsp_features(
    actionness: Float[Array, "time"],
    segments: Float[Array, "n 2"],
    length: Length,
    config: PgmConfig = _PAPER,
) -> Float[Array, "n points"]:
    """Samples the boundary-sensitive proposal (BSP) feature of each segment.

    It is the action curve at 8 points around the start, 16 inside, and 8 around the end.

    Args:
        actionness: One video's action curve.
        segments: Their starts and ends, in steps.
        length: How many steps of the curve are not padding.
        config: The order of the regions, and how each point is sampled.
    """
    offsets, starts, ends = _sample_offsets(config)[:, None], segments[:, :1], segments[:, 1:]
    from_end = offsets[0] > 0.5
    anchors = jnp.where(from_end, ends, starts)
    # On CPU, a sum of terms becomes one loop. `mean` would write out each step of every term.
    samples = (
        sample_curve(actionness, anchors, (offset - from_end).astype("f") * (ends - starts), length)
        for offset in offsets
    )
    return functools.reduce(jnp.add, samples) / len(offsets)


def bsp_width(config: PgmConfig) -> int:
    return _sample_offsets(config).shape[1]


def _sample_offsets(config: PgmConfig) -> Float[np.ndarray, "samples points"]:
    """Says where the samples of each point lie, in durations from the segment's start."""
    around = np.array([-1 / 2, -1 / 6, 1 / 6, 1 / 2] if config.bsp_smoothing else [0])[:, None]
    regions = [np.linspace(*_REGIONS[name], retstep=True) for name in config.bsp_regions]
    return np.hstack([points + around * step for points, step in regions])
