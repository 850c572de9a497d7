"""Tables with a row for each event: spreadsheets, Raven's selections, and data sets' CSV."""

import csv
import dataclasses
import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations import columns, headers, roles, states
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.layout import Layout
from bsn_jax.data.annotations.partial import MARKER
from bsn_jax.data.annotations.points import point_classes
from bsn_jax.data.annotations.videos import AMBIGUOUS, UNJUDGED, Video, parse_label, parse_subset
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.ids import parts_of
from bsn_jax.data.outputs import Form, begins_like
from bsn_jax.data.sheets import WORKBOOK_ENDINGS, Row, as_text, write_workbook
from bsn_jax.data.tables import SUBJECT_COLUMNS, Table, is_blank
from bsn_jax.data.times import Times
from bsn_jax.data.timing import UNKNOWN, Timing
from bsn_jax.errors import InputError

Numbers = Float[np.ndarray, "rows"]
_ROUNDING = 0.11
"""A length that was rounded to tenths of a second is this close to the end less the start."""
_REASON_START = f"{UNJUDGED}: "
_RESULT_HEADER = ("video", "start", "end", "score", "label")
_ANNOTATION_HEADER = (
    *("video", "start", "end", "label", "score", "subset", "video_duration", "fps", "details"),
)


def recognises(file: AnnotationFile) -> bool:
    """Tells whether the file is a table with times in it. Of other text, no column could help."""
    if file.suffix in WORKBOOK_ENDINGS or not file.text.strip():
        return True
    try:
        sheets = [headers.tidied(sheet)[0] for sheet in file.sheets]
    except InputError:
        return file.suffix in (".csv", ".tsv")  # Reading it then says what is broken.
    return any(
        headers.header_of(sheet, file)
        or headers.has_times(sheet)
        or headers.header_of_points(sheet, file)
        or headers.usual_order(sheet)
        for sheet in sheets
    )


def read(file: AnnotationFile) -> list[Video]:
    layouts = [headers.layout_of(sheet, file) for sheet in file.sheets]
    if not any(layouts):
        raise headers.refusal(file)
    videos = []
    for sheet, layout in zip(file.sheets, layouts, strict=True):
        if not layout:
            file.note(f"Passed over {sheet.origin}, which has no table of events.")
        elif layout.column("video"):
            found = _videos(layout, roles.rows_of_videos(layout), file)
            if layout.column("video") == "file_list":  # VIA names media, which may be addresses.
                found = [dataclasses.replace(v, id=parts_of(v.id)[-1], media=v.id) for v in found]
            videos += found
        else:
            name = sheet.name if sum(map(bool, layouts)) > 1 else file.recording_id
            found = _videos(layout, {name: roles.rows_of_videos(layout)[""]}, file)
            videos += [dataclasses.replace(v, media=f"{file.path.parent}/{v.id}") for v in found]
    return videos


@dataclasses.dataclass(frozen=True)
class _Clocks:
    """Turns the times in a table's rows into seconds, each by the frames of its video."""

    file: AnnotationFile
    groups: dict[str, list[int]]
    rates: dict[str, float | None]
    """These are the rates that the table gives."""

    def seconds(self, times: Times) -> Numbers:
        if times.unit != "frames":
            return times.values
        seconds = np.full(len(times.values), np.nan)
        for name, rows in self.groups.items():
            given = np.array(rows, int)[np.isfinite(times.values[rows])]
            seconds[given] = self.file.seconds_of_frames(
                name, times.values[given], self.rates[name]
            )
        return seconds.round(9)


