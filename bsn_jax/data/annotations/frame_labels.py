"""Labels for each frame: a 0 or 1 for each class, as in DeepEthogram, or a name, as in MS-TCN."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.data import times
from bsn_jax.data.annotations import columns, headers, spreadsheet
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.one_time import BACKGROUND, meaning_of_rows
from bsn_jax.data.annotations.partial import UNLABELLED, marker_for
from bsn_jax.data.annotations.videos import Video, parse_label, video_of
from bsn_jax.data.sheets import TOP_ROWS, Sheet
from bsn_jax.data.tables import Table, is_number
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError

_INDICES = ("index", "unnamed_0")
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1, "-1": -1, "-1.0": -1}


def recognises(file: AnnotationFile) -> bool:
    return _has_names(file) or bool(file.sheets and _header(file.sheets[0], file))


def read(file: AnnotationFile) -> list[Video]:
    if _has_names(file):
        names, name = _names(file), file.recording_id
        edges = file.seconds_of_frames(name, np.arange(len(names) + 1))
        return [file.own_video(_runs_of(names, edges), Timing(edges[-1], file.fps_of(name)))]
    line, names = _header(sheet := file.sheets[0], file) or (0, [])
    titles = dict(zip(names, sheet.rows[line], strict=False))
    table, roles = headers.rows_under(sheet, names, line, file), _roles(names, file)
    columns.use_choice(sheet.origin, names, list(titles.values()), file.context)
    rest = [n for n in table.columns if n not in roles.values() and not _places_rows(n)]
    labels = table.cells(roles.get("label"))
    flags = [n for n in rest if "label" not in roles and _FLAGS.keys() & set(_lower(table, n))]
    masks = _masks({titles[name]: _flags(table, name) for name in flags}, table)
    whole = {file.recording_id: list(range(len(labels)))}
    groups = table.rows_by(roles["video"]) if "video" in roles else whole
    groups = columns.rows_by_region(table, roles.get("region"), groups)
    marks = _marks(table, roles.get("time"), file)
    may_be_points = "label" in roles and "frame_label" not in file.context.columns
    if marks and may_be_points:
        meaning = meaning_of_rows(marks, labels, groups.values())
        if meaning == "points" or (
            meaning == "either" and not _has_dates(table, roles["time"], marks)
        ):
            return spreadsheet.read(file)
    if marks:
        table.require(np.isfinite(marks.values), lambda _: "it has no time")
    if rest := [name for name in rest if name not in flags]:
        file.note(f"Passed over these columns: {columns.listed([titles[name] for name in rest])}.")
    videos = []
    for name, rows in groups.items():
        edges, fps = _edges(table, roles.get("time"), marks, rows, name, file)
        runs = [*_runs_of([labels[row] for row in rows], edges)]
        for label, mask in masks.items():
            runs += _runs_of([label * int(is_on) for is_on in mask[rows]], edges)
        video = video_of(name, sorted(runs), None, Timing(edges[-1], fps))
        videos.append(
            dataclasses.replace(
                video, media=None if "video" in roles else f"{file.path.parent}/{name}"
            )
        )
    return videos


def _has_names(file: AnnotationFile) -> bool:
    """Tells whether the file names a class on each line, by lines that repeat in runs."""
    lines = list(itertools.islice(file.lines.values(), 100_000))
    if not lines or any(mark in lines[-1].strip() for mark in ",;\t"):
        return False
    is_name = all(sum(map(is_number, line.split())) < 2 for line in (lines[0], lines[-1]))
    return is_name and 2 * sum(1 for _ in itertools.groupby(lines)) <= len(lines) + 1 > 2


def _names(file: AnnotationFile) -> list[str]:
    numbers, names = list(file.lines), list(file.lines.values())
    if numbers[-1] - numbers[0] >= len(numbers):
        gap = next(a + 1 for a, b in itertools.pairwise(numbers) if b > a + 1)
        raise InputError(f"{file.path}, line {gap} is empty. Remove it, or write `background`.")
    has_header = columns.label_columns([names[0].strip().lower()])[0] and names[0] not in names[1:]
    return names[1:] if has_header else names


def _places_rows(name: str) -> bool:
    return name in _INDICES or times.is_clock(name) or times.is_frame_counter(name)


def _roles(names: list[str], file: AnnotationFile) -> dict[str, str]:
    roles = columns.find_roles(names, file.context)
    found = {role: roles[role] for role in ("video", "region", "label", "time") if roles.get(role)}
    has_labels = "label" in found or columns.label_columns(names)[0]
    lists_events = has_labels and ("start" in roles or columns.time_of_events(names))
    if not lists_events and (index := next((name for name in _INDICES if name in names), None)):
        found.setdefault("time", index)
    if "label" not in found and "time" in found and (usual := columns.label_columns(names)[0]):
        found["label"] = usual[0]
    if found.get("video") in columns.VAGUE_VIDEO_COLUMNS and "video" not in file.context.columns:
        del found["video"]
    return found


def _header(sheet: Sheet, file: AnnotationFile) -> tuple[int, list[str]] | None:
    """Returns the header's line and names, if the table has a row for each frame."""
    if headers.header_of(headers.tidied(sheet)[0], file):
        return None
    if columns.missing_role(file.context.columns) != "start" or "end" in file.context.columns:
        return None
    for line, names in headers.possible_headers(sheet):
        if "" in names and "index" not in names:  # pandas leaves its index without a name.
            names[names.index("")] = "index"
        roles = _roles(names, file)
        if "label" in roles:
            return (line, names) if "time" in roles else None
        rows = itertools.islice((row for n, row in sheet.rows.items() if n > line), TOP_ROWS)
        under = zip(names, itertools.zip_longest(*rows, fillvalue=""), strict=False)
        values = [
            {cell.strip().lower() for cell in cells}
            for name, cells in under
            if not _places_rows(name) and name not in map(roles.get, ("video", "region"))
        ]
        return (line, names) if _are_flags(values) else None
    return None


