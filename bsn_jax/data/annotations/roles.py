"""Settles the roles that a header leaves open by the cells under it, and else by asking."""

import dataclasses
import itertools

import numpy as np

from bsn_jax.data import times
from bsn_jax.data.annotations import columns
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.layout import Layout
from bsn_jax.data.annotations.one_time import meaning_of_rows
from bsn_jax.data.annotations.partial import MARKER
from bsn_jax.data.annotations.questions import (
    Answer,
    counts_rows,
    flag,
    further_pairs,
    in_each_unit,
    numbered_starts,
    points_or_frames,
    question,
    times_of_day,
    which_times,
)
from bsn_jax.data.ids import MEDIA_ENDING
from bsn_jax.data.sheets import NOT_COMPUTED
from bsn_jax.data.tables import is_number, parse_number
from bsn_jax.errors import InputError

_UNIX_TIME = 1e9
"""Unix times have been larger than this since 2001."""
_SONG_COLUMNS = {"name", "start_seconds", "stop_seconds"}
"""DAS has these columns, with the label as the name."""


def settled(layout: Layout, file: AnnotationFile, attributes: list[str]) -> Layout:
    """Returns the layout with its final roles. `attributes` are columns that may be the label."""
    hint = further_pairs(layout)
    layout = _with_computed_cells(_with_pairs_stacked(layout, file))
    _refuse_dates(layout, file)
    layout = _with_label(_with_video(layout, file), file, attributes)
    _check_times_of_day(layout, file)
    if layout.column("mark"):
        _check_one_clock(layout, file)
    elif layout.has_one_time:
        _check_points(layout, file)
    elif not layout.column("end"):
        _check_duration(layout, file)
    if {"selection", "view"} <= layout.table.columns.keys():
        layout = _without_other_views(layout)
    if layout.column("video") in ("begin_file", "begin_path") and "file_offset_s" in layout.table:
        layout = layout.with_roles(file_offset="file_offset_s")
    if rest := layout.free():
        hints = [
            f" None is taken for the {role}{instead}; {flag({role: 'NAME'})} names one."
            for role, instead in (("video", ", so the file's name is its id"), ("label", ""))
            if not (layout.column(role) or layout.is_chosen(role))
        ]
        passed = columns.listed([layout.title(name) for name in rest])
        file.note(f"Passed over these columns: {passed}.{hint}{''.join(hints)}")
    return layout


def rows_of_videos(layout: Layout) -> dict[str, list[int]]:
    """Returns the rows of each video, under an empty id if the table names no videos."""
    if layout.column("video"):
        return layout.table.rows_by(layout.column("video"))
    return {"": list(range(len(layout.table.line_numbers)))}


def _with_pairs_stacked(layout: Layout, file: AnnotationFile) -> Layout:
    """Makes a row of each segment, where a line has several starts and ends."""
    joined = {role: name.split("+") for role, name in layout.roles.items() if "+" in name}
    if not joined:
        starts = numbered_starts(layout)
        if len(starts) > 1 and layout.column("start") in starts and not layout.is_chosen("start"):
            raise which_times(layout, file, "has several starts and ends in a row")
        return layout
    count = len(layout.column("start").split("+"))
    has_ends = joined.keys() & {"end", "duration"}
    if not has_ends or any(len(names) != count for names in joined.values()):
        raise InputError("`columns=` must join as many ends as starts, as in 3+5 and 4+6.")
    table = layout.table.at(np.arange(len(layout.table.line_numbers)).repeat(count).tolist())
    cells = dict(table.columns)
    for names in joined.values():
        rows = zip(*(layout.table.columns[name] for name in names), strict=True)
        cells = {name: column for name, column in cells.items() if name not in names[1:]}
        cells[names[0]] = tuple(itertools.chain.from_iterable(rows))
    layout = dataclasses.replace(layout, table=dataclasses.replace(table, columns=cells))
    return layout.with_roles(**{role: names[0] for role, names in joined.items()})


def _with_computed_cells(layout: Layout) -> Layout:
    """Refuses formulas without a value where they may matter, and else drops their column."""
    table, spare = layout.table, layout.column("duration") if layout.column("end") else ""
    needed = {*layout.roles.values(), *columns.label_columns(layout.names)[0]} - {spare}
    unknown = [name for name, cells in table.columns.items() if NOT_COMPUTED in cells]
    for name in (name for name in unknown if name in needed):
        raise table.error(
            table.columns[name].index(NOT_COMPUTED),
            f"{layout.title(name)} is a formula whose value was never stored. Open the workbook "
            "in a spreadsheet program, and save it",
        )
    cells = {name: column for name, column in table.columns.items() if name not in unknown}
    roles = {role: name for role, name in layout.roles.items() if name not in unknown}
    return dataclasses.replace(layout, table=dataclasses.replace(table, columns=cells), roles=roles)


