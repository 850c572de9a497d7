"""Asks what a table leaves open, with its columns numbered and the `columns=` for each answer."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from bsn_jax.data import times
from bsn_jax.data.annotations import columns, states
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.layout import Layout
from bsn_jax.data.ids import MEDIA_ENDING
from bsn_jax.data.tables import is_blank
from bsn_jax.errors import InputError

Choice = Mapping[str, str | int]
Reading = dict[str, list[str]]
"""This maps roles of time to the columns that could have them."""
_MAX_ANSWERS = 6
_MAX_COMPARED = 12
"""Among more columns of numbers, a start and an end are not looked for by their values."""
_FROM_THE_START = "Write them as times since the start of each recording."


class Answer(NamedTuple):
    condition: str
    choice: Choice


def question(
    layout: Layout, file: AnnotationFile, problem: str, answers: Iterable[Answer], more: str = ""
) -> InputError:
    """Makes the error that asks. Each answer includes what the user has already chosen."""
    lines = [
        f"{layout.table.origin} {problem}.",
        f"{'It' if layout.has_header else 'Its first row'} has {columns.numbered(layout.titles)}.",
        *(
            f"If {condition}, give {flag(choice, file.context.columns)}."
            for condition, choice in itertools.islice(answers, _MAX_ANSWERS)
        ),
    ]
    return InputError("\n  ".join(lines + more.splitlines()))


def flag(choice: Choice, earlier: Choice | None = None) -> str:
    roles = set(map(columns.without_unit, choice))
    kept = {r: name for r, name in (earlier or {}).items() if columns.without_unit(r) not in roles}
    return f"`columns={kept | dict(choice)!r}`"


def in_each_unit(choice: Choice, file: AnnotationFile, condition: str = "") -> list[Answer]:
    """Repeats a choice for seconds, frames and milliseconds. With `fps=`, frames come first."""
    units = [("seconds", "are seconds"), ("frame", "count frames"), ("ms", "are milliseconds")]
    if file.context.fps:
        units.insert(0, units.pop(1))
    return [
        Answer(
            f"{condition}{', and ' * bool(condition)}the numbers {meaning}",
            {f"{r}_{unit}" if r in columns.TIME_ROLES else r: name for r, name in choice.items()},
        )
        for unit, meaning in units
    ]


def are_whole(layout: Layout, *names: str) -> bool:
    """Tells whether columns hold only whole numbers without a unit, which may be of any unit."""
    read = map(layout.read_column, names)
    return all(part.unit is None and not np.nansum(part.values % 1) for part in read)


def times_of_day(layout: Layout, file: AnnotationFile, cell: str, is_sure: bool) -> InputError:
    if is_sure:
        return InputError(
            f"{layout.table.origin} has times of day, such as {cell}. {_FROM_THE_START}"
        )
    role = "time" if layout.column("mark") or layout.has_one_time else "start"
    choice = {f"{role}_seconds": layout.reference(layout.column("start"))}
    problem = f"seems to have times of day, such as {cell}. {_FROM_THE_START[:-1]}"
    return question(layout, file, problem, [Answer("they already are", choice)])


def which_times(layout: Layout, file: AnnotationFile, problem: str) -> InputError:
    """Asks for the start and the end, or the time, and suggests the columns that could be them."""
    cells, free = layout.table.columns, layout.free()
    candidates = [n for n in cells if n in free or n in map(layout.column, columns.TIME_ROLES)]
    numbers = [name for name in candidates if layout.holds_numbers(name)]
    texts = [name for name in candidates if name not in numbers]
    dated = [cell for name in texts for cell in cells[name][:1] if times.is_time_of_day(cell)]
    if dated and len(numbers) < 2:
        return times_of_day(layout, file, dated[0], is_sure=True)
    mark = next((name for name in texts if states.are_marks(cells[name], len(cells))), None)
    likely, more = _text_roles(layout, [name for name in texts if name != mark], mark)
    answers = []
    readings = [{"time": [name]} for name in numbers if mark or len(numbers) == 1]
    for reading in readings or _pairs_by_name(layout, numbers) or _pairs_by_value(layout, numbers):
        names = [name for joined in reading.values() for name in joined if name in numbers]
        condition = " and ".join(f"{layout.title(n[0])} is the {r}" for r, n in reading.items())
        if len(names) > 2:
            condition = f"a row has up to {len(reading['start'])} segments"
        choice = {role: layout.reference(*joined) for role, joined in reading.items()} | dict(
            likely
        )
        if not layout.column("start") and are_whole(layout, *names):
            answers += in_each_unit(choice, file, condition)
        else:
            answers.append(Answer(condition, choice))
    if not answers:
        example = flag({"start": "NUMBER", "end": "NUMBER", **likely})
        more = (
            f"Name the columns, as in {example}. For frames, use start_frame and end_frame; for "
            f"milliseconds, start_ms and end_ms.\nThe roles are {', '.join(columns.ROLES)}."
        )
    if not readings:
        time = layout.column("start") or layout.column("time")
        choice = {"time": layout.reference(time) if time else "NUMBER"}
        more = f"{more}\nIf each row is a point, give {flag(choice)}.".lstrip()
    return question(layout, file, problem, answers, more)


def points_or_frames(layout: Layout, file: AnnotationFile) -> InputError:
    """Asks what the rows are, of a table whose one column of times rises about evenly."""
    label, time = layout.column("label"), layout.reference(layout.column("start"))
    answers = [Answer("each row is a point", {"time": time})]
    if not layout.has_header:
        more = "If each row labels a frame, add a header, such as time,label."
        return question(layout, file, "has times in even steps", answers, more)
    if label:
        answers.append(Answer("each row labels a frame", {"frame_label": label}))
        return question(layout, file, "has times in even steps", answers)
    texts = [name for name in layout.free() if not layout.holds_numbers(name)]
    answers[:0] = [Answer(f"it is {layout.title(text)}", {"label": text}) for text in texts[:5]]
    return question(layout, file, "has a row for each frame, but no column of labels", answers)


def _pairs_by_name(layout: Layout, numbers: list[str]) -> list[Reading]:
    pairs = {start: end for start in numbers if (end := columns.end_beside(start, numbers))}
    readings = [{"start": [start], "end": [end]} for start, end in pairs.items()]
    if len(starts := [name for name in numbered_starts(layout) if name in pairs]) > 1:
        readings.insert(0, {"start": starts, "end": [pairs[start] for start in starts]})
        stems = {name: name.rstrip("0123456789_") for name in layout.free()}
        labels = [name for name, stem in stems.items() if columns.label_columns([stem])[0]]
        readings[0] |= {"label": labels} if len(labels) == len(starts) else {}
    return readings


def numbered_starts(layout: Layout) -> list[str]:
    """Returns the largest set of starts, each with an end, whose names differ only in a number."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name in layout.table.columns:
        if columns.end_beside(name, layout.names):
            stem = tuple(word for word in columns.words(name) if not word.isdecimal())
            alike.setdefault(stem, []).append(name)
    return max(alike.values(), key=len, default=[])


