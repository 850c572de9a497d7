"""Tables with a row for each segment: spreadsheets, Raven's selections, and data sets' CSV."""

import csv
import dataclasses
import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations import columns
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.headers import Layout, layout_of, refusal
from bsn_jax.data.annotations.videos import AMBIGUOUS, Video, parse_label, parse_subset
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.outputs import Form, begins_like
from bsn_jax.data.sheets import Row, as_text, write_workbook
from bsn_jax.data.tables import Table, is_blank
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError

Numbers = Float[np.ndarray, "rows"]
_RESULT_HEADER = ("video", "start", "end", "score", "label")
_ANNOTATION_HEADER = (
    *("video", "start", "end", "label", "score", "subset", "video_duration", "fps", "details"),
)


def recognises(file: AnnotationFile) -> bool:
    return True


def read(file: AnnotationFile) -> list[Video]:
    layouts = [layout_of(sheet, file) for sheet in file.sheets]
    if not any(layouts):
        raise refusal(file)
    videos = []
    for sheet, layout in zip(file.sheets, layouts, strict=True):
        if not layout:
            file.note(f"Passed over {sheet.origin}, which has no table of segments.")
        elif layout.roles.get("video"):
            videos += _videos(layout, layout.table.rows_by(layout.roles["video"]), file)
        else:
            name = sheet.name if sum(map(bool, layouts)) > 1 else file.recording_id
            [video] = _videos(layout, {name: list(range(len(layout.table.line_numbers)))}, file)
            videos.append(dataclasses.replace(video, media=f"{file.path.parent}/{name}"))
    return videos


def _videos(layout: Layout, groups: dict[str, list[int]], file: AnnotationFile) -> list[Video]:
    table, roles = layout.table, layout.roles
    fps = _optional(table, roles.get("fps"))
    table.require(np.array([f is None or f > 0 for f in fps]), lambda _: "fps must be positive")
    in_frames = any(layout.counts_frames(role) for role in ("start", "end", "duration"))
    frame_seconds = np.ones(len(fps))
    rates = {name: _the_one(table, "fps", fps, rows) for name, rows in groups.items()}
    if in_frames:
        for name, rows in groups.items():
            rates[name] = file.fps_of(name, rates[name])
            frame_seconds[rows] = 1 / rates[name]
    segments = _segments(layout, frame_seconds)
    durations = _video_durations(layout, segments, frame_seconds, groups.values())
    subsets = [parse_subset(cell) for cell in table.cells(roles.get("subset"))]
    labels, scores = _labels(table, roles.get("label")), _scores(table, roles.get("score"))
    is_given, videos = np.isfinite(segments[:, 0]), []
    for name, rows in groups.items():
        timing = Timing(_the_one(table, "duration", durations, rows), rates[name])
        subset, rows = _the_one(table, "subset", subsets, rows), [r for r in rows if is_given[r]]
        video_labels, video_scores = tuple(labels[r] for r in rows), _at(scores, rows)
        video = Video(name, subset, timing, segments[rows], video_labels, video_scores)
        videos.append(video.with_details(map(layout.details, rows)))
    return videos


def _at(values: Numbers | None, rows: list[int]) -> Float[np.ndarray, "some"] | None:
    return None if values is None else values[rows]


def _seconds(layout: Layout, role: str, frame_seconds: Numbers) -> Numbers:
    name = layout.column(role)
    unit = frame_seconds if layout.counts_frames(role) else columns.seconds_in_unit(name) or 1.0
    return layout.table.numbers(name, optional=True, unit=unit).round(9)


def _segments(layout: Layout, frame_seconds: Numbers) -> Float[np.ndarray, "rows 2"]:
    table, starts = layout.table, _seconds(layout, "start", frame_seconds)
    if layout.column("end"):
        ends = _seconds(layout, "end", frame_seconds)
    else:
        ends = (starts + _seconds(layout, "duration", frame_seconds)).round(9)
    table.require(
        np.isnan(starts) == np.isnan(ends), lambda _: "a segment needs a start and an end"
    )
    table.require(~(ends < starts), lambda _: "the end is before the start")
    segments = np.stack([starts, ends], axis=1)
    if layout.column(
        "file_offset"
    ):  # Raven's times run on from one file of a sequence to the next.
        segments += (_seconds(layout, "file_offset", frame_seconds) - starts)[:, None]
    return segments


