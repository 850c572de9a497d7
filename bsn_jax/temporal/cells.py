"""Cells are what the networks see: snippets, groups of snippets, or equal shares of a video."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from bsn_jax.ops.interpolation import Length, downsample, rescale
from bsn_jax.temporal.config import Config, chosen


def to_cells(
    config: Config, values: Float[Array, "time channels"], length: Length
) -> tuple[Float[Array, "cells channels"], Length, Float[Array, ""]]:
    """The video in cells, how many of them are not padding, and the snippets in one."""
    length = jnp.minimum(length, len(values))
    if size := chosen(config.rescale_to):
        return rescale(values, length, size), jnp.where(length > 0, size, 0), length / size
    if (factor := chosen(config.downsample)) > 1:
        values, length = downsample(values, length, factor)
    return values, length, jnp.float32(factor)
