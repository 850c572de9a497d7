"""BORIS: its project file, and its aggregated and tabular exports, from version 7 on.

An observation's clock runs on through all the files of its first player, and may have an offset.
It may also count from the time at which each file was made.
"""

import collections
import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations import columns, roles
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.headers import rows_under
from bsn_jax.data.annotations.partial import Span, labelled_only_in
from bsn_jax.data.annotations.states import Mark, paired
from bsn_jax.data.annotations.videos import Video, video_of
from bsn_jax.data.ids import parts_of, region_id
from bsn_jax.data.sheets import Sheet
from bsn_jax.data.tables import Table, column_name, is_blank, parse_number
from bsn_jax.data.times import EPOCH, read_times
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of

_NO_SUBJECT = "No focal subject"
_MEDIA_COLUMNS = ("media_file_name", "media_file_path", "media_file")


class Event(NamedTuple):
    start: float
    end: float
    behavior: str
    details: str
    """This holds the subject and the modifiers, in which a start and its stop must also agree."""
    subject: str


@dataclasses.dataclass
class Observation:
    name: str
    events: list[Event]
    media: dict[str, Timing]
    """The files are in the order they play. A live observation has none."""
    offset: float = 0.0
    total: float | None = None
    """This is the length of all the files in seconds, if the export doesn't list them."""
    created: list[float] | None = None
    """These are the Unix times at which the files were made, if the clock counts from them."""
    interval: Span | None = None
    """Only these seconds of the player were observed. BORIS stores them without the offset."""


class Part(NamedTuple):
    """Holds what one observation says about one file, timed from that file's start."""

    observation: str
    timing: Timing
    events: list[Event]
    interval: Span | None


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
    by_recording = collections.defaultdict(list)
    for observation in observations:
        for media, whole in _by_media(observation, file):
            for region, part in _by_region(whole, observation, file).items():
                by_recording[media, region].append(part)
    return [_video(*recording, parts, file) for recording, parts in by_recording.items()]


def _by_region(part: Part, observation: Observation, file: AnnotationFile) -> dict[str, Part]:
    """Gives each subject its part, if the subjects stand for regions."""
    if not (column := file.context.columns.get("region")):
        return {"": part}
    if column_name(column) != "subject":
        raise InputError(
            f"In {file.path}, only the subjects can be regions: `columns={{'region': 'subject'}}`."
        )
    subjects = dict.fromkeys(event.subject for event in observation.events)
    return {
        subject.removeprefix(_NO_SUBJECT): part._replace(
            events=[event for event in part.events if event.subject == subject]
        )
        for subject in subjects
    }


def _is_export(names: set[str]) -> bool:
    is_aggregated = {"observation_id", "start_s", "stop_s"} <= names
    is_tabular = "time" in names and bool(names & {"status", "behavior_type"})
    return "behavior" in names and (is_aggregated or is_tabular)


def _from_project(project: dict[str, Any], file: AnnotationFile) -> Iterator[Observation]:
    behaviors = project["behaviors_conf"].values()
    states = {behavior["code"] for behavior in behaviors if "state" in behavior["type"].lower()}
    observations = project["observations"]
    pictures = [name for name, entry in observations.items() if entry["type"] == "IMAGES"]
    _leave_out_pictures(pictures, len(observations), file)
    timed = {name: entry for name, entry in observations.items() if name not in pictures}
    if empty := [name for name, entry in timed.items() if not entry["events"]]:
        file.note(f"Left out the observations that have no events yet: {some_of(empty)}.")
    file.context.used_roles |= file.context.columns.keys() & {"subject", "region"}
    for name, entry in timed.items():
        info, paths = entry.get("media_info", {}), (entry.get("file") or {}).get("1", [])
        media = {
            path: _timing(*(info.get(key, {}).get(path) for key in ("length", "fps")))
            for path in paths
        }
        marks = [
            Mark(float(time), "TOGGLE" if code in states else "POINT", code, f"{subject} {more}")
            for time, subject, code, more, *_ in entry["events"]
        ]
        if not marks:
            continue
        subjects = [event[1] for event in entry["events"]]
        events = _events(marks, subjects, f"{file.path}, observation {name!r}")
        observation = Observation(name, events, media, float(entry.get("time offset") or 0))
        if entry.get("media_creation_date_as_offset") and paths:
            observation.created = [float(info["media_creation_time"][path]) for path in paths]
        start, end = (float(time or 0) for time in entry.get("observation time interval") or (0, 0))
        if start or end:  # An end of 0 is the end of the media.
            if 0 < end <= start:
                raise InputError(
                    f"{file.path}: the time interval of {name!r} ends before it starts."
                )
            observation.interval = start, end or math.inf
        yield observation