def _videos(layout: Layout, groups: dict[str, list[int]], file: AnnotationFile) -> list[Video]:
    table = layout.table
    groups = columns.rows_by_region(table, layout.column("region"), groups)
    fps = _optional(table, layout.column("fps"))
    table.require(np.array([f is None or f > 0 for f in fps]), lambda _: "fps must be positive")
    rates = {name: _the_one(table, "fps", fps, rows) for name, rows in groups.items()}
    clocks, labels = _Clocks(file, groups, rates), _labels(table, layout.column("label"))
    starts = layout.read("start")
    if layout.column("mark"):
        segments, labels = _states(layout, clocks.seconds(starts), labels, groups)
    else:
        segments = _with_points(layout, _segments(layout, starts, clocks), labels)
    durations = _video_durations(layout, segments, clocks, starts.unit == "frames")
    if starts.unit == "frames":
        rates = {name: file.fps_of(name, rate) for name, rate in rates.items()}
    labels = _of_subjects(layout, labels, groups, file)
    subsets = [parse_subset(cell) for cell in table.cells(layout.column("subset"))]
    scores, passed_over = _scores(table, layout.column("score")), layout.free()

    def details(row: int) -> str:
        return "; ".join(filter(None, (table.columns[name][row].strip() for name in passed_over)))

    is_given, videos = np.isfinite(segments[:, 0]), []
    for name, rows in groups.items():
        timing = Timing(_the_one(table, "duration", durations, rows), rates[name])
        remarks = (labels[row] for row in rows if not is_given[row])
        reason = next(
            (r.removeprefix(_REASON_START) for r in remarks if r.startswith(_REASON_START)), None
        )
        subset, rows = _the_one(table, "subset", subsets, rows), [r for r in rows if is_given[r]]
        video_labels = tuple(labels[row] for row in rows)
        video_scores = None if scores is None else scores[rows]
        video = Video(
            name, subset, timing, segments[rows], video_labels, video_scores, unjudged=reason
        )
        videos.append(video.with_details(map(details, rows)))
    return videos


def _segments(layout: Layout, starts: Times, clocks: _Clocks) -> Float[np.ndarray, "rows 2"]:
    """Returns each row's start and end in seconds, with NaN for any that it lacks."""
    table, second = layout.table, layout.read("end" if layout.column("end") else "duration")
    lacks_start = np.isnan(starts.values) & ~np.isnan(second.values)
    table.require(~lacks_start, lambda _: "a segment needs a start and an end")
    # Twice −1 marks a place that holds no segment.
    is_unused = (starts.values < 0) & (starts.values == second.values)
    starts.values[is_unused] = second.values[is_unused] = np.nan
    if layout.column("end"):
        ends = clocks.seconds(second)
    elif starts.unit == second.unit:
        ends = clocks.seconds(starts._replace(values=starts.values + second.values)).round(9)
    else:
        ends = (clocks.seconds(starts) + clocks.seconds(second)).round(9)
    segments = np.stack([clocks.seconds(starts), ends], axis=1)
    table.require(~(segments[:, 1] < segments[:, 0]), lambda _: "the end is before the start")
    if layout.column("file_offset"):  # Raven's times run on through a sequence of files.
        segments += (layout.read("file_offset").values - segments[:, 0])[:, None]
    return segments


def _with_points(
    layout: Layout, segments: Float[np.ndarray, "rows 2"], labels: list[str]
) -> Float[np.ndarray, "rows 2"]:
    """Makes a point of each row without an end, unless the end must have been forgotten."""
    has_start, has_end = np.isfinite(segments).T
    if markers := set(filter(MARKER.fullmatch, set(labels))):
        is_whole = (has_end & (not layout.has_one_time)) | [k not in markers for k in labels]
        layout.table.require(is_whole, lambda row: f"{labels[row]!r} needs a start and an end")
    if layout.has_one_time:
        has_points = set(itertools.compress(labels, has_start)) - {""}
        is_timed = has_start | np.array([label not in has_points for label in labels], bool)
        layout.table.require(is_timed, lambda row: f"{labels[row]!r} has no time")
    if (has_start == has_end).all():
        return segments
    segments = np.where(has_end[:, None], segments, segments[:, :1])
    classes = [label.casefold() for label in labels]
    timed = Video("", None, UNKNOWN, segments, tuple(classes)).at(has_start.nonzero()[0].tolist())
    points = point_classes([timed])
    layout.table.require(
        (has_start == has_end) | [name in points for name in classes],
        lambda row: (
            f"a segment needs a start and an end, as the other rows{labels[row] and ' of '}"
            f"{labels[row]} have. If this one is a point, give it a length of 0"
        ),
    )
    return segments


