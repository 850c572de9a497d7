"""Linear interpolation along time.

Positions are in snippet units: snippet i covers [i, i + 1], and its value sits at i + 0.5.
Everything here is floor and gather. A matrix product would round on GPUs and TPUs.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

Length = Int[Array | np.ndarray, ""] | np.integer | int
"""How many rows of a padded array belong to the video."""


def sample_curve(
    curve: Float[Array, "time"], positions: Float[Array, "*shape"], length: Length
) -> Float[Array, "*shape"]:
    """The curve at these positions, with snippets outside the video taken as 0."""
    padded = jnp.pad(jnp.where(jnp.arange(len(curve)) < length, curve, 0), (1, 2))
    at = jnp.clip(positions + 0.5, 0, len(curve) + 1)
    left = at.astype(jnp.int32)
    return padded[left] + (at - left) * (padded[left + 1] - padded[left])


def sample_rows(
    rows: Float[Array, "time channels"],
    positions: Float[Array, "n"],
    length: Length,
    first: Int[ArrayLike, ""] = 0,
) -> Float[Array, "n channels"]:
    """The video `rows[first : first + length]` at these positions; its end rows extend outward."""
    last = jnp.maximum(length - 1, 0)
    at = jnp.clip(positions - 0.5, 0, last)
    left = at.astype(jnp.int32)
    before, after = rows[first + left], rows[first + jnp.minimum(left + 1, last)]
    return before + (at - left)[:, None] * (after - before)


def rescale(
    rows: Float[Array, "time channels"], length: Length, size: int
) -> Float[Array, "{size} channels"]:
    """The video stretched or squeezed to `size` rows."""
    return sample_rows(rows, (jnp.arange(size) + 0.5) * (length / size), length)


def downsample(
    rows: Float[Array, "time channels"], length: Length, factor: int
) -> tuple[Float[Array, "groups channels"], Length]:
    """The mean of every `factor` rows, and the new length. The last group may have fewer rows."""
    rows = jnp.pad(rows, ((0, -len(rows) % factor), (0, 0)))
    inside = (jnp.arange(len(rows)) < length).reshape(-1, factor, 1)
    sums = jnp.where(inside, rows.reshape(len(inside), factor, -1), 0).sum(axis=1)
    return sums / jnp.maximum(inside.sum(axis=1), 1), (length + factor - 1) // factor
