"""Points that are objects in JSON, as the data sets for spotting have them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bsn_jax.data.annotations.videos import Video, parse_label, video_of
from bsn_jax.data.tables import parse_number
from bsn_jax.data.timing import UNKNOWN
from bsn_jax.errors import InputError


def number_in(entry: Any, key: str) -> float:
    """Returns the number under this key, which may be written as text."""
    value = entry.get(key) if isinstance(entry, dict) else None
    if not math.isfinite(number := parse_number(str(value))):
        raise InputError(f'"{key}" must be a number in {str(entry)[:200]}.')
    return number


def video_of_points(
    name: str, points: Sequence[tuple[float, dict[str, Any]]], score_key: str, details_key: str
) -> Video:
    """Makes a video from the time and the object of each point, which has its "label"."""
    video = video_of(name, [(t, t, event.get("label")) for t, event in points], None, UNKNOWN)
    if any(score_key in event for _, event in points):
        scores = np.array([number_in(event, score_key) for _, event in points])
        video = dataclasses.replace(video, scores=scores)
    return video.with_details(parse_label(event.get(details_key)) for _, event in points)
