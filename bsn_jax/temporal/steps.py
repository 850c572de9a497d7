"""A time step is what the networks see: a snippet, a group of them, or a share of the video."""

from typing import Any

from jaxtyping import Float

from bsn_jax.ops.interpolation import Length, downsample, rescale
from bsn_jax.temporal.config import Config, resolved


def step_count(config: Config, length: int) -> int:
    return resolved(config.rescale_to) or -(-length // resolved(config.downsample))


def snippets_per_step(config: Config, length: Any) -> Any:
    size = resolved(config.rescale_to)
    return length / size if size else float(resolved(config.downsample))


def to_steps(
    config: Config, values: Float[Any, "time channels"], length: Length
) -> tuple[Float[Any, "steps channels"], Length]:
    """The video in steps, and how many of them are not padding."""
    xp = values.__array_namespace__()
    length = xp.minimum(length, len(values))
    if size := resolved(config.rescale_to):
        return rescale(values, length, size), xp.where(length > 0, size, 0)
    factor = resolved(config.downsample)
    return downsample(values, length, factor) if factor > 1 else (values, length)