def _from_export(
    sheet: Sheet, line: int, names: list[str], file: AnnotationFile
) -> Iterator[Observation]:
    table = _without_pictures(rows_under(sheet, names, line, file), file)
    columns.use_choice(sheet.origin, names, sheet.rows[line], file.context)
    chosen = columns.chosen_roles(names, file.context)
    # Version 7's tabular export describes its observation in the lines above the header.
    above = [(column_name(r[0]), r[1]) for n, r in sheet.rows.items() if n < line and len(r) > 1]
    facts, labels = dict(above), table.text(chosen.get("label") or "behavior")
    keys = [n for n in table.columns if n in ("subject", "behavior") or n.startswith("modifier")]
    details = [" ".join(cells) for cells in zip(*map(table.cells, keys), strict=True)]
    is_tabular = "start_s" not in table
    subjects = table.cells(chosen.get("subject") or "subject")
    time_columns = ("time", "time") if is_tabular else ("start_s", "stop_s")
    starts, ends = (read_times(table, n, n, optional=n == "stop_s").values for n in time_columns)
    kinds = table.cells("status" if "status" in table else "behavior_type")
    ends = np.where([kind.upper() == "POINT" for kind in kinds], starts, ends)
    table.require(np.isfinite(ends), lambda _: "the state has no stop")
    table.require(starts <= ends, lambda _: "the stop is before the start")
    name_column = chosen.get("video") or "observation_id"
    whole = {facts.get("observation_id") or file.recording_id: list(range(len(labels)))}
    for name, rows in (table.rows_by(name_column) if name_column in table else whole).items():
        if not rows:
            continue
        if is_tabular:
            marks = [Mark(starts[r], kinds[r].upper(), labels[r], details[r]) for r in rows]
            origin = f"{sheet.origin}, observation {name!r}"
            events = _events(marks, [subjects[row] for row in rows], origin)
        else:
            events = [Event(starts[r], ends[r], labels[r], details[r], subjects[r]) for r in rows]
        first = {key: cells[rows[0]].strip() for key, cells in table.columns.items()}
        listed = [path for key, path in above if key == "player_1"]
        media = _listed_media(first, listed or _named_media(table, sorted(rows, key=starts.item)))
        offset = _number(first.get("time_offset_s", facts.get("time_offset_s"))) or 0.0
        total = _number(first.get("total_length"))
        if chosen.get("video"):
            media, total = {}, None
        yield Observation(name, events, media, offset, total)


def _without_pictures(table: Table, file: AnnotationFile) -> Table:
    ids, kinds = table.cells("observation_id"), table.cells("observation_type")
    pictures = {n for n, k in zip(ids, kinds, strict=True) if re.search("(?i)image|picture", k)}
    _leave_out_pictures(sorted(pictures), len(set(ids)), file)
    return table.at([row for row, name in enumerate(ids) if name not in pictures])


def _leave_out_pictures(names: list[str], observations: int, file: AnnotationFile) -> None:
    if names and len(names) == observations:
        raise InputError(f"{file.path} observes only pictures, whose events have no times.")
    if names:
        file.note(f"Left out the observations of pictures, which have no times: {some_of(names)}.")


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


