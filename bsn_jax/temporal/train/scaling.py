"""Measures the statistics that standardise the networks' input."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import InputKind, Stored
from bsn_jax.temporal.inputs import Moments, Rows, Scaling, rate_of_change, standardise, unbounded
from bsn_jax.training import hosts

_MAX_VIDEOS, _MAX_ROWS = 512, 2**15
"""The statistics are taken from a sample of the videos, and from the middle of each."""
_SAMPLED_ROWS, _WILD = 4096, 20
"""A value is an outlier if it lies `_WILD` times the usual range from the median."""


def measure_scaling(
    videos: Sequence[Float[np.ndarray, "_ channels"] | Stored],
    input_kind: InputKind,
    weigh: Callable[[Scaling], Float[np.ndarray, "channels"]] | None = None,
) -> Scaling:
    """Finds the scaling that gives each channel a deviation of 1, times its weight from `weigh`."""
    some = videos[:: math.ceil(len(videos) / _MAX_VIDEOS)]
    mend = _outlier_remover(some, input_kind)
    scaling = {"values": _moments(some, lambda rows: mend(unbounded(rows, input_kind)))}
    if weigh:
        scaling["values"]["factor"] = scaling["values"]["factor"] * weigh(scaling)
    change = _moments(
        some, lambda rows: rate_of_change(standardise(rows, scaling, input_kind), len(rows))
    )
    return scaling | {"change": change}


def _outlier_remover(
    videos: Sequence[np.ndarray | Stored], input_kind: InputKind
) -> Callable[[Rows], Rows]:
    """Returns a function that replaces markers such as −9999, which would swell a deviation."""

    def sample(video: np.ndarray | Stored) -> np.ndarray:
        rows = unbounded(_middle(video), input_kind)
        return np.array(rows[:: math.ceil(len(rows) * len(videos) / _SAMPLED_ROWS)])

    low, median, high = np.quantile(
        np.concatenate([*hosts.spread(sample, videos)]), [0.02, 0.5, 0.98], axis=0
    )
    varies = high > low

    def mend(rows: Rows) -> Rows:
        is_wild = varies & (np.abs(rows - median) > _WILD * (high - low))
        # A channel that is nearly always 0 has no range to judge by, but its row has.
        is_wild |= 4 * is_wild.sum(axis=1, keepdims=True) > varies.sum()
        return np.where(is_wild, median, rows)

    return mend


def _middle(video: np.ndarray | Stored) -> np.ndarray:
    first = max(len(video) - _MAX_ROWS, 0) // 2
    return video[first : first + _MAX_ROWS]


def _moments(videos: Sequence[np.ndarray | Stored], convert: Callable[[Rows], Rows]) -> Moments:
    def summarise(video: np.ndarray | Stored) -> tuple[int, np.ndarray, np.ndarray]:
        rows = np.asarray(convert(_middle(video)), np.float64)
        return len(rows), rows.mean(axis=0), rows.var(axis=0)

    counts, means, variances = map(np.array, zip(*hosts.spread(summarise, videos), strict=True))
    mean = np.average(means, 0, counts)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts))
    varies = deviation > np.maximum(1e-7 * np.abs(mean), 1e-30)
    factor = 1 / np.where(varies, deviation, np.inf)
    return {"mean": mean.astype(np.float32), "factor": factor.astype(np.float32)}