def _pairs_by_value(layout: Layout, numbers: list[str]) -> list[Reading]:
    """Pairs the columns that remain without row numbers, copies, and the lengths of segments."""
    if len(numbers) > _MAX_COMPARED:
        return []
    kept: dict[str, np.ndarray] = {}
    for name in numbers:
        values = layout.read_column(name).values
        derived = [*kept.values(), *(b - a for a, b in itertools.combinations(kept.values(), 2))]
        is_spare = any(np.allclose(values, d, 0, 2e-3, equal_nan=True) for d in derived)
        if len(numbers) == 2 or not (is_spare or counts_rows(values)):
            kept[name] = np.where(values < 0, np.nan, values)
    if len(kept) > 2:
        kept.pop(layout.column("duration"), None)
    names = sorted(kept, key=lambda name: name != layout.column("start"))
    starts, ends = names[::2], names[1::2]
    if not names or len(starts) > len(ends):
        return []
    in_order = all(not (kept[b] < kept[a]).any() for a, b in zip(starts, ends, strict=True))
    if not in_order:
        is_reversed = len(names) == 2 and not (kept[ends[0]] > kept[starts[0]]).any()
        reverse = [{"start": ends, "end": starts}] * (is_reversed and not layout.column("duration"))
        return [{"start": starts, "duration": ends}, *reverse] * (len(names) == 2)
    first = [{"start": starts[:1], "end": ends[:1]}] * (len(names) > 2)
    return [{"start": starts, "end": ends}, *first]


def further_pairs(layout: Layout) -> str:
    """Says how to read the starts and ends that follow the chosen ones, if there are any."""
    start, end = layout.column("start"), layout.column("end")
    numbers = [name for name in layout.free() if layout.holds_numbers(name)]
    if layout.has_header or not end or not numbers or "+" in start:
        return ""
    for reading in _pairs_by_value(layout, [start, end, *numbers])[:1]:
        if len(reading["start"]) > 1:
            roles = {role: columns.without_unit(role) for role in layout.chosen}
            choice = {r: layout.reference(*reading[k]) for r, k in roles.items() if k in reading}
            return f" If they hold further segments, {flag(choice, layout.chosen)} reads them."
    return ""


def counts_rows(values: np.ndarray) -> bool:
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _text_roles(layout: Layout, texts: list[str], mark: str | None) -> tuple[Choice, str]:
    """Returns the likely roles of the text in a table without a header, and how to change them."""
    if layout.has_header:
        return {}, ""
    texts = [name for name in texts if name not in layout.roles.values()]
    cells = {name: layout.table.cells(name) for name in texts}
    videos = [name for name in texts if all(map(MEDIA_ENDING.search, cells[name]))][:1]
    rest = [name for name in texts if name not in videos and not all(map(is_blank, cells[name]))]
    last = [name for name in layout.free() if name != mark][-1:]
    labels = rest[-1:] if rest[-1:] == last or (videos and len(rest) == 1) else []
    likely = {}
    lines: list[str] = []
    for role, found in (("video", videos), ("label", labels)):
        if layout.is_chosen(role):
            continue
        if found:
            likely[role] = layout.reference(*found)
            lines.insert(0, f"That takes {found[0]} for the {role}.")
        lines += [
            f"If {name} names the {role}, add {flag({role: layout.reference(name)})}."
            for name in rest[:3]
            if name not in found and not (role == "video" and videos)
        ]
    return likely, "\n".join(lines)