def _events(marks: list[Mark], subjects: list[str], origin: str) -> list[Event]:
    pairs = paired(marks, origin, "In BORIS, choose Fix unpaired events.")
    return [
        Event(marks[a].time, marks[b].time, marks[a].label, marks[a].details.strip(), subjects[a])
        for a, b in pairs
    ]


def _by_media(observation: Observation, file: AnnotationFile) -> Iterator[tuple[str, Part]]:
    """Yields each file's part of the observation.

    An event that runs on into the next file is in both.
    """
    media = observation.media or {observation.name: Timing()}
    lengths: list[float | None] = _lengths(observation, file) if observation.media else [None]
    firsts, interval = _first_times(observation, lengths, file), observation.interval
    for (path, timing), first, length in zip(media.items(), firsts, lengths, strict=True):
        low = first if first > firsts.min() else -np.inf
        high = first + (length or np.inf) if first < firsts.max() else np.inf
        events = [
            event._replace(
                start=round(max(event.start, low) - first, 6),
                end=round(min(event.end, high) - first, 6),
            )
            for event in observation.events
            if event.start < high and (event.end > low or event.start == low)
        ]
        yield path, Part(observation.name, Timing(length, timing.fps), events, interval)
        interval = interval and (interval[0] - (length or 0), interval[1] - (length or 0))


def _first_times(
    observation: Observation, lengths: list[float | None], file: AnnotationFile
) -> Float[np.ndarray, "files"]:
    """Returns what the observation's clock shows at the start of each file."""
    origin = f"{file.path}: the observation {observation.name!r}"
    if created := observation.created:
        if len(set(created)) < len(created):
            raise InputError(f"{origin} counts from when each file was made, but two share a time.")
        return observation.offset + np.array(created)
    if observation.media and min(observation.events).start - observation.offset > EPOCH:
        raise InputError(
            f"{origin} counts from when its files were made, which an export lacks. Give the "
            ".boris project in its place."
        )
    return observation.offset + np.cumsum([0, *(length or 0 for length in lengths[:-1])])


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


def _covered(events: list[Event]) -> list[Event]:
    """Lists the states, and for each kind of point the stretch from its first to its last."""
    stretches: dict[tuple[Any, ...], Event] = {}
    for point in sorted(event for event in events if event.start == event.end):
        stretches[point[2:]] = stretches.get(point[2:], point)._replace(end=point.end)
    return [*(event for event in events if event.start < event.end), *stretches.values()]


def _video(media: str, region: str, parts: list[Part], file: AnnotationFile) -> Video:
    """Merges the observations of one recording, and refuses two that describe the same events."""
    rows = [(event, part.observation) for part in parts for event in part.events]
    covered = [(event, part.observation) for part in parts for event in _covered(part.events)]
    ordered = sorted(covered, key=lambda row: (row[0][2:], row[0].start))
    for (one, first), (other, second) in itertools.pairwise(ordered):
        is_shared = other.start < one.end or other.start == one.start
        if first != second and one[2:] == other[2:] and is_shared:
            raise InputError(
                f"{file.path}: the observations {first!r} and {second!r} both describe "
                f"{one.behavior!r} in {media} at {other.start:g} s. Export only one of them."
            )
    labels = [event.behavior for event, _ in rows]
    subjects = [event.subject.removeprefix(_NO_SUBJECT) for event, _ in rows]
    if file.context.columns.get("subject"):
        labels = roles.with_subjects(labels, subjects)
    elif "subject" not in file.context.columns and len(set(subjects) - {""}) > 1:
        roles.note_subjects(file, "Subject")
    segments = [(*event[:2], label) for (event, _), label in zip(rows, labels, strict=True)]
    video = video_of(region_id(parts_of(media)[-1], region), segments, None, parts[0].timing)
    if any(part.interval for part in parts):
        video = labelled_only_in(video, (part.interval or (0, math.inf) for part in parts))
    return dataclasses.replace(video.with_details(event.details for event, _ in rows), media=media)
