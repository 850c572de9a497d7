"""What the networks read: inputs standardised by training statistics, and how fast they change."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bsn_jax.data.sequences import Kind
from bsn_jax.ops.interpolation import Length

Rows = Float[Array | np.ndarray, "time _"]
Moments = dict[str, Float[Array | np.ndarray, "_"]]
Scaling = dict[str, Moments]
"""A `mean` and a `factor` for each channel of the `values`, and of their `change`."""

_LAGS = (1, 2, 4, 8)
CHANGE_CHANNELS = len(_LAGS) + 1
_LIMIT = 10
"""Deviations. A channel that was nearly constant in training must not swamp the others later."""
_MOST_VIDEOS_FOR_CHANGE = 200


def unit_scaling(channels: int) -> Scaling:
    widths = {"values": channels, "change": CHANGE_CHANNELS}
    return {name: {"mean": jnp.zeros(n), "factor": jnp.ones(n)} for name, n in widths.items()}


def measure_scaling(videos: Sequence[Float[np.ndarray, "_ channels"]], takes: Kind) -> Scaling:
    scaling = {"values": _moments(videos, lambda rows: _unbounded(rows, takes))}
    some = videos[:: math.ceil(len(videos) / _MOST_VIDEOS_FOR_CHANGE)]
    changes = [_change(standardise(rows, scaling, takes), len(rows)) for rows in some]
    return scaling | {"change": _moments(changes, lambda rows: rows)}


def standardise(values: Rows, scaling: Scaling, takes: Kind) -> Rows:
    return _scaled(_unbounded(values, takes), scaling["values"])


def standardised_change(standardised: Rows, length: Length, scaling: Scaling) -> Rows:
    return _scaled(_change(standardised, length), scaling["change"])


def _change(rows: Rows, length: Length) -> Rows:
    """The log of the distance across each row at several scales, and from its surroundings."""
    xp = rows.__array_namespace__()
    index, smooth, differences = xp.arange(len(rows)), rows, []
    for lag in _LAGS:
        before, after = (smooth[(index + step).clip(0, length - 1)] for step in (-lag, lag))
        differences.append(after - before)
        smooth = (before + 2 * smooth + after) / 4
    squares = [(difference**2).mean(axis=1) for difference in [*differences, rows - smooth]]
    return xp.log(xp.sqrt(xp.stack(squares, axis=1)) + 0.05)


def _moments(videos: Sequence[Rows], convert: Callable[[Rows], Rows]) -> Moments:
    def mean_of(function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        parts = (function(np.asarray(convert(rows), np.float64)) for rows in videos)
        return np.asarray(sum(part.sum(axis=0) for part in parts)) / sum(map(len, videos))

    mean = mean_of(lambda rows: rows)
    deviation = np.sqrt(mean_of(lambda rows: (rows - mean) ** 2))
    varies = deviation > np.maximum(1e-7 * np.abs(mean), 1e-30)
    factor = 1 / np.where(varies, deviation, np.inf)
    return {"mean": mean.astype(np.float32), "factor": factor.astype(np.float32)}


def _scaled(rows: Rows, moments: Moments) -> Rows:
    return ((rows - moments["mean"][None]) * moments["factor"][None]).clip(-_LIMIT, _LIMIT)


def _unbounded(values: Rows, takes: Kind) -> Rows:
    """Curves as logits, and features as they are."""
    if takes == "features":
        return values
    clipped = values.clip(1e-4, 1 - 1e-4)
    return values.__array_namespace__().log(clipped / (1 - clipped))
