"""Replaces each `auto` of a config with a value that suits the training data."""

import math
from typing import Any

import numpy as np

from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.corpus import Example

_STEPS_PER_BATCH = 2048


def with_step_size(config: Config, examples: list[Example]) -> Config:
    """Settles what a step is, from the videos at their own length."""
    durations = _durations(examples)
    lengths = np.repeat([len(e.values) for e in examples], [len(e.instances) for e in examples])
    # Where an action is a good part of its video, the video is a clip cut around it.
    are_clips = np.median(durations / lengths) > 0.1
    size = np.clip(_power_of_two(1.5 * np.median(lengths)), 32, 128)
    config = _settled(config, {"rescale_to": int(size) if are_clips else 0})
    # Snippets so dense that even short actions span dozens only cost time.
    factor = 1 if config.rescale_to else max(int(np.quantile(durations, 0.1) / 16), 1)
    return _settled(config, {"downsample": factor})


def with_the_rest(config: Config, examples: list[Example]) -> Config:
    """Settles all else, from the videos in steps."""
    durations, clips = _durations(examples), bool(config.rescale_to)
    longest_video = max(len(example.values) for example in examples)
    if config.scorer == "peaks":
        low, high = max(math.floor(durations.min()), 1), math.ceil(durations.max())
    else:
        low, high = (
            1,
            resolved(config.rescale_to) or _power_of_two(1.2 * np.quantile(durations, 0.99)),
        )
    if config.min_duration != "auto":
        high = max(high, config.min_duration)
    if config.max_duration != "auto":
        low, high = min(low, config.max_duration), config.max_duration
    window = resolved(config.rescale_to) or min(max(2 * high, 256), math.ceil(1.4 * longest_video))
    if isinstance(config.tem.window, int):
        window = config.tem.window
    return _settled(
        config,
        {
            "min_duration": low,
            "max_duration": high,
            "max_candidates": 1536 if clips else 4096,
            "tem.window": window,
            "grid.durations": 32 if clips else 16,
            "grid.position": clips,
            "grid.stretch": 0.0 if clips else 0.3,
            "grid.batch_size": max(_STEPS_PER_BATCH // window, 8),
            "grid.steps": max(100 * round(0.35 * math.sqrt(len(durations))), 300),
            "classifier.steps": max(100 * round(0.3 * math.sqrt(len(durations))), 300),
        },
    )


def _settled(config: Config, choices: dict[str, Any]) -> Config:
    values = config.flat()
    return config.updated({key: value for key, value in choices.items() if values[key] == "auto"})


def _durations(examples: list[Example]) -> np.ndarray:
    return np.concatenate([np.diff(example.instances).ravel() for example in examples])


def _power_of_two(least: float) -> int:
    return 2 ** max(math.ceil(math.log2(least)), 1)
