"""SoccerNet's labels and spotting results: a file for each game, whose halves are the videos."""

import collections
import dataclasses
import re
from typing import Any

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.json_points import number_in, video_of_points
from bsn_jax.data.annotations.videos import Video
from bsn_jax.errors import InputError, blamed_on

LABEL_FILES = ("Labels-v2.json", "Labels-ball.json")
"""Beside these, a game's folder has labels of the same form for cameras and for captions."""
_GAME_TIME = re.compile(r"\s*(?P<half>\d+)\s*-\s*(?P<minutes>\d+):(?P<seconds>\d\d?(\.\d+)?)\s*")


def recognises(file: AnnotationFile) -> bool:
    if (events := _events(file)) is None:
        return False
    keys = {key for event in events if isinstance(event, dict) for key in event}
    return "UrlLocal" in file.json or "gameTime" in keys or {"half", "position"} <= keys


def _events(file: AnnotationFile) -> list[Any] | None:
    content = file.json if isinstance(file.json, dict) else {}
    events = content.get("predictions", content.get("annotations"))
    return events if isinstance(events, list) else None


def read(file: AnnotationFile) -> list[Video]:
    halves = collections.defaultdict(list)
    with blamed_on(file.path):
        for event in _events(file) or ():
            half, seconds = _half_and_seconds(event)
            halves[half].append((seconds, event))
        videos = [
            video_of_points(str(half), halves[half], "confidence", "team")
            for half in sorted(halves) or [1]
        ]
    # By the path, the halves of several games get their folders in their ids.
    return [dataclasses.replace(v, media=f"{file.path.parent}/{v.id}") for v in videos]


def _half_and_seconds(event: Any) -> tuple[int, float]:
    """Prefers the half and the position, in milliseconds, to the clock, which has whole seconds."""
    keys = event if isinstance(event, dict) else {}
    clock = _GAME_TIME.fullmatch(str(keys.get("gameTime")))
    if not (clock or {"half", "position"} <= keys.keys()):
        raise InputError(f'"gameTime" must be like "1 - 02:30" in {str(event)[:200]}.')
    half = int(clock["half"] if clock and "half" not in event else number_in(event, "half"))
    if clock and "position" not in event:
        return half, 60 * int(clock["minutes"]) + float(clock["seconds"])
    return half, number_in(event, "position") / 1000
