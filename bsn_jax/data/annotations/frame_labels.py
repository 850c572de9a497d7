"""Labels for each frame: a 0 or 1 for each class, as in DeepEthogram, or a name, as in MS-TCN."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations import columns
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.headers import rows_under
from bsn_jax.data.annotations.videos import Video, parse_label, video_of
from bsn_jax.data.sheets import Sheet
from bsn_jax.data.tables import Table, filled, is_number, top_rows
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError

_BACKGROUND = ("", "background", "sil", "bg", "none", "null", "nan", "na")
_COUNTERS = (
    *("frame", "frames", "frame_id", "frame_idx", "frame_index", "frame_number"),
    *("index", "unnamed_0"),
)
_CLOCKS = ("time", "time_s", "seconds", "timestamp")
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1, "-1": -1, "-1.0": -1}


def recognises(file: AnnotationFile) -> bool:
    return _has_names(file) or bool(file.sheets and _header(file.sheets[0], file))


def read(file: AnnotationFile) -> list[Video]:
    if _has_names(file):
        names = _names(file)
        edges = np.arange(len(names) + 1) / (rate := file.fps_of(file.recording_id))
        return [file.own_video(_runs_of(names, edges), Timing(edges[-1], rate))]
    line, names = _header(sheet := file.sheets[0], file) or (0, [])
    titles = dict(zip(names, sheet.rows[line], strict=False))
    table, roles = rows_under(sheet, names, line, file), _roles(names, file)
    columns.use_choice(sheet.origin, names, list(titles.values()), file.context)
    rest = [n for n in table.columns if n not in (*roles.values(), *_COUNTERS, *_CLOCKS)]
    labels = table.cells(roles.get("label"))
    flags = [n for n in rest if "label" not in roles and _FLAGS.keys() & set(_lower(table, n))]
    masks = {titles[name]: _mask(table, name) for name in flags}
    if rest := [name for name in rest if name not in flags]:
        file.note(f"Passed over these columns: {columns.listed([titles[name] for name in rest])}.")
    whole = {file.recording_id: list(range(len(labels)))}
    videos = []
    for name, rows in (table.rows_by(roles["video"]) if "video" in roles else whole).items():
        edges, fps = _edges(table, rows, name, file)
        runs = [*_runs_of([labels[row] for row in rows], edges)]
        for label, mask in masks.items():
            runs += _runs_of([label * int(is_on) for is_on in mask[rows]], edges)
        video = video_of(name, sorted(runs), None, Timing(edges[-1], fps))
        videos.append(
            dataclasses.replace(video, media=None if "video" in roles else file.recording)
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


def _roles(names: list[str], file: AnnotationFile) -> dict[str, str]:
    roles = columns.find_roles(names, file.context)
    found = {role: roles[role] for role in ("video", "label") if roles.get(role)}
    has_index = bool(set(names) & {*_COUNTERS, *_CLOCKS})
    if "label" not in found and has_index and (usual := columns.label_columns(names)[0]):
        found["label"] = usual[0]
    return {role: name for role, name in found.items() if name not in columns.VAGUE_VIDEO_COLUMNS}


def _header(sheet: Sheet, file: AnnotationFile) -> tuple[int, list[str]] | None:
    """Returns the header's line and names, if the table has a row for each frame."""
    if any(
        not columns.missing_role(columns.find_roles(n, file.context)) for _, n in top_rows(sheet)
    ):
        return None
    if not columns.missing_role(file.context.columns):
        return None
    last = [cell.strip().lower() for cell in filled(sheet.rows[max(sheet.rows)])]
    for line, names in top_rows(sheet):
        if len(names) < len(last) or any(map(is_number, sheet.rows[line])):
            continue
        if "" in names and "index" not in names:  # pandas leaves its index without a name.
            names[names.index("")] = "index"
        roles = _roles(names, file)
        cells = [c for n, c in zip(names, last, strict=False) if n not in (*_COUNTERS, *_CLOCKS)]
        if "label" in roles:
            return (line, names) if set(names) & {*_COUNTERS, *_CLOCKS} else None
        flags = sum(cell in _FLAGS for cell in cells)
        return (line, names) if flags and flags >= sum(map(is_number, cells)) else None
    return None


def _lower(table: Table, name: str) -> list[str]:
    return [cell.lower() for cell in table.cells(name)]


def _mask(table: Table, name: str) -> Bool[np.ndarray, "frames"]:
    cells = _lower(table, name)
    flags = np.array([_FLAGS.get(cell, 2) for cell in cells])
    table.require(flags < 2, lambda row: f"{name} is {cells[row]!r}, and not 0 or 1")
    if (flags < 0).any():
        problem = "this frame is not labelled yet. In DeepEthogram, choose Finalize labels"
        raise table.error(int(flags.argmin()), problem)
    return flags == 1


def _edges(
    table: Table, rows: list[int], video: str, file: AnnotationFile
) -> tuple[Float[np.ndarray, "edges"], float | None]:
    """Returns the seconds at which the rows begin and the last one ends, and the frame rate."""
    clock = next((name for name in _CLOCKS if name in table), None)
    name = clock or next((name for name in _COUNTERS if name in table), None)
    marks = table.numbers(name)[rows] if name else np.arange(len(rows), dtype=float)
    steps = np.diff(marks)
    step = float(np.median(steps)) if len(steps) else 1.0
    if (uneven := ~(np.abs(steps - step) < step / 2)).any() or (clock and not len(steps)):
        raise table.error(
            rows[int(uneven.argmax()) + 1] if len(steps) else rows[0],
            f"{name} must rise in even steps, for labels of each frame. For a table of segments, "
            "name its columns with `columns={'start': 'NAME', 'end': 'NAME'}`",
        )
    edges = np.append(marks, marks[-1] + step)
    if clock:
        return edges, None
    fps = file.fps_of(video)
    return (edges - (marks[0] == 1)) / fps, fps  # Frames may be counted from 1.


def _runs_of(
    names: list[str], edges: Float[np.ndarray, "edges"]
) -> Iterator[tuple[float, float, str]]:
    labels = {name: parse_label(name) for name in set(names)}
    background = _BACKGROUND + ("0",) * (set(labels.values()) <= {"0", "1"})
    first = 0
    for key, run in itertools.groupby(names, lambda name: labels[name].casefold()):
        end = first + len(list(run))
        if key not in background:
            yield round(edges[first], 9), round(edges[end], 9), labels[names[first]]
        first = end