def _refuse_dates(layout: Layout, file: AnnotationFile) -> None:
    for role in filter(layout.column, ("start", "end")):
        cell = next(filter(str.strip, layout.table.columns[layout.column(role)]), "")
        is_unix = _UNIX_TIME < parse_number(cell) < np.inf and not layout.unit_words(role)
        if is_unix or times.is_time_of_day(cell):
            raise times_of_day(layout, file, cell, is_sure=True)


def _check_times_of_day(layout: Layout, file: AnnotationFile) -> None:
    """Asks if the times have hours, and in every video begin later than they go on for."""
    cell = next(filter(str.strip, layout.table.columns[layout.column("start")]), "").strip()
    if layout.chosen_unit("start") or cell.count(":") < 2:
        return
    starts = layout.read("start").values
    for name, rows in rows_of_videos(layout).items():
        if not len(given := starts[rows][np.isfinite(starts[rows])]):
            continue
        duration = file.context.timing_of(name or file.recording_id).duration
        if layout.column("video_duration"):
            duration = np.fmax.reduce(layout.read("video_duration").values[rows])
        if given.min() < (duration or max(np.ptp(given), 3600)):
            return
    raise times_of_day(layout, file, cell, is_sure=False)


def _check_points(layout: Layout, file: AnnotationFile) -> None:
    """Asks about one column of times, if the rows may be frames, or another column the end."""
    if layout.is_chosen("time") or layout.is_chosen("end"):
        return
    name, starts = layout.column("start"), layout.read("start")
    is_start = layout.is_chosen("start") or set(columns.words(name)) & set(columns.STARTS)
    labels = layout.table.cells(layout.column("label"))
    videos = rows_of_videos(layout).values()
    if not is_start and meaning_of_rows(starts, labels, videos) != "points":
        raise points_or_frames(layout, file)

    def may_be_ends(other: str) -> bool:
        if columns.time_of_events([other]) or times.is_clock(other):
            return False
        if not layout.holds_numbers(other):  # A column of ends may have a typing error.
            given = list(filter(None, layout.table.cells(other)))
            return bool(is_start) and 2 * sum(map(is_number, given)) > len(given)
        values = layout.read_column(other).values
        # Beside a start, any numbers may be the ends or the lengths.
        fits = is_start or other == "length" or not (values < starts.values).any()
        return bool(fits) and not counts_rows(values)

    if any(map(may_be_ends, layout.free())):
        raise which_times(layout.with_roles(end=""), file, "has no column for the end of a segment")
    _check_one_clock(layout, file)
    file.note("A table has one column of times, so each of its rows is a point.")


def _check_one_clock(layout: Layout, file: AnnotationFile) -> None:
    """Asks which clock is the video's, if a table has several that disagree."""
    clocks = [layout.column("start"), *filter(times.is_clock, layout.free())]
    clocks = [name for name in clocks if layout.holds_numbers(name)]
    read = [layout.read_column(name).values for name in clocks]
    if not layout.is_chosen("time") and any((np.abs(r - read[0]) > 0.01).any() for r in read):
        answers = (Answer(f"{layout.title(n)} is the video's", {"time": n}) for n in clocks)
        raise question(layout, file, "has several clocks that disagree", answers)


def _check_duration(layout: Layout, file: AnnotationFile) -> None:
    """Asks about a duration that stands in for the end, if it may mean something else."""
    name, starts, lengths = layout.column("duration"), *map(layout.read, ("start", "duration"))
    if not np.nansum(lengths.values):  # Only points have no length, in any unit.
        return
    if not layout.is_chosen("duration"):
        groups = [rows for rows in rows_of_videos(layout).values() if len(rows) > 1]
        fits_videos = not (lengths.values <= starts.values).any()
        fits_videos &= all(np.ptp(lengths.values[rows]) == 0 for rows in groups)
        ends = [
            other
            for other in layout.free()
            if (fits_videos or set(columns.words(other)) & set(columns.ENDS))
            and layout.holds_numbers(other)
            and not (layout.table.numbers(other, optional=True) < starts.values).any()
        ]
        if ends or (fits_videos and groups):
            answers = [Answer(f"{layout.title(end)} is the end", {"end": end}) for end in ends[:4]]
            answers.append(Answer("it is the length of each segment", {"duration": name}))
            of_points = {"time": layout.reference(layout.column("start")), "video_duration": name}
            answers.append(Answer("it is the video's, and each row is a point", of_points))
            problem = f"has no column for the end, and {layout.title(name)} may be the video's"
            raise question(layout, file, problem, answers)
    is_in_seconds = layout.unit_words("start") in ("", "s", "sec", "secs", "seconds")
    if lengths.unit is None and not is_in_seconds:
        answers = in_each_unit({"duration": layout.reference(name)}, file)
        raise question(layout, file, f"names no unit for {layout.title(name)}", answers)


