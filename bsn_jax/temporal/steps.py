"""Steps are what the networks see: snippets, groups of snippets, or equal shares of a video."""

from typing import Any

from jaxtyping import Float

from bsn_jax.ops.interpolation import Length, downsample, rescale
from bsn_jax.temporal.config import Config, resolved


def step_count(config: Config, length: int) -> int:
    return resolved(config.rescale_to) or -(-length // resolved(config.downsample))


def to_steps(
    config: Config, values: Float[Any, "time channels"], length: Length
) -> tuple[Float[Any, "steps channels"], Length, Any]:
    """The video in steps, how many of them are not padding, and the snippets in one."""
    xp = values.__array_namespace__()
    length = xp.minimum(length, len(values))
    if size := resolved(config.rescale_to):
        return rescale(values, length, size), xp.where(length > 0, size, 0), length / size
    if (factor := resolved(config.downsample)) > 1:
        values, length = downsample(values, length, factor)
    return values, length, xp.float32(factor)
