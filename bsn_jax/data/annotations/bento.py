"""Bento's .annot, which MARS writes too: channels of behaviors, each with a table of bouts.

As in Bento, bouts are in seconds if any has a decimal point. Otherwise they count frames from 1,
and include the last one.
"""

import dataclasses
import math
import re

import numpy as np

from bsn_jax.data.annotations import tiers
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.ids import VIDEO_ENDINGS, parts_of
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, blamed_on

_BACKGROUND = "other"
_CHANNEL_END = "-" * 10
_MOVIES = re.compile(r"^Movie\sfile.*?:(.*\n?.*)", re.MULTILINE)
_MOVIE = re.compile(
    rf"(\S.*?)(?:{'|'.join(map(re.escape, ('.seq', *VIDEO_ENDINGS)))})(?!\S)", re.IGNORECASE
)


def recognises(file: AnnotationFile) -> bool:
    has_title = file.text.lstrip().startswith("Bento annotation file")
    return has_title or (file.suffix == ".annot" and _CHANNEL_END in file.text)


def read(file: AnnotationFile) -> list[Video]:
    channels, in_seconds = _channels(file)
    chosen = tiers.choose(file, {name: len(rows) for name, rows in channels.items()})
    with blamed_on(file.path):
        timing = Timing(fps=_header_number("framerate", file))
    video = _named_after_movie(tiers.joined(file, {n: channels[n] for n in chosen}, timing), file)
    if (first := _header_number("start frame", file) or 1) > 1:
        file.note(f"{file.path} was annotated from frame {first:.0f} on. Earlier ones are empty.")
    if in_seconds or not video.labels:
        return [video]
    seconds = file.seconds_of_frames(video.id, video.segments - np.array([1, 0]), timing.fps)
    return [dataclasses.replace(video, segments=seconds.round(9))]


def _channels(file: AnnotationFile) -> tuple[dict[str, list[tiers.Row]], bool]:
    """Returns the bouts of each channel, and whether they are in seconds."""
    channels: dict[str, list[tiers.Row]] = {}
    rows, behavior, in_seconds = None, None, False
    for number, whole_line in file.lines.items():
        if (line := whole_line.strip()).endswith(_CHANNEL_END):
            rows, behavior = channels.setdefault(line.rstrip("-"), []), None
        elif line.startswith(">"):
            behavior = line[1:].strip()
        elif (rows is not None or behavior) and not line.lower().startswith("start"):
            start, stop, *_ = *map(_number, line.split()), math.nan
            if rows is None or behavior is None or not start <= stop:
                raise InputError(
                    f"{file.path}, line {number}: expected a start and then a stop, under a "
                    f"CHANNEL{_CHANNEL_END} and a >BEHAVIOR, but it has {line[:60]!r}."
                )
            in_seconds |= "." in line
            if behavior.casefold() != _BACKGROUND:
                rows.append((start, stop, behavior))
    return channels, in_seconds


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _header_number(name: str, file: AnnotationFile) -> float | None:
    line = re.search(rf"^Annotation\s{name}:(.*)", file.text, re.MULTILINE)
    return number if line and math.isfinite(number := _number(line[1])) else None


def _named_after_movie(video: Video, file: AnnotationFile) -> Video:
    """Takes the id of the first movie, unless the file is named after another that it lists."""
    listed = _MOVIES.search(file.text)
    movies = {parts_of(path)[-1]: path for path in _MOVIE.findall(listed[1] if listed else "")}
    if not movies or video.id in movies:
        return video
    name = next(iter(movies))
    return dataclasses.replace(video, id=name, media=movies[name])