def _without_other_views(layout: Layout) -> Layout:
    """Keeps one row of a selection, which Raven lists once for each view and channel."""
    names = "selection", *map(layout.column, ("video", "start", "end"))
    keys = zip(*map(layout.table.cells, names), strict=True)
    rows = sorted({key: row for row, key in enumerate(keys)}.values())
    return dataclasses.replace(layout, table=layout.table.at(rows))


def _with_video(layout: Layout, file: AnnotationFile) -> Layout:
    """Finds the video's column. An `id` or a `name` is one only if its cells show it."""
    name, table = layout.column("video"), layout.table
    if layout.is_chosen("video") or (name and name not in columns.VAGUE_VIDEO_COLUMNS):
        return layout
    for column, cells in table.columns.items():
        if cells and all(MEDIA_ENDING.search(cell.strip()) for cell in cells):
            return layout.with_roles(video=column)
    if "observation" in table and "event_type" in table:  # The Observer has these.
        return layout.with_roles(video="observation")
    # In a folder with a file for each recording, an id numbers the rows, and a name labels them.
    if not name or file.is_in_folder or _is_one_recording(layout, name):
        return layout.with_roles(video="")
    first = "".join(table.cells(name)[:1])
    is_known = first in ("", file.recording_id) or file.context.timing_of(first).given()
    if is_known or layout.column("subset") or layout.column("video_duration"):
        return layout
    title, answers = layout.title(name), [Answer("it names the video", {"video": name})]
    if not (layout.is_chosen("label") or columns.label_columns(layout.free())[0]):
        answers.append(Answer("it is the label", {"label": name}))
    answers.append(Answer(f"all rows are of {file.recording_id}", {"video": ""}))
    raise question(layout, file, f"has a column {title}, which may mean several things", answers)


def _is_one_recording(layout: Layout, name: str) -> bool:
    """Tells whether time runs on from row to row, while a column counts them or comes back."""
    if layout.table.columns.keys() >= _SONG_COLUMNS:
        return True
    if (np.diff(layout.read("start").values) < 0).any():
        return False
    runs = [cell for cell, _ in itertools.groupby(layout.table.cells(name))]
    is_counter = layout.holds_numbers(name) and counts_rows(layout.table.numbers(name, True))
    return is_counter or len(set(runs)) < len(runs)


def _with_label(layout: Layout, file: AnnotationFile, attributes: list[str]) -> Layout:
    """Finds the label's column, preferring names to numbers.

    A column that only sounds like a label counts if no other column holds text.
    """
    if layout.is_chosen("label"):
        return layout
    usual, others = columns.label_columns(free := layout.free())
    if usual := usual + ["name"] * ("name" in free and not layout.column("video")):
        return layout.with_roles(label=min(usual, key=layout.holds_numbers))
    texts = [name for name in free if not layout.holds_numbers(name)]
    if len(keys := [name for name in attributes if name in free]) == 1 and not others:
        return layout.with_roles(label=keys[0])
    if len(others) == 1 and texts == others:
        return layout.with_roles(label=others[0])
    if not (others or keys):
        return layout
    # Beside verb_class, which holds numbers, verb holds their names.
    likely = [name for name in texts if any(o.startswith(f"{name}_") for o in others)]
    likely = list(dict.fromkeys([*likely, *others, *keys, *texts]))
    answers = [Answer(f"it is {layout.title(name)}", {"label": name}) for name in likely[:5]]
    answers.append(Answer("there is none", {"label": ""}))
    raise question(layout, file, "has columns that could be the label", answers)


def with_subjects(labels: list[str], subjects: list[str]) -> list[str]:
    def joined(label: str, subject: str) -> str:
        if not (marker := MARKER.fullmatch(label)):
            return f"{subject} {label}".strip()
        return label.replace(":", f":{subject} ", 1) if marker["label"] and subject else label

    return [joined(*pair) for pair in zip(labels, subjects, strict=True)]


def note_subjects(file: AnnotationFile, title: str) -> None:
    file.note(
        "Several subjects are in one recording, and their events share each class. "
        f"{flag({'subject': title})} makes a class for each subject and behaviour."
    )
