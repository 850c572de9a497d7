"""BORIS: its project file, and its aggregated and tabular exports, from version 7 on.

An observation's clock runs on through all the files of its first player, and may have an offset.
"""

import collections
import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bsn_jax.data.annotations import columns
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.headers import rows_under
from bsn_jax.data.annotations.videos import Video, parse_label, video_of
from bsn_jax.data.ids import parts_of
from bsn_jax.data.sheets import Sheet
from bsn_jax.data.tables import Table, column_name, is_blank, parse_number
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of

_MEDIA_COLUMNS = ("media_file_name", "media_file_path", "media_file")


class Event(NamedTuple):
    start: float
    end: float
    behavior: str
    details: str
    """This holds the subject and the modifiers, in which a start and its stop must also agree."""


@dataclasses.dataclass
class Observation:
    name: str
    events: list[Event]
    media: dict[str, Timing]
    """The files are in the order they play. A live observation has none."""
    offset: float = 0.0
    total: float | None = None
    """This is the length of all the files in seconds, if the export doesn't list them."""


def recognises(file: AnnotationFile) -> bool:
    if isinstance(file.json, dict):
        return "behaviors_conf" in file.json
    return file.json is None and any(file.headers_with(_is_export))


def read(file: AnnotationFile) -> list[Video]:
    if file.json is None:
        headers = file.headers_with(_is_export)
        observations = [
            observation for header in headers for observation in _from_export(*header, file)
        ]
    else:
        try:
            observations = list(_from_project(file.json, file))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{file.path} is not a whole BORIS project: {error!r}.") from None
    by_media = collections.defaultdict(list)
    for observation in observations:
        for media, timing, events in _by_media(observation, file):
            by_media[media].append((observation.name, timing, events))
    return [_video(media, parts, file) for media, parts in by_media.items()]


def _is_export(names: set[str]) -> bool:
    is_aggregated = {"observation_id", "start_s", "stop_s"} <= names
    is_tabular = "time" in names and bool(names & {"status", "behavior_type"})
    return "behavior" in names and (is_aggregated or is_tabular)


def _from_project(project: dict[str, Any], file: AnnotationFile) -> Iterator[Observation]:
    behaviors = project["behaviors_conf"].values()
    states = {behavior["code"] for behavior in behaviors if "state" in behavior["type"].lower()}
    if empty := [name for name, entry in project["observations"].items() if not entry["events"]]:
        file.note(f"Left out the observations that have no events yet: {some_of(empty)}.")
    for name, entry in project["observations"].items():
        if entry["type"] == "IMAGES":
            raise InputError(f"{file.path}: {name!r} is of pictures, whose events have no times.")
        info, paths = entry.get("media_info", {}), (entry.get("file") or {}).get("1", [])
        media = {
            path: _timing(*(info.get(key, {}).get(path) for key in ("length", "fps")))
            for path in paths
        }
        marks = [
            (float(time), "TOGGLE" if code in states else "POINT", code, f"{subject} {modifiers}")
            for time, subject, code, modifiers, *_ in entry["events"]
        ]
        if marks:
            events = _paired(marks, f"{file.path}, observation {name!r}")
            yield Observation(name, events, media, float(entry.get("time offset") or 0))


def _from_export(
    sheet: Sheet, line: int, names: list[str], file: AnnotationFile
) -> Iterator[Observation]:
    table = rows_under(sheet, names, line, file)
    columns.use_choice(sheet.origin, names, sheet.rows[line], file.context)
    chosen = columns.chosen_roles(names, file.context)
    # Version 7's tabular export describes its observation in the lines above the header.
    above = [(column_name(r[0]), r[1]) for n, r in sheet.rows.items() if n < line and len(r) > 1]
    facts, labels = dict(above), table.text(chosen.get("label") or "behavior")
    keys = [n for n in table.columns if n in ("subject", "behavior") or n.startswith("modifier")]
    details = [" ".join(cells) for cells in zip(*map(table.cells, keys), strict=True)]
    is_tabular = "start_s" not in table
    starts, ends = (table.numbers("time" if is_tabular else n) for n in ("start_s", "stop_s"))
    table.require(starts <= ends, lambda _: "the stop is before the start")
    kinds = table.cells("status" if "status" in table else "behavior_type")
    name_column = chosen.get("video") or "observation_id"
    whole = {facts.get("observation_id") or file.recording_id: list(range(len(labels)))}
    for name, rows in (table.rows_by(name_column) if name_column in table else whole).items():
        if not rows:
            continue
        if is_tabular:
            marks = [(starts[row], kinds[row].upper(), labels[row], details[row]) for row in rows]
            events = _paired(marks, f"{sheet.origin}, observation {name!r}")
        else:
            events = [Event(starts[row], ends[row], labels[row], details[row]) for row in rows]
        first = {key: cells[rows[0]].strip() for key, cells in table.columns.items()}
        listed = [path for key, path in above if key == "player_1"]
        media = _listed_media(first, listed or _named_media(table, sorted(rows, key=starts.item)))
        offset = _number(first.get("time_offset_s", facts.get("time_offset_s"))) or 0.0
        total = _number(first.get("total_length"))
        if chosen.get("video"):
            media, total = {}, None
        yield Observation(name, events, media, offset, total)