def _video_durations(
    layout: Layout,
    segments: Float[np.ndarray, "rows 2"],
    frame_seconds: Numbers,
    groups: Iterable[list[int]],
) -> list[float | None]:
    seconds = np.full(len(segments), np.nan)
    has_rates = layout.counts_frames("start")
    if layout.column("video_duration"):
        if has_rates or not layout.counts_frames("video_duration"):
            seconds = _seconds(layout, "video_duration", frame_seconds)
    elif has_rates and layout.column("video_frames"):
        frames = layout.table.numbers(layout.column("video_frames"), optional=True)
        # The same names may count the frames of each segment.
        if all(len(set(frames[rows])) < 2 for rows in groups):
            whole = frames * frame_seconds
            seconds = (
                seconds if _are_lengths(whole, segments, frame_seconds.max(initial=0)) else whole
            )
    elif layout.column("duration") and layout.column("end"):
        durations = _seconds(layout, "duration", frame_seconds)
        rounding = 1.0 if np.nansum(durations % 1) == 0 else 0.0
        seconds = seconds if _are_lengths(durations, segments, rounding) else durations
    layout.table.require(~(seconds <= 0), lambda _: "the video's duration must be positive")
    return [None if math.isnan(value) else value for value in seconds.tolist()]


def _are_lengths(values: Numbers, segments: Float[np.ndarray, "rows 2"], rounding: float) -> bool:
    """Tells whether a column holds the lengths of the segments, in any unit, not of the video."""
    given = np.isfinite(values + segments[:, 0])
    values, ends, lengths = values[given], segments[given, 1], np.diff(segments[given])[:, 0]
    if not len(values) or ((errors := np.abs(values - lengths)) <= 0.11).all():
        return bool(len(values))
    if np.mean(errors <= rounding + 0.11) > 0.5 and (values < ends - 0.11).any():
        return True
    ratios = values[lengths > 0] / lengths[lengths > 0]
    return len(set(lengths) - {0}) > 2 and bool(
        5 < ratios.min() <= ratios.max() < 1.02 * ratios.min()
    )


def _optional(table: Table, name: str | None) -> list[float | None]:
    if not name:
        return [None] * len(table.line_numbers)
    return [None if math.isnan(x) else x for x in table.numbers(name, optional=True).tolist()]


def _scores(table: Table, name: str | None) -> Numbers | None:
    """Returns the scores, or None if there are none. Annotators may rate confidence in words."""
    if not name or all(map(is_blank, table.columns[name])):
        return None
    try:
        return table.numbers(name, optional=True)
    except InputError:
        return None


def _labels(table: Table, name: str | None) -> list[str]:
    if name == "label_idx":  # THUMOS14's ground truth.
        return [AMBIGUOUS if n == -1 else f"{n:g}" for n in table.numbers(name, optional=True)]
    cells = table.cells(name)
    parsed = {cell: parse_label(cell) for cell in set(cells)}
    return [parsed[cell] for cell in cells]


def _the_one(table: Table, what: str, column: list[Any], rows: list[int]) -> Any:
    """Returns a fact about a whole video, which any row may give and all must agree on."""
    given = [row for row in rows if column[row] is not None]
    for row in given:
        if column[row] != column[given[0]]:
            earlier = f"{column[given[0]]} in line {table.line_numbers[given[0]]}"
            raise table.error(row, f"the video's {what} is {column[row]} here, but {earlier}")
    return column[given[0]] if given else None


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    """Writes a table of segments. For annotations, empty optional columns are left out."""
    header: Iterable[str] = _RESULT_HEADER
    entries: Iterable[dict[str, Any]] = itertools.chain.from_iterable(map(_entries, videos))
    if not as_results:
        entries = list(entries)
        used = {key for entry in entries for key, value in entry.items() if value not in ("", None)}
        header = [key for key in _ANNOTATION_HEADER if key in used or key in _ANNOTATION_HEADER[:4]]
    rows: Iterable[Row] = ([entry.get(key) for key in header] for entry in entries)
    if (suffix := path.suffix.lower()) == ".xlsx":
        write_workbook(path, itertools.chain([[*header]], rows))
        return
    delimiter = "\t" if suffix == ".tsv" else ","
    with writing_text(path) as file:
        # The byte order mark tells a spreadsheet that the file is UTF-8.
        file.write(f"\ufeff{delimiter.join(header)}\r\n")
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )


def print_results(videos: Iterable[Video]) -> None:
    """Prints each row as soon as it comes, and stops when nobody reads them any more."""
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    print(",".join(_RESULT_HEADER), flush=True)
    for video in videos:
        for entry in _entries(video):
            cells = (entry.get(key) for key in _RESULT_HEADER)
            writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in cells])
        sys.stdout.flush()
        if sys.stdout.closed:
            return


def results_form(delimiter: str) -> Form:
    """Returns the form of a table of results.

    Tables that people keep may have this header too, but don't quote each id as ours do.
    """
    return begins_like(f'\ufeff{delimiter.join(_RESULT_HEADER)}\r\n("|\\Z)')


def _entries(video: Video) -> Iterator[dict[str, Any]]:
    """Yields a video's rows. A video in which nothing happens has one row, without times."""
    whole: dict[str, Any] = {"video": video.id, "subset": video.subset}
    whole |= {"video_duration": video.timing.duration, "fps": video.timing.fps}
    if not video.labels:
        yield whole
    for row, (start, end, label) in enumerate(video.rows()):
        instance = {"start": start, "end": end, "label": label, "score": video.score(row)}
        yield whole | instance | {"details": video.details[row] if video.details else None}
