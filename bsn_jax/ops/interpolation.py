"""Linear interpolation along time.

Positions are in snippet units: snippet i covers [i, i + 1], and its value sits at i + 0.5.
Everything here is floor and gather. A matrix product would round on GPUs and TPUs.
The functions on rows take NumPy arrays too, so that training reads videos as inference does.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Length = Int[Array | np.ndarray, ""] | np.integer | int
"""How many rows of a padded array belong to the video."""


def sample_curve(
    curve: Float[Array, "time"],
    anchors: Float[Array, "*shape"],
    offsets: Float[Array, "*shape"],
    length: Length,
) -> Float[Array, "*shape"]:
    """Reads the curve at anchors + offsets, with snippets outside the video taken as 0.

    The two are never added in float32, which is too coarse for that late in a long video.
    """
    padded = jnp.pad(jnp.where(jnp.arange(len(curve)) < length, curve, 0), 2)
    whole = jnp.floor(anchors)
    rest = anchors - whole - 0.5 + offsets
    left = jnp.clip(whole + jnp.floor(rest) + 2, 0, len(curve) + 2).astype(jnp.int32)
    before, after = (
        padded.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for index in (left, left + 1)
    )
    return before + (rest - jnp.floor(rest)) * (after - before)


def sample_rows(
    rows: Float[Any, "time channels"], positions: Float[Any, "n"], length: Length
) -> Float[Any, "n channels"]:
    """Reads the video at these positions. Its end rows extend outward."""
    xp = rows.__array_namespace__()
    last = xp.maximum(length - 1, 0)
    at = xp.clip(positions - 0.5, 0, last)
    # XLA may compute `at` twice, rounded differently. On a whole row, both must still agree.
    left = (at + 2**-14).astype("int32")
    before, after = rows[left], rows[xp.minimum(left + 1, last)]
    # NumPy does these in place, which takes half the time.
    after -= before
    after *= (at - left).astype(rows.dtype)[:, None]
    after += before
    return after


def mean_inside(
    rows: Float[Array, "time channels"], segments: Float[Array, "n 2"], length: Length
) -> Float[Array, "n channels"]:
    """Averages eight points of each segment. A running sum would round late in a long video."""
    starts, ends = segments.T
    points = starts[None] + (jnp.arange(8)[:, None] + 0.5) / 8 * (ends - starts)[None]
    return sample_rows(rows, points.ravel(), length).reshape(8, len(segments), -1).mean(axis=0)


def resample(
    rows: Float[Any, "time channels"], length: Length, size: int
) -> Float[Any, "{size} channels"]:
    """Rescales by averaging where a row stands for several, so that none is passed over."""
    if len(rows) <= size:  # No row stands for several, so the running sums can be spared.
        return rescale(rows, length, size)
    scale = length / size
    return means_around(
        rows, length, (rows.__array_namespace__().arange(size) + 0.5) * scale, scale
    )


def means_around(
    rows: Float[Any, "time channels"], length: Length, centres: Float[Any, "n"], width: Any
) -> Float[Any, "n channels"]:
    """Averages the video over `width` rows around each centre, and over at least one."""
    xp = rows.__array_namespace__()
    # Sums of the differences from the first row round far less than sums of the values.
    inside = xp.where(xp.arange(len(rows))[:, None] < length, rows - rows[:1], 0)
    sums = xp.pad(inside.cumsum(axis=0), ((1, 0), (0, 0)))
    reach = xp.maximum(width, 1) / 2
    low, high = xp.maximum(centres - reach, 0), xp.minimum(centres + reach, length)
    total = sample_rows(sums, high + 0.5, length + 1) - sample_rows(sums, low + 0.5, length + 1)
    return rows[:1] + total / xp.maximum(high - low, 0.5).astype(rows.dtype)[:, None]


def rescale(
    rows: Float[Any, "time channels"], length: Length, size: int
) -> Float[Any, "{size} channels"]:
    """Stretches or squeezes the video to `size` rows."""
    centres = rows.__array_namespace__().arange(size) + 0.5
    return sample_rows(rows, centres * (length / size), length)


def downsample(
    rows: Float[Any, "time channels"], length: Length, factor: int
) -> tuple[Float[Any, "groups channels"], Length]:
    """Averages every `factor` rows, and gives the new length. The last group may be smaller."""
    xp = rows.__array_namespace__()
    rows = xp.pad(rows, ((0, -len(rows) % factor), (0, 0)))
    inside = (xp.arange(len(rows)) < length).reshape(-1, factor, 1)
    sums = xp.where(inside, rows.reshape(len(inside), factor, -1), 0).sum(axis=1)
    counts = xp.maximum(inside.sum(axis=1), 1).astype(rows.dtype)
    return sums / counts, (length + factor - 1) // factor
