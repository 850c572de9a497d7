"""Chooses an encoder's settings from the events' lengths, and from the videos' size and rate."""

import math

import numpy as np

from bsn_jax.datasets.dataset import Dataset
from bsn_jax.datasets.footage import Footage
from bsn_jax.encoders.config import EncoderConfig

_MAX_FLOW_SECONDS = 0.25
_SMALL_PICTURE, _LARGE_PICTURE, _SIZE_STEP = 112, 224, 56


def choose_settings(config: EncoderConfig, data: Dataset | None = None) -> EncoderConfig:
    """Replaces every `auto`. Only the videos that `train` would train on count."""
    footage = data.footage() if data else Footage()
    config = config.filled({"snippet_seconds": footage.snippet_seconds(), "flows": 0})
    config = config.filled({"framing": not config.flows})
    side = np.median(footage.sides) if footage.sides else math.inf
    size = _LARGE_PICTURE if side >= 2 * _LARGE_PICTURE and not config.framing else _SMALL_PICTURE
    size = max(int(min(size, side)) // _SIZE_STEP, 1) * _SIZE_STEP
    spacing = min(float(config.snippet_seconds) / (int(config.flows) or 2), _MAX_FLOW_SECONDS)
    return config.filled({"size": size, "flow_seconds": max(round(spacing, 4), 0.001)})
