"""Features in delimited text: with or without a header, with times, or from a tracker."""

import itertools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.clocks import Clock, evened
from bsn_jax.data.features.long_form import row_keys, widened
from bsn_jax.data.features.poses import PoseColumns, Poses
from bsn_jax.data.files import AnyPath, read_text
from bsn_jax.data.sheets import TOP_ROWS, Sheet, parse_sheet
from bsn_jax.data.tables import (
    SUBJECT_COLUMNS,
    Table,
    column_name,
    filled,
    is_number,
    names_total,
    table_of,
)
from bsn_jax.data.times import Times, is_clock, is_frame_counter, read_times, spacing
from bsn_jax.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv")
_INDICES = ("", "index", "unnamed_0", "snippet")
_KEYS = {*SUBJECT_COLUMNS, "id", "identity", "instance", "object_id", "sensor", "sensor_id"}
"""Columns with these names tell apart the rows of one time, even if they hold numbers."""
_TRUTHS = {"true": 1.0, "false": 0.0}
_CONFIDENCE = re.compile(r"(likelihood|score|conf|confidence)$", re.IGNORECASE)
_DEEPLABCUT_NAME = re.compile(r"(?<=.)(DLC|DeepCut)_\w.*shuffle\d.*")
_SLEAP_NAME = re.compile(r"(?:.*?\.\d{3}_)?(?P<video>.+)\.analysis")


class Rows(NamedTuple):
    values: Any
    """These are snippets × channels."""
    names: tuple[str, ...] = ()
    """These are the names of the channels, in lower case, if the file has them."""
    clock: Clock | None = None
    poses: Poses | None = None
    """If channels are tracked points, these are they, without what fills their holes."""


def read_feature_table(path: AnyPath) -> Rows:
    if not (sheet := parse_sheet(read_text(path), path)).rows:
        raise InputError(f"{path} is empty.")
    pose_header = _pose_header(sheet)
    is_pose, (line, titles, *animals) = bool(pose_header), pose_header or _header(sheet)
    header = [f"column {number}" for number in range(1, len(titles) + 1)]
    if not (table := table_of(_without_trimmings(sheet, line), header, line)).line_numbers:
        raise InputError(f"{path} has a header but no rows.")
    names = dict(zip(header, map(column_name, titles), strict=True)) if any(titles) else {}
    clocks = _clocks(table, names)
    others = {c for c, n in names.items() if n in _INDICES or is_clock(n) or is_frame_counter(n)}
    others |= {c for c, name in names.items() if name in _KEYS and not any(table.columns[c])}
    # A column of remarks is no channel. One that is empty is a lost channel, and an error.
    texts = [
        column
        for column in names
        if column not in others and any(cells := table.columns[column])
        if not any(map(_is_value, cells))
    ]
    marks = max(clocks, key=lambda clock: len(np.unique(clock.values)), default=None)
    key_columns, keys = _keys(table, names, texts, marks) if marks else ([], [])
    if not (channels := [c for c in header if c not in {*others, *texts, *key_columns}]):
        raise InputError(f"{path} has no columns of features, beside its times.")
    values = np.stack([_channel(table, column) for column in channels], axis=1)
    titles = [titles[header.index(column)] for column in channels]
    owners = [animals[0][header.index(column)] for column in channels] if animals else []
    if is_pose:
        values[values == -1] = np.nan  # DeepLabCut 3 marks a missing animal like this.
    if marks and keys:
        _, firsts = np.unique(marks.values, return_index=True)
        owners = [key for key in sorted(set(keys)) for _ in titles]
        values, titles = widened(values, titles, marks.values, keys, table.origin)
        clocks = [clock._replace(values=clock.values[firsts]) for clock in clocks]
        table = table.at(firsts.tolist())
    is_sleaps = {"track", "frame_idx"} <= {*names.values()}
    points = PoseColumns.of(titles, owners, is_pose or is_sleaps)
    if is_pose or keys or points:
        values = _without_holes(values, titles, points)
    # A row without any value keeps its time. One that lacks only some is an error.
    is_empty = np.isnan(values).all(axis=1)
    for place in np.flatnonzero(np.isnan(values[~is_empty]).any(axis=0))[:1]:
        table.at(np.flatnonzero(~is_empty).tolist()).numbers(channels[place])
    if is_empty.all():
        raise InputError(f"{path} has no values in its rows.")
    timed = _timed(values, table, clocks) or _counted(values, table, sheet.blank_rows, line)
    return _rows(*timed, titles, points)


