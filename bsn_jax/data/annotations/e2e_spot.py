"""E2E-Spot's JSON, of labels or of predictions: a list of videos, with the frame of each point."""

import dataclasses
from typing import Any

import numpy as np

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.json_points import number_in, video_of_points
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, blamed_on

CLASS_LIST = "class.txt"
"""This lies beside the labels, and holds none."""


def recognises(file: AnnotationFile) -> bool:
    return isinstance(file.json, list) and any(map(_is_video, file.json))


def _is_video(entry: Any) -> bool:
    return isinstance(entry, dict) and "video" in entry and isinstance(entry.get("events"), list)


def read(file: AnnotationFile) -> list[Video]:
    for number, entry in enumerate(file.json, start=1):
        if not (_is_video(entry) and entry["video"] not in (None, "")):
            raise InputError(f'{file.path}: entry {number} needs a "video" and a list of "events".')
    return [_video(str(entry["video"]), entry, file) for entry in file.json]


def _video(name: str, entry: dict[str, Any], file: AnnotationFile) -> Video:
    with blamed_on(f"{file.path}, video {name!r}"):
        fps, count = (
            None if entry.get(key) is None else number_in(entry, key)
            for key in ("fps", "num_frames")
        )
        timing = Timing(fps=fps)
        points = [(number_in(event, "frame"), event) for event in entry["events"]]
        in_frames = video_of_points(name, points, "score", "comment")
    if not (points or count):
        return dataclasses.replace(in_frames, timing=timing)
    seconds = file.seconds_of_frames(name, in_frames.segments, fps).round(9)
    duration = file.seconds_of_frames(name, np.array([count]), fps).item() if count else None
    timing = Timing(duration, file.fps_of(name, fps))
    return dataclasses.replace(in_frames, segments=seconds, timing=timing)
