"""Measures the statistics that standardise the networks' input."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import InputKind, Stored, rows_between
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.inputs import (
    Moments,
    Rows,
    Scaling,
    log_powers,
    rate_of_change,
    standardise,
    unbounded,
    unit_moments,
)
from bsn_jax.training import hosts

_MAX_BLOCKS, _BLOCK_ROWS = 1024, 2**14
"""The statistics are taken from all rows or, of very many, from blocks that are evenly spread."""
_FAINT_POWER = 1e-6
"""A band counts as silent below this share of its mean power."""
_SAMPLED_ROWS, _WILD = 4096, 20
"""A value is an outlier if it lies `_WILD` times the usual range from the median."""


def measure_scaling(
    videos: Sequence[Float[np.ndarray, "_ channels"] | Stored],
    config: Config,
    input_kind: InputKind,
    weigh: Callable[[Scaling], Float[np.ndarray, "channels"]] | None = None,
) -> Scaling:
    """Finds the scaling that gives each channel a deviation of 1, times its weight from `weigh`."""
    blocks = [
        rows_between(video, first, first + _BLOCK_ROWS)
        for video in videos
        for first in range(0, len(video), _BLOCK_ROWS)
    ]
    blocks = blocks[:: math.ceil(len(blocks) / _MAX_BLOCKS)]
    channels = videos[0].shape[1] // (1 + config.band_count)

    def means(rows: Rows) -> Rows:
        return unbounded(rows[:, :channels], input_kind)

    def change(rows: Rows) -> Rows:
        assert isinstance(config, GridConfig)
        content = standardise(rows, scaling, input_kind)
        return rate_of_change(content, len(rows), config.change_lags, config.grid.change_floor)

    mend = _outlier_remover(blocks, means)
    scaling = {"values": _moments(blocks, lambda rows: mend(means(rows)))}
    if weigh:
        scaling["values"]["factor"] = scaling["values"]["factor"] * weigh(scaling)
    if config.band_count:
        usual = _moments(blocks, lambda rows: rows[:, channels:])["mean"]
        floor = np.maximum(_FAINT_POWER * usual, np.finfo(np.float32).tiny)
        scaling["bands"] = _moments(blocks, lambda rows: log_powers(rows, floor)) | {"floor": floor}
    if isinstance(config, GridConfig):
        return scaling | {"change": _moments(blocks, change)}
    return scaling | {"change": unit_moments(config.change_lags + 1)}


def _outlier_remover(
    videos: Sequence[np.ndarray | Stored], convert: Callable[[Rows], Rows]
) -> Callable[[Rows], Rows]:
    """Returns a function that replaces markers such as −9999, which would swell a deviation."""
    stride = math.ceil(sum(map(len, videos)) / _SAMPLED_ROWS)

    def sample(video: np.ndarray | Stored) -> np.ndarray:
        return np.array(convert(video[:])[min(stride, len(video)) // 2 :: stride])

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


def _moments(videos: Sequence[np.ndarray | Stored], convert: Callable[[Rows], Rows]) -> Moments:
    def summarise(video: np.ndarray | Stored) -> tuple[int, np.ndarray, np.ndarray]:
        rows = np.asarray(convert(video[:]), np.float64)
        return len(rows), rows.mean(axis=0), rows.var(axis=0)

    counts, means, variances = map(np.array, zip(*hosts.spread(summarise, videos), strict=True))
    mean = np.average(means, 0, counts)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts))
    varies = deviation > np.maximum(1e-7 * np.abs(mean), 1e-30)
    factor = 1 / np.where(varies, deviation, np.inf)
    return {"mean": mean.astype(np.float32), "factor": factor.astype(np.float32)}
