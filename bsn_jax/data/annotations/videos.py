"""Ground truth in memory, and what all readers of annotations share."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.files import AnyPath, visible_children
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of

AMBIGUOUS = "Ambiguous"
"""The label of an instance whose class the annotators could not tell."""
_NOT_CLASSES = ("", AMBIGUOUS.casefold())
_SPLIT_STEM = re.compile(r".*_(train|val|validation|test)", re.IGNORECASE)
_SUBSET_OF_SPLIT = {"train": "training", "val": "validation"}


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Video:
    """One video's annotations, in seconds."""

    id: str
    subset: str | None
    """In lower case."""
    timing: Timing
    segments: Float[np.ndarray, "instances 2"]
    labels: tuple[str, ...]


def video_of(name: str, rows: Iterable[Any], subset: Any, timing: Timing) -> Video:
    """Checks a caller's rows of (start, end) or (start, end, label)."""
    try:
        parts = [(float(start), float(end), *label) for start, end, *label in rows]
        labels = tuple(parse_label(*part[2:] or [None]) for part in parts)
    except (TypeError, ValueError):
        raise InputError(f"Each annotation of {name!r} must be (start, end, label).") from None
    segments = np.array([part[:2] for part in parts]).reshape(-1, 2)
    if not (np.isfinite(segments).all() and (segments[:, 0] <= segments[:, 1]).all()):
        raise InputError(f"The annotations of {name!r} need finite times, with start ≤ end.")
    return Video(name, parse_subset(subset), timing, segments, labels)


def parse_label(label: Any) -> str:
    """A label as text with single, plain spaces; empty where there is none."""
    return "" if label is None else " ".join(unicodedata.normalize("NFC", str(label)).split())


def parse_subset(name: Any) -> str | None:
    return parse_label(name).casefold() or None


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


def split_files(path: AnyPath, ending: str) -> list[AnyPath]:
    """Such files in a folder and its sub-folders, or the path itself if it is one."""
    children = visible_children(path) if path.is_dir() else [path]
    files = (
        f for child in children for f in (visible_children(child) if child.is_dir() else [child])
    )
    return [f for f in files if f.suffix.lower() == ending and _SPLIT_STEM.fullmatch(f.stem)]


def split_of(file: AnyPath) -> tuple[str, str]:
    """What comes before the subset in the file's name, and the subset."""
    name, _, split = file.stem.rpartition("_")
    return name, _SUBSET_OF_SPLIT.get(split.lower(), split.lower())
