"""Which column of a table plays which role, going by the headers and by the user's choice."""

import re
from collections.abc import Mapping, Sequence

from bsn_jax.data import times
from bsn_jax.data.annotations.context import Context
from bsn_jax.data.annotations.videos import parse_label
from bsn_jax.data.ids import region_id
from bsn_jax.data.tables import Table, column_name
from bsn_jax.errors import InputError, some_of

TIME_ROLES = ("start", "end", "duration", "time")
_UNITS = ("frame", "seconds", "ms")
"""A role of time may end in one of these, as start_frame does."""
ROLES = (
    *("video", "start", "end", "duration", "start_frame", "end_frame", "time", "label", "subject"),
    *("region", "subset", "video_duration", "fps", "score", "frame_label"),
)
_RECORDINGS = ("video", "file", "clip", "recording", "movie", "media", "audio", "wav")
VIDEO_COLUMNS = [
    *(
        w + more
        for w in _RECORDINGS
        for more in ("", "_id", "id", "_name", "name", "_path", "path")
    ),
    *(w + more for w in _RECORDINGS for more in ("_file", "_file_name", "_filename", "_file_path")),
    *("begin_file", "begin_path", "sound_files", "youtube_id", "video_uid", "vid", "path"),
    *("file_list", "id", "name"),
]
VAGUE_VIDEO_COLUMNS = ("id", "name")
REGION_COLUMNS = ["region", "region_name"]
_CLASSES = ("label", "class", "behavior", "behaviour", "action", "category", "activity", "event")
_LABEL_WORDS = {*_CLASSES, "labels", "classes", "type", "tag", "species", "annotation", "phase"}
_LABEL_COLUMNS = [
    *(w + more for w in _CLASSES for more in ("", "s", "_name", "_label", "_labels", "_type")),
    *("annotation", "species", "common_name", "type", "tag", "phase", "classes", "trial_type"),
    *(w + more for w in _CLASSES for more in ("_id", "_idx", "_index")),
]
_BY_NAME = {
    "video": VIDEO_COLUMNS,
    "region": REGION_COLUMNS,
    "subset": ["subset", "split", "set", "partition"],
    "fps": ["fps", "frame_rate", "framerate", "video_fps", "frames_per_second"],
    "score": ["score", "confidence", "probability"],
    "video_frames": ["video_frames", "frame_num", "num_frames", "n_frames", "total_frames"],
}
STARTS = ("start", "begin", "onset", "from", "init")
ENDS = ("end", "stop", "offset", "to", "finish")
_TIME_WORDS = {
    "start": STARTS,
    "end": ENDS,
    "duration": ("duration", "length", "dur"),
    "video_duration": tuple(
        f"{whole}_{word}" for whole in (*_RECORDINGS, "total") for word in ("duration", "length")
    ),
}
_FILLERS = {"time", "timestamp", "t", "in", "at", "event", "segment", "action", "temporal"}
_FILLERS |= {"number", "no", "index", "idx", *times.UNIT_WORDS}
_GLUED = re.compile(rf"^(t?)({'|'.join(STARTS + ENDS)})(timestamp|time|frame|sec|ms|)(\d*)(?=_|$)")


def check_roles(chosen: Mapping[str, object]) -> dict[str, str]:
    if unknown := [role for role in chosen if without_unit(role) not in ROLES]:
        raise InputError(f"`columns=` has no role {unknown[0]!r}. Choose from: {', '.join(ROLES)}.")
    return {role: str(name).strip() for role, name in chosen.items()}


def without_unit(role: str) -> str:
    """Turns start_frame into start."""
    plain, _, unit = role.partition("_")
    return plain if plain in TIME_ROLES and unit in _UNITS else role


