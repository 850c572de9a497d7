"""Praat's TextGrid: tiers of intervals or of points on one recording, in seconds.

The long and the short form hold the same values. As in Praat, only strings and free-standing
numbers count, and the words between them are comments.
"""

import re
from collections.abc import Iterable, Iterator

from bsn_jax.data.annotations import tiers
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.partial import MARKER, UNLABELLED
from bsn_jax.data.annotations.tiers import Row
from bsn_jax.data.annotations.videos import NO_LABEL, Video
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError

_START = re.compile(r'\s*File type = "ooTextFile( short)?"\s+(Object class = )?"TextGrid"')
_VALUE = re.compile(r'![^\n]*|("(?:[^"]++|"")*+"|(?<![^\s=])[-+.\d]\S*)')
_INTERVALS, _POINTS = "IntervalTier", "TextTier"


def recognises(file: AnnotationFile) -> bool:
    return file.suffix == ".textgrid" or bool(_START.match(file.text))


def read(file: AnnotationFile) -> list[Video]:
    if not (header := _START.match(file.text)):
        raise InputError(
            f"{file.path} is not a TextGrid in text form. In Praat, choose Save as text file."
        )
    values = filter(None, _VALUE.findall(file.text, header.end()))
    found: dict[str, list[Row]] = {}
    try:
        start, end = float(next(values)), float(next(values))
        for _ in range(int(next(values, 0))):
            name, rows = _read_tier(values)
            found.setdefault(name, []).extend(rows)
        if extra := next(values, None):
            raise ValueError(f"{extra} comes after the last tier that it counts")
    except (StopIteration, ValueError) as error:
        problem = str(error) or "it ends early"
        raise InputError(f"{file.path} is not a whole TextGrid: {problem}.") from None
    # A program that doesn't know the recording's length ends the grid with its last label.
    last = max((_labelled_until(row) for rows in found.values() for row in rows), default=end)
    timing = Timing(end if start == 0 <= last < end else None)
    chosen = tiers.choose(file, {name: len(rows) for name, rows in found.items()})
    return [tiers.joined(file, {name: found[name] for name in chosen}, timing)]


def _labelled_until(row: Row) -> float:
    """Returns a row's end, or 0 for an unlabelled stretch, which often ends with the recording."""
    marker = MARKER.fullmatch(row[2])
    return 0.0 if marker and marker["negated"] and row[0] < row[1] else row[1]


def _read_tier(values: Iterator[str]) -> tuple[str, list[Row]]:
    """Returns the next tier's name and events. An interval without text is a gap between them."""
    kind, name = _unquoted(next(values)), _unquoted(next(values))
    if kind not in (_INTERVALS, _POINTS):
        raise ValueError(f"it has a tier of the class {kind!r}")
    _, _, count = next(values), next(values), int(next(values))
    rows = []
    for _ in range(count):
        start = float(next(values))
        end = float(next(values)) if kind == _INTERVALS else start
        if (text := _unquoted(next(values))).strip() or kind == _POINTS:
            rows.append((start, end, "" if text == NO_LABEL else tiers.label_or_tier(text, name)))
    return name, rows


def _unquoted(value: str) -> str:
    if not value.startswith('"'):
        raise ValueError(f"it has {value} in place of a text")
    return value[1:-1].replace('""', '"')


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    [video] = videos
    rows = sorted((start, end, label or NO_LABEL) for start, end, label in video.rows())
    start = min([0, *(row[0] for row in rows)])
    end = max([video.timing.duration or 0, *(row[1] for row in rows)]) or 1
    has_markers = any(MARKER.fullmatch(label) for *_, label in rows)
    if has_markers and not video.timing.duration and max(map(_labelled_until, rows)) < end:
        rows.append((end, end, UNLABELLED))  # Or the grid's end would pass for a duration.
    intervals, points = [r for r in rows if r[0] < r[1]], [r for r in rows if r[0] == r[1]]
    bodies = [
        (_INTERVALS, _interval_lines([intervals[n] for n in numbers], start, end))
        for numbers in tiers.without_overlaps(intervals)
    ] + [
        (_POINTS, _point_lines([points[n] for n in numbers]))
        for numbers in tiers.without_overlaps(points)
        if numbers
    ]
    span = [f"xmin = {start}", f"xmax = {end}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span]
    lines += ["tiers? <exists>", f"size = {len(bodies)}", "item []:"]
    for index, (kind, body) in enumerate(bodies):
        tier = [f'class = "{kind}"', f'name = "{tiers.plain_name(index)}"', *span, *body]
        lines += _indented([f"item [{index + 1}]:", *_indented(tier)])
    with writing_text(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def _interval_lines(rows: list[Row], start: float, end: float) -> list[str]:
    """Lists the intervals with the gaps between them, since a tier has to cover the whole grid."""
    tiles: list[Row] = []
    for row in rows:
        tiles += [(start, row[0], ""), row]
        start = row[1]
    tiles = [tile for tile in [*tiles, (start, end, "")] if tile[0] < tile[1]]
    items = [[f"xmin = {a}", f"xmax = {b}", f"text = {_quoted(text)}"] for a, b, text in tiles]
    return _numbered("intervals", items)


def _point_lines(rows: list[Row]) -> list[str]:
    return _numbered("points", [[f"number = {t}", f"mark = {_quoted(k)}"] for t, _, k in rows])


def _numbered(name: str, items: list[list[str]]) -> list[str]:
    lines = [f"{name}: size = {len(items)}"]
    for number, item in enumerate(items, start=1):
        lines += [f"{name} [{number}]:", *_indented(item)]
    return lines


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