def tracked_rows(
    values: Float[np.ndarray, "rows channels"],
    titles: list[str],
    points: PoseColumns | None,
    frames: Float[np.ndarray, "rows"] | None = None,
) -> Rows:
    """Makes the rows of a tracker's table that is not text. `frames` numbers them."""
    values = _without_holes(values, titles, points)
    if frames is None or len(frames) < 2:
        return _rows(values, None, titles, points)
    return _rows(*evened(values, frames, "frames"), titles, points)


def _rows(
    values: Float[np.ndarray, "rows wide"],
    clock: Clock | None,
    titles: list[str],
    points: PoseColumns | None,
) -> Rows:
    values, found = np.split(values, [len(titles)], axis=1)
    return Rows(values, channel_names(titles), clock, points and points.poses(values, found > 0.99))


def channel_names(titles: Iterable[object]) -> tuple[str, ...]:
    """Returns the titles as names, or none unless they are distinct and more than positions."""
    names = tuple(" ".join(str(title).casefold().split()) for title in titles)
    are_names = len(set(names)) == len(names) and not all(name.isdecimal() for name in names)
    return names if are_names and all(names) else ()


def recording_of(stem: str) -> str:
    """Strips what DeepLabCut and SLEAP add to the name of the video."""
    if sleap := _SLEAP_NAME.fullmatch(stem):
        return sleap["video"]
    return _DEEPLABCUT_NAME.sub("", stem)


def _header(sheet: Sheet) -> tuple[int, list[str]]:
    """Returns the header's line, after any title, and its cells, which are empty if it has none."""
    width = len(filled(sheet.rows[max(sheet.rows)]))
    for line, row in sheet.rows.items():
        titles = [cell.strip() for cell in filled(row)]
        has_numbers = any(map(_is_value, titles))
        named = [title for title in titles if title and not is_clock(column_name(title))]
        # pandas names unnamed columns 0, 1, 2, …
        is_counting = named == list(map(str, range(len(named)))) and (
            len(named) > 2 or len(named) < len(titles)
        )
        if len(titles) >= width and (is_counting or not has_numbers):
            return line, titles
        if has_numbers and (len(titles) >= width or is_number(titles[0])):
            break
    # Empty rows right above the first values are among the data, unless a title is above them.
    return 0 if line == min(sheet.rows) else line - 1, [""] * len(titles)


def _without_trimmings(sheet: Sheet, header: int) -> Sheet:
    """Drops a line of dashes under the header and a last line of totals, which take no time."""
    rows, last = dict(sheet.rows), max(sheet.rows)
    if names_total(rows[last]):
        del rows[last]
    if header > 0 and not "".join(rows.get(header + 1, "")).strip("-– "):
        rows.pop(header + 1, None)
    return sheet._replace(rows=rows)


def _pose_header(sheet: Sheet) -> tuple[int, list[str], list[str]] | None:
    """Joins DeepLabCut's header lines: any individual, the body part, and x, y or likelihood.

    It returns the last line, the titles, and the individuals alone.
    """
    levels = []
    for line, row in itertools.islice(sheet.rows.items(), TOP_ROWS):
        if (level := row[0].strip().lower()) in ("individuals", "bodyparts", "coords"):
            levels.append(filled(row)[1:])
        if level == "coords":
            columns = [("frame",), *zip(*levels, strict=False)]
            return line, [*map(" ".join, columns)], [" ".join(parts[:-2]) for parts in columns]
    return None


