"""Audacity's label tracks: a line of start, end and label, with tabs and without any quoting."""

import re
from collections.abc import Iterable

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.files import AnyPath, writing_text

_TIME = r"(-?\d+[.,]\d{6})"
_LABEL_LINE = re.compile(rf"\s*{_TIME}\s+{_TIME}(?:\s(.*))?")
_FREQUENCY_MARK = "\\"
"""This begins the line that follows a label with a range of frequencies."""


def recognises(file: AnnotationFile) -> bool:
    """Looks for Audacity's six decimals.

    Files that were typed, or saved by a spreadsheet, lack them and are read as tables.
    """
    return file.suffix == ".txt" and all(map(_LABEL_LINE.fullmatch, _label_lines(file)))


def read(file: AnnotationFile) -> list[Video]:
    rows = (m.groups("") for line in _label_lines(file) if (m := _LABEL_LINE.fullmatch(line)))
    return [file.own_video((a.replace(",", "."), b.replace(",", "."), k) for a, b, k in rows)]


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    with writing_text(path) as file:
        for video in videos:
            file.writelines(f"{a:.6f}\t{b:.6f}\t{k}\n" for a, b, k in sorted(video.rows()))


def _label_lines(file: AnnotationFile) -> Iterable[str]:
    return (line for line in file.lines.values() if not line.startswith(_FREQUENCY_MARK))
