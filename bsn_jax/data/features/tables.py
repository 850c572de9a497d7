"""Features in delimited text: with or without a header, with times, or from DeepLabCut."""

import contextlib
import datetime
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.clocks import Clock, evened
from bsn_jax.data.files import AnyPath, read_text
from bsn_jax.data.sheets import TOP_ROWS, Sheet, parse_sheet
from bsn_jax.data.tables import (
    SECONDS_IN,
    Table,
    column_name,
    filled,
    is_number,
    table_of,
)
from bsn_jax.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv")
_INDICES = ("", "index", "unnamed_0", "snippet")
_FRAMES = re.compile(r"frames?(_?(id|idx|index|no|num|number))?")
_TIME_WORDS = {"time", "timestamp", "datetime", "t", "seconds", "milliseconds", "millis"}
_FILLERS = {"stamp", "date", "elapsed", "in", "unix", "epoch", "utc", "recording", "trial", "video"}
_DEEPLABCUT_NAME = re.compile(r"(?<=.)(DLC|DeepCut)_\w.*shuffle\d.*")


class Rows(NamedTuple):
    values: Float[np.ndarray, "snippets channels"]
    names: tuple[str, ...] = ()
    """These are the names of the channels, in lower case, if the file has them."""
    clock: Clock | None = None


def read_feature_table(path: AnyPath) -> Rows:
    if not (sheet := parse_sheet(read_text(path), path)).rows:
        raise InputError(f"{path} is empty.")
    pose_header = _pose_header(sheet)
    is_pose, (line, titles) = bool(pose_header), pose_header or _header(sheet)
    header = [f"column {number}" for number in range(1, len(titles) + 1)]
    if not (table := table_of(sheet, header, line)).line_numbers:
        raise InputError(f"{path} has a header but no rows.")
    names = dict(zip(header, map(column_name, titles), strict=True)) if any(titles) else {}
    times = [column for column, name in names.items() if _is_time(name)]
    frames = [column for column, name in names.items() if _FRAMES.fullmatch(name)]
    others = {*times, *frames, *(column for column, name in names.items() if name in _INDICES)}
    # A column of remarks is no channel. One that is empty is a lost channel, and an error.
    others |= {
        c for c in names if any(cells := table.columns[c]) and not any(map(_is_value, cells))
    }
    if not (channels := [column for column in header if column not in others]):
        raise InputError(f"{path} has no columns of features, beside its times.")
    values = np.stack([table.numbers(column, optional=is_pose) for column in channels], axis=1)
    channel_titles = [
        title for column, title in zip(header, titles, strict=True) if column not in others
    ]
    rows = Rows(
        _without_holes(values, channel_titles) if is_pose else values, channel_names(channel_titles)
    )
    return _timed(rows, table, {column: names[column] for column in times}, frames)


def channel_names(titles: Iterable[object]) -> tuple[str, ...]:
    """Returns the titles as names, or none unless they are distinct and more than positions."""
    names = tuple(" ".join(str(title).casefold().split()) for title in titles)
    are_names = len(set(names)) == len(names) and not all(name.isdecimal() for name in names)
    return names if are_names and all(names) else ()


def recording_of(stem: str) -> str:
    """Strips the network's name that DeepLabCut adds to the name of the video."""
    return _DEEPLABCUT_NAME.sub("", stem)


def _header(sheet: Sheet) -> tuple[int, list[str]]:
    """Returns the header's line, after any title, and its cells, which are empty if it has none."""
    width = len(filled(sheet.rows[max(sheet.rows)]))
    for line, row in sheet.rows.items():
        titles = [cell.strip() for cell in filled(row)]
        has_numbers = any(map(_is_value, titles))
        named = [title for title in titles if title and not _is_time(column_name(title))]
        # pandas names unnamed columns 0, 1, 2, …
        is_counting = named == list(map(str, range(len(named)))) and (
            len(named) > 2 or len(named) < len(titles)
        )
        if len(titles) >= width and (is_counting or not has_numbers):
            return line, titles
        if has_numbers and (len(titles) >= width or is_number(titles[0])):
            break
    return line - 1, [""] * len(titles)


def _pose_header(sheet: Sheet) -> tuple[int, list[str]] | None:
    """Joins DeepLabCut's header lines: any individual, the body part, and x, y or likelihood."""
    levels = []
    for line, row in itertools.islice(sheet.rows.items(), TOP_ROWS):
        if (level := row[0].strip().lower()) in ("individuals", "bodyparts", "coords"):
            levels.append(filled(row)[1:])
        if level == "coords":
            return line, ["frame", *(" ".join(parts) for parts in zip(*levels, strict=False))]
    return None


def _without_holes(
    values: Float[np.ndarray, "rows channels"], names: list[str]
) -> Float[np.ndarray, "rows channels"]:
    """Interpolates the positions where an animal was not found, with a likelihood of 0."""
    for column, name in zip(values.T, names, strict=True):
        is_known, is_position = np.isfinite(column), not name.endswith("likelihood")
        [holes], [known] = np.nonzero(~is_known), np.nonzero(is_known)
        column[holes] = np.interp(holes, known, column[known]) if is_position and len(known) else 0
    return values


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().lower() == "nan"


def _is_time(name: str) -> bool:
    words = set(name.split("_"))
    return bool(words & _TIME_WORDS) and words <= _TIME_WORDS | _FILLERS | SECONDS_IN.keys()


def _timed(rows: Rows, table: Table, times: dict[str, str], frames: list[str]) -> Rows:
    if len(rows.values) < 2:
        return rows
    for column, name in times.items():
        marks, unit = _marks(table, column, name)
        table.require(
            np.diff(marks, prepend=marks[0]) >= 0, lambda _: "its time is before that of the last"
        )
        if marks[-1] > marks[0]:
            values, clock = evened(rows.values, marks)
            return Rows(values, rows.names, clock._replace(seconds_in_unit=unit))
    for column in frames:
        with contextlib.suppress(InputError):  # It may hold the names of images.
            if (np.diff(marks := table.numbers(column)) > 0).all():
                values, clock = evened(rows.values, marks)
                return Rows(values, rows.names, clock._replace(counts_frames=True))
    return rows


def _marks(table: Table, column: str, name: str) -> tuple[Float[np.ndarray, "rows"], float | None]:
    """Returns a column's times, and the seconds in their unit if that is known."""
    cells = table.cells(column)
    if re.match(r"\d{4}-\d\d-\d\d", cells[0]):
        try:
            dates = [datetime.datetime.fromisoformat(cell) for cell in cells]
            return np.array([(date - dates[0]).total_seconds() for date in dates]), 1.0
        except (ValueError, TypeError) as error:
            raise InputError(f"{table.origin} has a date that cannot be read: {error}.") from None
    if ":" in cells[0] or cells[0][-1:].isalpha():
        return table.numbers(column), 1.0
    units = [SECONDS_IN[word] for word in name.split("_") if word in SECONDS_IN]
    return table.numbers(column), units[-1] if units else None
