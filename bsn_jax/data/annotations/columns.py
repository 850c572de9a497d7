"""Which column of a table plays which role, going by the headers and by the user's choice."""

import re
from collections.abc import Mapping, Sequence

from bsn_jax.data.annotations.context import Context
from bsn_jax.data.tables import SECONDS_IN, column_name
from bsn_jax.errors import InputError, some_of

ROLES = (
    *("video", "start", "end", "duration", "start_frame", "end_frame", "label", "subset"),
    *("video_duration", "fps", "score"),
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
    *("id", "name"),
]
VAGUE_VIDEO_COLUMNS = ("id", "name")
_CLASSES = ("label", "class", "behavior", "behaviour", "action", "category", "activity", "event")
_LABEL_WORDS = {*_CLASSES, "labels", "classes", "type", "tag", "species", "annotation", "phase"}
_LABEL_COLUMNS = [
    *(w + more for w in _CLASSES for more in ("", "s", "_name", "_label", "_labels", "_type")),
    *("annotation", "species", "common_name", "type", "tag", "phase", "classes"),
    *(w + more for w in _CLASSES for more in ("_id", "_idx", "_index")),
]
_BY_NAME = {
    "video": VIDEO_COLUMNS,
    "subset": ["subset", "split", "set", "partition"],
    "fps": ["fps", "frame_rate", "framerate", "video_fps", "frames_per_second"],
    "score": ["score", "confidence", "probability"],
    "video_frames": ["video_frames", "frame_num", "num_frames", "n_frames", "total_frames"],
}
_STARTS, _ENDS = ("start", "begin", "onset", "from", "init"), ("end", "stop", "offset", "to")
_TIME_WORDS = {
    "start": _STARTS,
    "end": (*_ENDS, "finish"),
    "duration": ("duration", "length", "dur"),
    "video_duration": tuple(
        f"{whole}_{word}" for whole in (*_RECORDINGS, "total") for word in ("duration", "length")
    ),
}
_FRAMES = {"frame", "frames", "f"}
_FILLERS = {"time", "timestamp", "t", "in", "at", "event", "segment", "action", "hh", "mm", "m"}
_FILLERS |= {"number", "no", "index", "idx"}
_GLUED = re.compile(f"^(t?)({'|'.join(_STARTS + _ENDS)})(time|frame|sec|ms|)(?=_|$)")


def check_roles(chosen: Mapping[str, object]) -> dict[str, str]:
    if unknown := [role for role in chosen if role not in ROLES]:
        raise InputError(f"`columns=` has no role {unknown[0]!r}. Choose from: {', '.join(ROLES)}.")
    return {role: str(name).strip() for role, name in chosen.items()}


def find_roles(names: Sequence[str], context: Context) -> dict[str, str]:
    """Maps each role to its column's name, which is empty if the user left the role empty."""
    chosen = chosen_roles(names, context)
    free = [name for name in names if name and name not in chosen.values()]
    roles = {
        role: found
        for role, usual in _BY_NAME.items()
        if (found := next((name for name in usual if name in free), None))
    }
    for role, words in _TIME_WORDS.items():
        fitting = [name for word in words for name in free if _is_time(name, word)]
        # Seconds are finer than frames, and need no rate.
        roles |= {role: min(fitting, key=counts_frames)} if fitting else {}
    for end in ("start", "end"):
        if f"{end}_frame" in chosen:
            roles.pop(end, None)
    if "duration" in chosen and "end" not in chosen:
        roles.pop("end", None)
    return roles | chosen


def chosen_roles(names: Sequence[str], context: Context) -> dict[str, str]:
    """Returns the part of the user's choice that this header has."""
    roles = {}
    for role, title in context.columns.items():
        if not title or column_name(title) in names:
            roles[role] = column_name(title)
        elif title.isdecimal() and 0 < int(title) <= len(names) and not context.has_several_files:
            roles[role] = names[int(title) - 1]
    return roles


def use_choice(origin: str, names: Sequence[str], titles: Sequence[str], context: Context) -> None:
    """Refuses a choice that the header lacks, unless another file may have it."""
    context.used_roles |= (fitting := chosen_roles(names, context).keys())
    if (missing := context.columns.keys() - fitting) and not context.has_several_files:
        title = context.columns[min(missing)]
        raise InputError(f"{origin} has no column {title!r}. It has: {listed(titles)}.")


def missing_role(roles: Mapping[str, str]) -> str | None:
    if not any(map(roles.get, ("start", "start_frame"))):
        return "start"
    return None if any(map(roles.get, ("end", "end_frame", "duration"))) else "end"


def label_columns(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the usual label columns, best first, and the others that sound like a label."""
    usual = [name for name in _LABEL_COLUMNS if name in names]
    return usual, [n for n in names if n not in usual and _LABEL_WORDS & set(n.split("_"))]


def counts_frames(name: str) -> bool:
    return bool(_FRAMES & set(_words(name)))


def seconds_in_unit(name: str) -> float | None:
    """Returns the seconds in the unit that a header names.

    With several units, as in mm:ss.ms, the numbers are seconds.
    """
    units = {SECONDS_IN[word] for word in _words(name) if word in SECONDS_IN}
    return units.pop() if len(units) == 1 else 1.0 if units else None


def listed(titles: Sequence[str]) -> str:
    return some_of((title.strip()[:40] for title in titles if title.strip()), 30) or "none"


def _words(name: str) -> list[str]:
    return [word for word in _GLUED.sub(r"\1_\2_\3", name).split("_") if word]


def _is_time(name: str, role_words: str) -> bool:
    """Tells whether a name has the role's words, and otherwise only units and fillers."""
    words, needed = set(_words(name)), set(role_words.split("_"))
    return needed <= words and words - needed <= _FILLERS | _FRAMES | SECONDS_IN.keys()
