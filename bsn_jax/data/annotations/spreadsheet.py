"""Annotations with a row for each segment: spreadsheets, and THUMOS14's CSV."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.videos import AMBIGUOUS, Video, parse_label, parse_subset
from bsn_jax.data.files import AnyPath
from bsn_jax.data.tables import Table, read_table
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError


def _in_seconds(*names: str) -> list[str]:
    times = [form for name in names for form in (name, f"{name}_time", f"{name}time")]
    return [time + unit for time in times for unit in ("", "_s", "_sec", "_secs", "_seconds")]


VIDEO_COLUMNS = ["video_id", "video_name", "videoid", "video_file", "file", "filename", "file_name"]
VIDEO_COLUMNS += ["clip", "clip_id", "recording", "id", "name"]
_ALIASES = {
    "video": VIDEO_COLUMNS,
    "start": [*_in_seconds("start", "begin", "onset", "from"), "t_start", "t_init"],
    "end": [*_in_seconds("end", "stop", "offset", "to"), "t_end"],
    "label": ["class", "action", "category", "activity", "event", "behavior", "behaviour"],
    "subset": ["split", "set"],
    "video_duration": _in_seconds("video_duration", "video_length"),
    "duration": _in_seconds("duration"),
    "fps": ["frame_rate", "framerate"],
}


def recognises(path: AnyPath) -> bool:
    return not path.is_dir()


def read(path: AnyPath) -> list[Video]:
    table = _read_with_times(path)
    segments = np.stack([table.numbers(end, optional=True) for end in ("start", "end")], axis=1)
    given = np.isfinite(segments)
    table.require(given[:, 0] == given[:, 1], lambda _: "a segment needs a start and an end")
    table.require(~(segments[:, 1] < segments[:, 0]), lambda _: "the end is before the start")
    nothing = [None] * len(segments)
    fps = _optional_numbers(table, "fps") or nothing
    durations = _optional_numbers(table, _duration_column(table, segments)) or nothing
    subsets = [parse_subset(cell) for cell in table.columns.get("subset", nothing)]
    labels, videos = _labels(table), []
    for name, rows in table.rows_by("video").items():
        facts = {"duration": durations, "fps": fps, "subset": subsets}
        duration, rate, subset = (_the_one(table, *fact, rows) for fact in facts.items())
        try:
            timing = Timing(duration, rate)
        except InputError as error:
            raise table.error(rows[0], str(error).rstrip(".")) from None
        rows = [row for row in rows if given[row, 0]]
        videos.append(Video(name, subset, timing, segments[rows], tuple(labels[r] for r in rows)))
    return videos


def _read_with_times(path: AnyPath) -> Table:
    try:
        return read_table(path, ["video", "start", "end"], _ALIASES)
    except InputError as error:
        if "needs a header" not in str(error):
            raise
        raise InputError(
            f"{error} Times are in seconds, or like 1:02.5; convert frames and milliseconds first."
        ) from None


def _duration_column(table: Table, segments: Float[np.ndarray, "rows 2"]) -> str:
    """A plain `duration` is the video's, unless it holds each segment's own length."""
    if "video_duration" in table or "duration" not in table:
        return "video_duration"
    error = np.abs(table.numbers("duration", optional=True) - np.diff(segments)[:, 0])
    return "duration" if (error > 0.11).any() or np.isnan(error).all() else "video_duration"


def _optional_numbers(table: Table, name: str) -> list[float | None]:
    values = table.numbers(name, optional=True).tolist() if name in table else []
    return [None if math.isnan(value) else value for value in values]


def _labels(table: Table) -> list[str]:
    if "label" not in table and "label_idx" in table:
        return [AMBIGUOUS if n == -1 else f"{n:g}" for n in table.numbers("label_idx")]
    cells = table.columns.get("label") or table.columns.get("label_id")
    return [parse_label(cell) for cell in cells or [""] * len(table.line_numbers)]


def _the_one(table: Table, what: str, column: Any, rows: list[int]) -> Any:
    """A fact about a whole video, which any of its rows may give."""
    given = [row for row in rows if column[row] is not None]
    for row in given:
        if column[row] != column[given[0]]:
            earlier = f"{column[given[0]]} in line {table.line_numbers[given[0]]}"
            raise table.error(row, f"the video's {what} is {column[row]} here, but {earlier}")
    return column[given[0]] if given else None
