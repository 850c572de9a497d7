"""Ground truth: ActivityNet JSON, and THUMOS14's CSV."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.files import read_json
from bsn_jax.data.tables import read_table
from bsn_jax.data.timeline import Timing
from bsn_jax.errors import InputError, some_of

AMBIGUOUS = "Ambiguous"
"""The label of an instance whose class the annotators could not tell."""
_NOT_CLASSES = ("", AMBIGUOUS.casefold())


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """One video's annotations, in seconds."""

    id: str
    subset: str | None
    """In lower case."""
    timing: Timing
    segments: Float[np.ndarray, "instances 2"]
    labels: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Annotations:
    path: Path
    videos: list[Video]

    def subset_names(self) -> list[str]:
        return sorted({video.subset for video in self.videos if video.subset is not None})

    def subset(self, name: str | None) -> list[Video]:
        """The videos of one subset; all of them for None, or if the file names no subsets."""
        names = self.subset_names()
        if name is None or not names:
            return self.videos
        if name.casefold() not in names:
            raise InputError(f"{self.path} has no subset {name!r}. Choose from: {some_of(names)}.")
        return [video for video in self.videos if video.subset == name.casefold()]


def classes_of(labels: Iterable[str]) -> tuple[str, ...]:
    """The different labels that name a class, in order."""
    return tuple(sorted({label for label in labels if label.casefold() not in _NOT_CLASSES}))


def of_classes(videos: list[Video], names: Iterable[str], keep: bool = True) -> list[Video]:
    """Only the instances of these classes, or of all others, in the videos that have any."""
    wanted = {parse_label(name) for name in names}
    known = classes_of(label for video in videos for label in video.labels)
    if unknown := sorted(wanted - set(known)):
        raise InputError(
            f"The subset has no class {unknown[0]!r}. Choose from: {some_of(known, 30) or 'none'}."
        )
    wanted = wanted if keep else set(known) - wanted
    chosen = []
    for video in videos:
        if rows := [row for row, label in enumerate(video.labels) if label in wanted]:
            labels = tuple(video.labels[row] for row in rows)
            chosen.append(dataclasses.replace(video, segments=video.segments[rows], labels=labels))
    return chosen


def read_annotations(path: Path) -> Annotations:
    videos = _read_thumos_csv(path) if path.suffix.lower() == ".csv" else _read_json(path)
    return Annotations(path, videos)


def _read_json(path: Path) -> list[Video]:
    content = read_json(path)
    database = content.get("database") if isinstance(content, dict) else None
    if not isinstance(database, dict) or not database:
        raise InputError(
            f'{path} holds no videos. Annotations look like {{"database": {{"ID": {{"subset": '
            '"training", "duration": 60.0, "annotations": [{"segment": [1.5, 4.0]}]}}}.'
        )
    videos = []
    for name, entry in database.items():
        try:
            videos.append(_parse_video(name, entry))
        except InputError as error:
            raise InputError(f"{path}, video {name!r}: {error}") from None
    named = [video for video in videos if video.subset is not None]
    if 0 < len(named) < len(videos):
        unnamed = some_of(video.id for video in videos if video.subset is None)
        raise InputError(f'{path}: these videos have no "subset", while others do: {unnamed}.')
    return videos


def _parse_video(name: str, entry: Any) -> Video:
    instances = (entry.get("annotations") or []) if isinstance(entry, dict) else None
    if not isinstance(instances, list):
        raise InputError('expected an object with a list of "annotations".')
    segments = [_parse_segment(instance) for instance in instances]
    clock = {k: _parse_number(k, entry[k]) for k in ("duration", "fps") if entry.get(k) is not None}
    return Video(
        id=name,
        subset=parse_label(entry.get("subset")).casefold() or None,
        timing=Timing(**clock),
        segments=np.array(segments, np.float64).reshape(-1, 2),
        labels=tuple(parse_label(instance.get("label")) for instance in instances),
    )


def parse_label(label: Any) -> str:
    """A label as text with single, plain spaces; empty where there is none."""
    return "" if label is None else " ".join(str(label).split())


def _parse_segment(instance: Any) -> tuple[float, float]:
    segment = instance.get("segment") if isinstance(instance, dict) else None
    if not isinstance(segment, list) or len(segment) != 2:
        raise InputError(f'each annotation needs a "segment": [start, end], but one is {instance}.')
    start, end = (_parse_number("a segment's time", time) for time in segment)
    if end < start:
        raise InputError(f"the segment {segment} ends before it starts. Write [start, end].")
    return start, end


def _parse_number(what: str, value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{what} is {value!r}. Write a plain number, such as 62.5.")
    return number


def _read_thumos_csv(path: Path) -> list[Video]:
    table = read_table(path, ["video-name", "t-init", "t-end", "frame-rate"])
    segments = np.stack([table.numbers("t-init"), table.numbers("t-end")], axis=1)
    if (backward := segments[:, 1] < segments[:, 0]).any():
        raise table.error(int(backward.argmax()), "t-end is before t-init")
    fps = table.numbers("frame-rate")
    durations = table.numbers("video-duration") if "video-duration" in table else None
    classes = [""] * len(segments)
    if "label-idx" in table:
        classes = [AMBIGUOUS if n == -1 else f"{n:g}" for n in table.numbers("label-idx")]
    videos = []
    for name, rows in table.rows_by("video-name").items():
        try:
            timing = Timing(None if durations is None else durations[rows[0]], fps[rows[0]])
        except InputError as error:
            raise table.error(rows[0], str(error).rstrip(".")) from None
        labels = tuple(classes[row] for row in rows)
        videos.append(Video(name, None, timing, segments[rows], labels))
    return videos