def find_roles(names: Sequence[str], context: Context) -> dict[str, str]:
    """Maps each role to its column's name, which is empty if the user left the role empty."""
    chosen = {without_unit(role): name for role, name in chosen_roles(names, context).items()}
    if "frame_label" in chosen:
        chosen["label"] = chosen.pop("frame_label")
    taken = {name for joined in chosen.values() for name in joined.split("+")}
    free = [name for name in names if name and name not in taken]
    roles = {
        role: found
        for role, usual in _BY_NAME.items()
        if (found := next((name for name in usual if name in free), None))
    }
    for role, role_words in _TIME_WORDS.items():
        fitting = [name for word in role_words for name in free if _is_time(name, word)]
        # Seconds are finer than frames, and need no rate.
        roles |= {role: min(fitting, key=_counts_frames)} if fitting else {}
    if clocks := [*filter(times.is_clock, free), *filter(times.is_frame_counter, free)]:
        roles["time"] = clocks[0]
    if chosen.get("start") and (end := end_beside(chosen["start"], free)):
        roles["end"] = end
    if chosen.get("time") and "start" in roles and "start" not in chosen:
        # The chosen time is of a point, such as the peak of each segment.
        roles = {role: name for role, name in roles.items() if role not in TIME_ROLES}
    if "duration" in chosen and "end" not in chosen:
        roles.pop("end", None)
    return roles | chosen


def time_of_events(names: Sequence[str]) -> str | None:
    """Returns a column that is named for the time of an event, as event_time is."""
    return next(
        (n for word in ("time", "timestamp", "frame") for n in names if _is_time(n, word)), None
    )


def end_beside(start: str, names: Sequence[str]) -> str | None:
    """Returns the name that differs from `start` only in saying "end", as raw_end does."""
    alike = ([end if word in STARTS else word for word in words(start)] for end in ENDS)
    return next((n for wanted in alike for n in names if words(n) == wanted != words(start)), None)


def chosen_roles(names: Sequence[str], context: Context) -> dict[str, str]:
    """Returns the part of the user's choice that this header has. A + joins several columns."""

    def named(title: str) -> str | None:
        if not title or column_name(title) in names:
            return column_name(title)
        if title.isdecimal() and 0 < int(title) <= len(names) and not context.has_several_files:
            return names[int(title) - 1]
        parts = [named(part.strip()) for part in title.split("+")] if "+" in title else [None]
        return "+".join(filter(None, parts)) if all(parts) else None

    found = {role: named(title) for role, title in context.columns.items()}
    return {role: name for role, name in found.items() if name is not None}


def use_choice(origin: str, names: Sequence[str], titles: Sequence[str], context: Context) -> None:
    """Refuses a choice that the header lacks, unless another file may have it."""
    context.used_roles |= (fitting := chosen_roles(names, context).keys())
    if (missing := context.columns.keys() - fitting) and not context.has_several_files:
        title = context.columns[min(missing)]
        raise InputError(f"{origin} has no column {title!r}. It has {numbered(titles)}.")


def rows_by_region(
    table: Table, column: str | None, groups: dict[str, list[int]]
) -> dict[str, list[int]]:
    """Divides each video's rows by their regions, under the ids VIDEO@REGION."""
    regions = [parse_label(cell) for cell in table.cells(column)] if column else []
    if not any(regions):
        return groups
    divided: dict[str, list[int]] = {}
    for video, rows in groups.items():
        for row in rows:
            divided.setdefault(region_id(video, regions[row]), []).append(row)
    return divided


def missing_role(roles: Mapping[str, str]) -> str | None:
    given = {without_unit(role) for role, name in roles.items() if name}
    if "start" not in given:
        return "start"
    return None if given & {"end", "duration"} else "end"


def label_columns(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the usual label columns, best first, and the others that sound like a label."""
    usual = [name for name in _LABEL_COLUMNS if name in names]
    return usual, [n for n in names if n not in usual and _LABEL_WORDS & set(n.split("_"))]


def listed(titles: Sequence[str]) -> str:
    return some_of((title.strip()[:40] for title in titles if title.strip()), 30) or "none"


def numbered(titles: Sequence[str]) -> str:
    """Lists columns with the positions that `columns=` takes."""
    shown = (title.strip()[:40] or "(empty)" for title in titles)
    return some_of((f"[{number}] {title}" for number, title in enumerate(shown, start=1)), 40)


def words(name: str) -> list[str]:
    """Splits a column's name, also where it is glued together, as in tstart and endtime."""
    return [word for word in _GLUED.sub(r"\1_\2_\3_\4", name).split("_") if word]


def _counts_frames(name: str) -> bool:
    return times.counts_frames("_".join(words(name)))


def _is_time(name: str, role_words: str) -> bool:
    """Tells whether a name has the role's words, and otherwise only units and fillers."""
    given, needed = set(words(name)), set(role_words.split("_"))
    return needed <= given and given - needed <= _FILLERS
