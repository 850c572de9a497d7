"""Chooses an encoder's settings from the events' lengths, and from the videos' size and rate."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from bsn_jax.data.ids import match_ids
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.errors import InputError

_SNIPPETS_PER_SHORT_EVENT = 4
_STRIDES = (1 / 240, 1 / 120, 1 / 60, 1 / 30, 1 / 15, 1 / 8, 1 / 4, 1 / 2, 1.0, 2.0)
"""A few more labels should rarely change the choice, which would cost a new extraction."""
_USUAL_STRIDE, _LONGEST_FLOW = 0.5, 0.25
_SMALL_PICTURE, _LARGE_PICTURE, _SIZE_STEP = 112, 224, 56
_VIDEOS_LOOKED_AT = 16


def choose_settings(config: EncoderConfig, data: Dataset | None = None) -> EncoderConfig:
    """Replaces every `auto`. Only the videos that `train` would train on count."""
    lengths, sides, rates = _measured(data) if data else ([], [], [])
    stride = _USUAL_STRIDE
    if lengths:
        wanted = float(np.quantile(lengths, 0.1)) / _SNIPPETS_PER_SHORT_EVENT
        # Motion blurs over more than the usual stride, so only far longer events get more.
        wanted = max(min(wanted, _USUAL_STRIDE), wanted / 4)
        # More snippets than frames would only repeat pictures.
        wanted = max(wanted, 1 / float(np.median(rates))) if rates else wanted
        stride = round(min(_STRIDES, key=lambda own: abs(math.log(own / wanted))), 4)
    config = config.filled({"snippet_seconds": stride, "flows": 0})
    side = np.median(sides) if sides else math.inf
    size = _LARGE_PICTURE if side >= 2 * _LARGE_PICTURE else _SMALL_PICTURE
    size = max(int(min(size, side)) // _SIZE_STEP, 1) * _SIZE_STEP
    spacing = min(float(config.snippet_seconds) / (int(config.flows) or 2), _LONGEST_FLOW)
    return config.filled({"size": size, "flow_seconds": max(round(spacing, 4), 0.001)})


def _measured(data: Dataset) -> tuple[Sequence[float], list[float], list[float]]:
    """The events' seconds, and some videos' sides in pixels and frame rates."""
    from bsn_jax.media.decoding import declared_size, declared_timing

    with contextlib.suppress(InputError):  # Without annotations or a training subset, all count.
        data = data.split(eval_subset="none")[0]
    lengths = [end - start for video in data.videos for start, end, _ in video.rows()]
    clips = match_ids(data.ids, data.clips)
    videos = sorted((video for video in data.videos if video.id in clips), key=lambda v: v.id)
    sides, rates = [], []
    for video in videos[:: math.ceil(len(videos) / _VIDEOS_LOOKED_AT) or 1]:
        clip = data.clips[clips[video.id]]
        with contextlib.suppress(InputError):  # A bad video is named when it is encoded.
            sides.append(math.sqrt(math.prod(declared_size(clip))))
        rates.append(declared_timing(clip).fps or video.timing.fps)
    return [length for length in lengths if length], sides, [rate for rate in rates if rate]
