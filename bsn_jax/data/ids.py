"""Video ids: from paths, as names of files, and paired across files that spell them differently."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

VIDEO_ENDINGS = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"),
    *(".ts", ".mts", ".m2ts", ".3gp", ".ogv", ".mxf", ".asf", ".gif", ".vob", ".m2v", ".m2t"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m", ".dv", ".f4v", ".3g2"),
    *(".divx", ".rm", ".rmvb", ".qt", ".nut", ".ivf"),
)
_SOUND_ENDINGS = (".wav", ".flac", ".mp3", ".ogg", ".aif", ".aiff", ".m4a")
MEDIA_ENDING = re.compile(
    f"({'|'.join(map(re.escape, VIDEO_ENDINGS + _SOUND_ENDINGS))})$", re.IGNORECASE
)
_ESCAPES = {"/": "%2F", "\\": "%5C", "\0": "%00"}

Parts = tuple[str, ...]
"""The parts of a path are its folders, and then its name without the ending."""


def parts_of(path: str) -> Parts:
    """Splits a path from any operating system into its parts."""
    plain = MEDIA_ENDING.sub("", unicodedata.normalize("NFC", path).strip())
    return tuple(part for part in re.split(r"[/\\]", plain) if part not in ("", ".")) or (plain,)


def told_apart(paths: Sequence[Parts]) -> list[str]:
    """Returns each path's name, with as many folders as it takes to differ from the others."""
    counts = collections.Counter(tail for parts in set(paths) for tail in _tails(parts))
    return [
        "/".join(next((tail for tail in _tails(parts) if counts[tail] == 1), parts))
        for parts in paths
    ]


def file_name(video: str) -> str:
    """Escapes an id for use in a file's name, so that it cannot lead out of the folder."""
    return video.translate(str.maketrans(_ESCAPES))


def id_in(name: str) -> str:
    """Returns the id that `file_name` turned into this name."""
    for character, escape in _ESCAPES.items():
        name = name.replace(escape, character)
    return name


def match_ids(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Maps each wanted id to the same available id or, failing that, to its only variant.

    Variants differ in ActivityNet's `v_`, in `_labels` or a media file's ending, in how accents
    are encoded, or in leading folders that only one of the two has.
    """
    names, free = list(wanted), set(available)
    matches = {name: name for name in names if name in free}
    if len(matches) == len(names):
        return matches
    by_whole, by_tail = collections.defaultdict(list), collections.defaultdict(list)
    for name in free - matches.keys():
        by_whole[parts := _compared(name)].append(name)
        for tail in _tails(parts):
            by_tail[tail].append(name)
    variants = {}
    for name in names:
        if name not in matches:
            parts = _compared(name)
            shorter = (by_whole[tail] for tail in reversed(_tails(parts)) if tail in by_whole)
            variants[name] = by_whole.get(parts) or by_tail.get(parts) or next(shorter, [])
    claims = collections.Counter(found[0] for found in variants.values() if len(found) == 1)
    return matches | {n: t[0] for n, t in variants.items() if len(t) == 1 and claims[t[0]] == 1}


def _compared(name: str) -> Parts:
    *folders, last = parts_of(name)
    return (*folders, last.removeprefix("v_").removesuffix("_labels"))


def _tails(parts: Parts) -> list[Parts]:
    """Returns every tail of a path, shortest first."""
    return [parts[-count:] for count in range(1, len(parts) + 1)]