def _are_flags(values: list[set[str]]) -> bool:
    """Tells from each column's values whether some hold 0 or 1, and no others hold numbers.

    Beside both 0 and 1, a column may have one stray value, so that its line can be named.
    """
    others = [cells for cells in values if len(cells - _FLAGS.keys()) > (len(cells) > 2)]
    return len(others) < len(values) and not any(is_number(c) for cells in others for c in cells)


def _lower(table: Table, name: str) -> list[str]:
    return [cell.lower() for cell in table.cells(name)]


def _flags(table: Table, name: str) -> Int[np.ndarray, "frames"]:
    cells = _lower(table, name)
    flags = np.array([_FLAGS.get(cell, 2) for cell in cells])
    table.require(flags < 2, lambda row: f"{name} is {cells[row]!r}, and not 0 or 1")
    return flags


def _masks(
    flags: dict[str, Int[np.ndarray, "frames"]], table: Table
) -> dict[str, Bool[np.ndarray, "frames"]]:
    """Returns the frames of each class, and of each marker. DeepEthogram's −1 is unlabelled."""
    masks = {label: column == 1 for label, column in flags.items()}
    unknown = {k: c < 0 for k, c in flags.items() if parse_label(k).casefold() not in BACKGROUND}
    if not any(mask.any() for mask in unknown.values()):
        return masks
    if set(np.unique([*flags.values()])) == {-1, 1}:
        problem = "−1 means not labelled, but no frame has a 0. Write 0 where a class is absent"
        raise table.error(int(np.any([*unknown.values()], axis=0).argmax()), problem)
    of_all = np.all([*unknown.values()], axis=0)
    of_some = {marker_for(k): mask & ~of_all for k, mask in unknown.items()}
    return masks | {UNLABELLED: of_all} | {k: mask for k, mask in of_some.items() if mask.any()}


def _marks(table: Table, name: str | None, file: AnnotationFile) -> times.Times | None:
    """Returns the time or the frame of each row, if the table has a column for that."""
    if not name:
        return None
    chosen = next((role for role in file.context.columns if role.startswith("time_")), None)
    unit = chosen or ("frame" if name in _INDICES else name)
    return times.read_times(table, name, unit, optional=True)


def _has_dates(table: Table, column: str, marks: times.Times) -> bool:
    """Tells dates and Unix times, which only frames may have, since they count from the first."""
    return bool(marks.values[0] >= times.EPOCH) or times.is_time_of_day(table.columns[column][0])


def _edges(
    table: Table,
    column: str | None,
    marks: times.Times | None,
    rows: list[int],
    video: str,
    file: AnnotationFile,
) -> tuple[Float[np.ndarray, "edges"], float | None]:
    """Returns the seconds at which the rows begin and the last one ends, and the frame rate."""
    values = marks.values[rows] if marks else np.arange(len(rows), dtype=float)
    in_frames = not marks or marks.unit == "frames"
    problem = (
        f"{column} must rise in even steps, for labels of each frame. For a table of segments, "
        "give each row a start and an end. For points, give `columns={'end': ''}`"
    )
    if len(rows) < 2 and not in_frames:
        raise table.error(rows[0], problem)
    step = times.even_step(table, values, rows, problem) if len(rows) > 1 else 1.0
    edges = np.append(values, values[-1] + step)
    if in_frames:  # Frames may be counted from 1.
        return file.seconds_of_frames(video, edges - (edges[0] == 1)), file.fps_of(video)
    return edges - edges[0] * (edges[0] >= times.EPOCH), None


def _runs_of(
    names: list[str], edges: Float[np.ndarray, "edges"]
) -> Iterator[tuple[float, float, str]]:
    labels = {name: parse_label(name) for name in set(names)}
    background = BACKGROUND + ("0",) * (set(labels.values()) <= {"0", "1"})
    first = 0
    for key, run in itertools.groupby(names, lambda name: labels[name].casefold()):
        end = first + len(list(run))
        if key not in background:
            yield round(edges[first], 9), round(edges[end], 9), labels[names[first]]
        first = end
