"""Brings each input channel to mean 0 and deviation 1, by statistics of the training videos."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bsn_jax.data.sequences import Kind

Scaling = dict[str, Float[Array | np.ndarray, "channels"]]
_LIMIT = 10
"""Deviations. A channel that was nearly constant in training must not swamp the others later."""


def unit_scaling(channels: int) -> Scaling:
    return {"mean": jnp.zeros(channels), "factor": jnp.ones(channels)}


def measure_scaling(videos: Sequence[Float[np.ndarray, "_ channels"]], takes: Kind) -> Scaling:
    def mean_of(function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        parts = (function(np.asarray(_unbounded(rows, takes), np.float64)) for rows in videos)
        return np.asarray(sum(part.sum(axis=0) for part in parts)) / sum(map(len, videos))

    mean = mean_of(lambda rows: rows)
    deviation = np.sqrt(mean_of(lambda rows: (rows - mean) ** 2))
    varies = deviation > np.maximum(1e-7 * np.abs(mean), 1e-30)
    factor = 1 / np.where(varies, deviation, np.inf)
    return {"mean": mean.astype(np.float32), "factor": factor.astype(np.float32)}


def standardise(
    values: Float[Array, "time channels"], scaling: Scaling, takes: Kind
) -> Float[Array, "time channels"]:
    scaled = (_unbounded(values, takes) - scaling["mean"][None]) * scaling["factor"][None]
    return jnp.clip(scaled, -_LIMIT, _LIMIT)


def _unbounded(
    values: Float[Array | np.ndarray, "time channels"], takes: Kind
) -> Float[Array | np.ndarray, "time channels"]:
    """Curves as logits, and features as they are."""
    if takes == "features":
        return values
    clipped = values.clip(1e-4, 1 - 1e-4)
    return values.__array_namespace__().log(clipped / (1 - clipped))