def _without_holes(
    values: Float[np.ndarray, "rows channels"], names: list[str], points: PoseColumns | None
) -> Float[np.ndarray, "rows wide"]:
    """Interpolates the positions where an animal was not found, with a likelihood of 0.

    A further column for each of the `points` says whether it was found, and is timed with the rest.
    """
    found = points.are_found(values) if points else values[:, :0]
    for column, name in zip(values.T, names, strict=True):
        is_known, is_position = np.isfinite(column), not _CONFIDENCE.search(name)
        [holes], [known] = np.nonzero(~is_known), np.nonzero(is_known)
        column[holes] = np.interp(holes, known, column[known]) if is_position and len(known) else 0
    return np.hstack([values, found])


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().lower() in ("nan", *_TRUTHS)


def _channel(table: Table, column: str) -> Float[np.ndarray, "rows"]:
    """Parses a column of numbers, or of True and False. Gaps are NaN."""
    cells = table.columns[column]
    if next(filter(str.strip, cells), "").strip().lower() in _TRUTHS:
        as_numbers = tuple(str(_TRUTHS.get(cell.strip().lower(), cell)) for cell in cells)
        table = Table(table.origin, {column: as_numbers}, table.line_numbers, table.delimiter)
    return table.numbers(column, optional=True)


def _clocks(table: Table, names: dict[str, str]) -> list[Times]:
    """Returns the columns of times and then those of frame numbers, unless they stand still."""
    columns = [column for column, name in names.items() if is_clock(name)]
    # A column of frames may hold the names of images.
    counters = (column for column, name in names.items() if is_frame_counter(name))
    columns += [
        column for column in counters if any(map(is_number, table.columns[column][:TOP_ROWS]))
    ]
    read = (read_times(table, c, names[c] if is_clock(names[c]) else "frame") for c in columns)
    return [times for times in read if len(times.values) == 1 or np.ptp(times.values) > 0]


def _keys(
    table: Table, names: dict[str, str], texts: list[str], marks: Times
) -> tuple[list[str], list[str]]:
    """Returns the columns that tell apart the rows of one time, and each row's key in them."""
    if len(np.unique(marks.values)) == len(marks.values):
        return [], []
    named = [column for column, name in names.items() if name in _KEYS]
    labels = [column for column in texts if all(table.cells(column))]
    varied = [c for c in names if c in named + labels and len(set(table.columns[c])) > 1]
    for columns in filter(None, (*([column] for column in varied), varied)):
        if keys := row_keys(table, marks.values, columns):
            return columns, keys
    return [], []


def _timed(
    values: Float[np.ndarray, "rows channels"], table: Table, clocks: list[Times]
) -> tuple[Float[np.ndarray, "even channels"], Clock] | None:
    """Spaces the rows evenly by their first clock, if they have one."""
    is_given = ~np.isnan(values[:, 0])
    if not clocks or np.ptp(clocks[0].values[is_given]) == 0:
        return None
    marks, unit = clocks[0]
    steps = np.diff(marks, prepend=-np.inf)
    if unit == "frames":
        table.require(
            steps > 0,
            lambda _: (
                "its frame does not follow that of the last row. If each animal has a row, "
                "add a column `track` with a name for each"
            ),
        )
    table.require(steps >= 0, lambda _: "its time is before that of the last")
    step = None if is_given.all() or not steps.all() else spacing(marks)[0]
    return evened(values[is_given], marks[is_given], unit, step)


def _counted(
    values: Float[np.ndarray, "rows channels"], table: Table, blank_rows: Iterable[int], header: int
) -> tuple[Float[np.ndarray, "even channels"], Clock | None]:
    """Places rows that have no clock by counting them, the empty ones too."""
    lines = np.sort([*table.line_numbers, *(line for line in blank_rows if line > header)])
    is_given = ~np.isnan(values[:, 0])
    if is_given.sum() == len(lines):
        return values, None
    places = np.searchsorted(lines, table.line_numbers)[is_given].astype(float)
    values, clock = evened(values[is_given], places, "rows", 1.0)
    return values, clock._replace(empty_rows_after=len(lines) - 1 - int(places[-1]))