def _named_media(table: Table, rows: list[int]) -> list[str]:
    cells = table.cells(next((name for name in _MEDIA_COLUMNS if name in table), None))
    paths = dict.fromkeys(cells[row] for row in rows)
    return [path for path in paths if not is_blank(path) and path not in ("LIVE", "Not found")]


def _listed_media(row: dict[str, str], named: list[str]) -> dict[str, Timing]:
    """Returns the first player's files with their timing.

    From version 8 on, each row lists the files of all players, with their lengths and rates.
    """

    def of_first_player(*keys: str) -> list[str]:
        return next((row[key] for key in keys if key in row), "").split("|")[0].split(";")

    source = re.sub(r"^player #1: ?", "", ";".join(of_first_player("source")), flags=re.IGNORECASE)
    paths = named if is_blank(source) else source.split(";")
    lengths, rates = of_first_player("media_duration_s"), of_first_player("fps_frame_s", "fps")
    facts = itertools.zip_longest(paths, lengths * (len(lengths) == len(paths)), rates)
    return {path: _timing(length, rate) for path, length, rate in facts if path}


def _number(value: object) -> float | None:
    number = parse_number(unicodedata.normalize("NFKC", str(value)).replace(",", "."))
    return number if math.isfinite(number) else None


def _timing(length: object, fps: object) -> Timing:
    return Timing(*(max(_number(value) or 0, 0) or None for value in (length, fps)))


def _paired(marks: Iterable[tuple[float, str, str, str]], origin: str) -> list[Event]:
    """Pairs marks of (time, kind, behavior, details) into events.

    A project doesn't say which marks are starts, so there they alternate.
    """
    events = []
    begun: dict[tuple[str, str], float] = {}
    for time, kind, behavior, details in sorted(marks, key=lambda mark: mark[0]):
        is_open = (
            key := (parse_label(behavior).casefold(), parse_label(details).casefold())
        ) in begun
        if kind == "POINT":
            events.append(Event(time, time, behavior, details.strip()))
        elif kind not in ("TOGGLE", "STOP" if is_open else "START"):
            raise InputError(f"{origin}: the {kind} of {behavior!r} at {time:g} s has no partner.")
        elif is_open:
            events.append(Event(begun.pop(key), time, behavior, details.strip()))
        else:
            begun[key] = time
    for (behavior, _), time in begun.items():
        raise InputError(
            f"{origin}: {behavior!r} starts at {time:g} s, and never stops. In BORIS, choose "
            "Fix unpaired events."
        )
    return sorted(events)


def _by_media(
    observation: Observation, file: AnnotationFile
) -> Iterator[tuple[str, Timing, list[Event]]]:
    """Yields each file's events, timed from that file's start.

    An event that runs on into the next file is in both.
    """
    media = observation.media or {observation.name: Timing()}
    lengths = _lengths(observation, file) if observation.media else [None]
    edges = observation.offset + np.cumsum([0, *(length or np.inf for length in lengths)])
    for index, (path, timing) in enumerate(media.items()):
        low = edges[index] if index else -np.inf
        high = edges[index + 1] if index < len(media) - 1 else np.inf
        events = [
            event._replace(
                start=round(max(event.start, low) - edges[index], 6),
                end=round(min(event.end, high) - edges[index], 6),
            )
            for event in observation.events
            if event.start < high and (event.end > low or event.start == low)
        ]
        yield path, Timing(lengths[index], timing.fps), events


def _lengths(observation: Observation, file: AnnotationFile) -> list[float | None]:
    lengths = [
        timing.duration or file.context.timing_of(path).duration
        for path, timing in observation.media.items()
    ]
    rest = observation.total and observation.total - sum(filter(None, lengths))
    if lengths.count(None) == 1 and rest and rest > 0:
        lengths, rest = [length or rest for length in lengths], 0
    origin = f"{file.path}: the observation {observation.name!r}"
    if None in lengths[:-1]:
        raise InputError(
            f"{origin} runs on through {some_of(observation.media)}, but the export lacks their "
            "lengths. Give `videos=` too, or give the .boris project in its place."
        )
    if rest and abs(rest) > 1 and None not in lengths:
        raise InputError(
            f"{origin} lasts {observation.total:g} s, and {some_of(observation.media)} "
            f"{sum(filter(None, lengths)):g} s, so it may have more files. Give the project."
        )
    return lengths


def _video(media: str, parts: list[tuple[str, Timing, list[Event]]], file: AnnotationFile) -> Video:
    """Merges the observations of one recording, and refuses two that describe the same events."""
    rows = [(event, name) for name, _, events in parts for event in events]
    ordered = sorted(rows, key=lambda row: (row[0][2:], row[0].start))
    for (one, first), (other, second) in itertools.pairwise(ordered):
        if first != second and one[2:] == other[2:] and other.start < one.end:
            raise InputError(
                f"{file.path}: the observations {first!r} and {second!r} both describe "
                f"{one.behavior!r} in {media} at {other.start:g} s. Export only one of them."
            )
    video = video_of(parts_of(media)[-1], [event[:3] for event, _ in rows], None, parts[0][1])
    return dataclasses.replace(video.with_details(event.details for event, _ in rows), media=media)