def _states(
    layout: Layout, seconds: Numbers, labels: list[str], groups: dict[str, list[int]]
) -> tuple[Float[np.ndarray, "rows 2"], list[str]]:
    """Returns the segment and the label of each row that starts a state. Other rows get NaN."""
    table = layout.table
    table.require(np.isfinite(seconds), lambda _: "it has no time")
    keys = [n for n in table.columns if n in SUBJECT_COLUMNS or n.startswith("modifier")]
    details = zip(*map(table.cells, [layout.column("subject"), *keys]), strict=True)
    cells = table.cells(layout.column("mark"))
    parsed = [states.parse_mark(cell) for cell in cells]
    is_mark = np.array([mark is not None for mark in parsed])
    table.require(is_mark, lambda row: f"{cells[row]!r} marks no start, stop or point")
    kinds = filter(None, parsed)
    marks = [
        states.Mark(time, kind, parse_label(inside) or label, " ".join(more))
        for time, (kind, inside), label, more in zip(seconds, kinds, labels, details, strict=True)
    ]
    remedy = "Add the missing row."
    if not any(mark.label for mark in marks):
        remedy += " If a column tells states apart, name it with `columns={'label': 'NAME'}`."
    segments = np.full((len(marks), 2), np.nan)
    for name, rows in groups.items():
        origin = f"{table.origin}, video {name!r}"
        for start, stop in states.paired([marks[row] for row in rows], origin, remedy):
            segments[rows[start]] = seconds[rows[start]], seconds[rows[stop]]
    return segments, [mark.label for mark in marks]


def _of_subjects(
    layout: Layout, labels: list[str], groups: dict[str, list[int]], file: AnnotationFile
) -> list[str]:
    """Puts the chosen subject before each label, or else says if subjects share their classes."""
    if layout.is_chosen("subject"):
        return roles.with_subjects(labels, _labels(layout.table, layout.column("subject")))
    for name in (name for name in layout.free() if name in SUBJECT_COLUMNS):
        cells = layout.table.cells(name)
        if any(len({cells[row] for row in rows} - {""}) > 1 for rows in groups.values()):
            roles.note_subjects(file, layout.title(name))
    return labels


def _video_durations(
    layout: Layout, segments: Float[np.ndarray, "rows 2"], clocks: _Clocks, in_frames: bool
) -> list[float | None]:
    """Reads the videos' durations. A column that may be of segments counts only if it is not."""
    seconds = np.full(len(segments), np.nan)
    role = "video_frames" if in_frames and layout.column("video_frames") else "duration"
    if layout.column("video_duration"):
        if (times := layout.read("video_duration")).unit != "frames" or in_frames:
            seconds = clocks.seconds(times)
    elif layout.column("end") and layout.column(role):
        times = layout.read(role)
        times = times._replace(unit="frames") if role == "video_frames" else times
        given = (times.values[rows] for rows in clocks.groups.values())
        is_constant = all(len(set(values[np.isfinite(values)])) < 2 for values in given)
        if is_constant and (in_frames or times.unit != "frames"):
            whole = clocks.seconds(times)
            seconds = seconds if _are_lengths(whole, segments) else whole
    layout.table.require(~(seconds <= 0), lambda _: "the video's duration must be positive")
    return [None if math.isnan(value) else value for value in seconds.tolist()]


def _are_lengths(values: Numbers, segments: Float[np.ndarray, "rows 2"]) -> bool:
    """Tells whether a column could hold the segments' lengths, rounded or in another unit."""
    given = np.isfinite(values + segments[:, 0])
    values, lengths = values[given], np.diff(segments[given])[:, 0]
    # Whole seconds may be a video's if they hold the segments, and else are rounded lengths.
    is_rounded = not (values % 1).any() and (values < segments[given, 1] - _ROUNDING).any()
    in_milliseconds = np.allclose(values, 1000 * lengths, 0, 1)
    if in_milliseconds or np.allclose(values, lengths, 0, _ROUNDING + is_rounded):
        return bool(len(values))
    ratios = values[lengths > 0] / lengths[lengths > 0]
    return len(set(lengths) - {0}) > 2 and bool(
        ratios.min() > 5 and np.allclose(ratios, ratios[0], 0.02)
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
    """Yields a video's rows. A video in which nothing happens has one row, without times.

    So has a video that could not be judged, with the reason in place of a label.
    """
    whole: dict[str, Any] = {"video": video.id, "subset": video.subset}
    whole |= {"video_duration": video.timing.duration, "fps": video.timing.fps}
    if not video.labels:
        yield whole | ({"label": _REASON_START + video.unjudged} if video.unjudged else {})
    for row, (start, end, label) in enumerate(video.rows()):
        instance = {"start": start, "end": end, "label": label, "score": video.score(row)}
        yield whole | instance | {"details": video.details[row] if video.details else None}
