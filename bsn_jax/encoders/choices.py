"""Chooses an encoder's settings from the events' lengths, and from the recordings themselves."""

import dataclasses
import math
import statistics

import numpy as np

from bsn_jax.datasets.dataset import Dataset
from bsn_jax.datasets.footage import Footage
from bsn_jax.encoders.config import PREFIX, EncoderConfig, SoundConfig
from bsn_jax.errors import InputError

_MAX_FLOW_SECONDS = 0.25
_SMALL_PICTURE, _LARGE_PICTURE, _SIZE_STEP = 112, 224, 56
_USUAL_MAX_HZ, _MOST_BANDS, _FEWEST_BANDS, _MOST_SLICES = 8000, 64, 8, 8
_LONGEST_WINDOW_PERIODS, _PERIODS_PER_BAND = 256, 2
"""These count periods of the top frequency. For speech up to 8 kHz, a window has at most 32 ms."""
_LEAST_STEADY_SECONDS, _LEAST_STEADY_SNIPPETS = 2.0, 16


def with_inputs(config: EncoderConfig, data: Dataset | None) -> EncoderConfig:
    """Fills in what the encoder reads, and refuses the settings of another input."""
    if config.inputs != "auto":
        return config
    clip = next(iter(data.clips.values()), None) if data else None
    inputs = "pictures" if not (clip and clip.sound) else "both" if clip.has_pictures else "sound"
    config, usual = config.filled({"inputs": inputs}), EncoderConfig().flat()
    for key, value in config.flat().items():
        if value != usual[key] and not config.has_input_for(key):
            lacking = "audio" if config.has_pictures else "videos"
            raise InputError(f"{PREFIX}{key} has no effect without `{lacking}=`.")
    return config


def choose_settings(config: EncoderConfig, data: Dataset | None = None) -> EncoderConfig:
    """Replaces every `auto`. Only the videos that `train` would train on count."""
    config = with_inputs(config, data)
    footage = data.footage() if data else Footage()
    config = config.filled({"snippet_seconds": footage.snippet_seconds(), "flows": 0})
    config = config.filled({"framing": config.has_pictures and not config.flows})
    if config.has_sound:
        sound = _sound_settings(config.sound, float(config.snippet_seconds), footage)
        config = dataclasses.replace(config, sound=sound)
    side = np.median(footage.sides) if footage.sides else math.inf
    size = _LARGE_PICTURE if side >= 2 * _LARGE_PICTURE and not config.framing else _SMALL_PICTURE
    size = max(int(min(size, side)) // _SIZE_STEP, 1) * _SIZE_STEP
    spacing = min(float(config.snippet_seconds) / (int(config.flows) or 2), _MAX_FLOW_SECONDS)
    return config.filled({"size": size, "flow_seconds": max(round(spacing, 4), 0.001)})


def _sound_settings(sound: SoundConfig, stride: float, footage: Footage) -> SoundConfig:
    """A slice is as short as the events need and, with pictures, about as short as a frame."""
    shortest = footage.sound_stride()
    if footage.frame_rates:
        shortest = min(shortest, 1 / float(np.median(footage.frame_rates)))
    top = statistics.median_high(footage.bandwidths or [_USUAL_MAX_HZ])
    steady = max(2 * max(footage.event_seconds, default=0), _LEAST_STEADY_SNIPPETS * stride)
    sound = sound.filled(
        {
            "max_hz": max(top, 10),
            "slices": int(np.clip(round(stride / shortest), 1, _MOST_SLICES)),
            # With powers of two, a few more labels rarely change the choice.
            "steady_seconds": 2 ** math.ceil(math.log2(max(steady, _LEAST_STEADY_SECONDS))),
        }
    )
    max_hz = float(sound.max_hz)
    window = min(2 * stride / int(sound.slices), _LONGEST_WINDOW_PERIODS / max_hz)
    sound = sound.filled({"window_seconds": round(window, 5)})
    bands = round(float(sound.window_seconds) * max_hz / _PERIODS_PER_BAND)
    return sound.filled({"bands": int(np.clip(bands, _FEWEST_BANDS, _MOST_BANDS))})
