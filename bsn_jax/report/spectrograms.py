"""Draws the spectrogram that the page shows under a recording's timeline."""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from bsn_jax.datasets.footage import measure_bandwidth
from bsn_jax.media.clips import Clip
from bsn_jax.media.spectra import Analysis, spectrogram

_MOST_COLUMNS = 500_000
"""All recordings share these, which keeps a page under about 20 MB."""
_COLUMNS_IN_SHORT_EVENT, _USUAL_STEP = 16, 0.004
_WINDOW_SIZE, _JPEG_QUALITY = 256, 60
TILE_COLUMNS = 2048
_LEVELS_PER_DECIBEL, _LOUDEST_DECIBELS, _SHOWN_DECIBELS = 1.5, 50, 70


class Spectrogram(NamedTuple):
    """Pictures that lie side by side from time 0, with 0 Hz at the bottom and loud in black."""

    step: float
    """The seconds in a column."""
    top: float
    """The highest frequency, in Hz."""
    tiles: list[str]
    """Each is a JPEG file in base 64."""


def column_seconds(event_seconds: Sequence[float], total_seconds: float) -> float:
    """Chooses a step that shows short events, as far as a page of this much sound allows."""
    lengths = [*filter(None, event_seconds)]
    step = float(np.quantile(lengths, 0.1)) / _COLUMNS_IN_SHORT_EVENT if lengths else _USUAL_STEP
    return max(step, total_seconds / _MOST_COLUMNS)


def draw_spectrogram(clip: Clip, events: Float[np.ndarray, "n 2"], step: float) -> Spectrogram:
    """Draws a clip's sound up to the frequency that its `events` reach."""
    import cv2  # A report without sound needs no `video` extra.

    from bsn_jax.media.decoding import read_sound

    top = max(measure_bandwidth(clip, events), 10)
    window = _WINDOW_SIZE / (2 * top)
    step = max(step, window / 8)
    pooled = math.ceil(2 * step / window)
    blocks = spectrogram(read_sound(clip), Analysis(top, window, step / pooled), 256 * pooled)
    levels = np.vstack([_levels(power, pooled) for power in blocks])
    usual, loud = np.quantile(levels[:: len(levels) // 4096 + 1], [0.3, 0.999])
    faint = max(usual, loud - _SHOWN_DECIBELS * _LEVELS_PER_DECIBEL)
    shades = np.interp(np.arange(256), [faint, max(loud, faint + 30)], [255, 0]).astype(np.uint8)
    tiles = (
        shades[levels[i : i + TILE_COLUMNS].T[:0:-1]] for i in range(0, len(levels), TILE_COLUMNS)
    )
    files = (cv2.imencode(".jpg", t, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1] for t in tiles)
    return Spectrogram(step, top, [base64.b64encode(file.tobytes()).decode() for file in files])


def _levels(power: Float[np.ndarray, "windows bins"], pooled: int) -> UInt8[np.ndarray, "_ bins"]:
    """Averages the windows of each column, and keeps their decibels in a byte."""
    columns = np.add.reduceat(power, np.arange(0, len(power), pooled)) / pooled
    decibels = 10 * np.log10(columns + 1e-20) - _LOUDEST_DECIBELS
    return np.asarray((255 + _LEVELS_PER_DECIBEL * decibels).clip(0, 255), np.uint8)
