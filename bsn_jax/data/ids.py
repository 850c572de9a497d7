"""Video ids: from paths, as names of files, and paired across files that spell them differently."""

import collections
import hashlib
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Sequence

VIDEO_ENDINGS = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"),
    *(".ts", ".mts", ".m2ts", ".3gp", ".ogv", ".mxf", ".asf", ".gif", ".vob", ".m2v", ".m2t"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m", ".dv", ".f4v", ".3g2"),
    *(".divx", ".rm", ".rmvb", ".qt", ".nut", ".ivf"),
)
SOUND_ENDINGS = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".m4a", ".aac", ".wma"),
    *(".w64", ".caf", ".mka"),
)
MEDIA_ENDING = re.compile(
    f"({'|'.join(map(re.escape, VIDEO_ENDINGS + SOUND_ENDINGS))})$", re.IGNORECASE
)
REGION_MARK = "@"
_SOCCERNET_FILE = re.compile(
    r"(?P<half>[12])_(224p|720p|HQ|ResNET_TF2(_PCA512)?|baidu_soccer_embeddings)|224p|720p"
)
"""This matches the video or the features of a half. A whole game in one file is its first half."""
_CODE, _FIRST_CODE = "(?:25)*(?:2F|5C|00)", r"(?:25)*(?:2E|7E\$|5F_MACOSX)"
_UNSAFE = re.compile(rf"[/\\\0]|%(?={_CODE})|^(?:\.|~(?=\$)|_(?=_MACOSX)|%(?={_FIRST_CODE}))")
"""These would leave the folder, hide the file, or be mistaken for an escape."""
_ESCAPED = re.compile(f"%(?={_CODE})..|^%(?={_FIRST_CODE})..")
_LONGEST_ID, _SHORTENED_ID = 246, 200
"""In bytes. A file's name has up to 255, and the longest ending of features takes 9."""

Parts = tuple[str, ...]
"""The parts of a path are its folders, and then its name without the ending."""


def parts_of(path: str) -> Parts:
    """Splits a path from any operating system into its parts."""
    plain = MEDIA_ENDING.sub("", unicodedata.normalize("NFC", path).strip())
    return tuple(part for part in re.split(r"[/\\]", plain) if part not in ("", ".")) or (plain,)


def region_id(video: str, region: str) -> str:
    """Returns VIDEO@REGION, or the video's id if the region is blank or is named in it already."""
    ending = f"{REGION_MARK}{region}" if region else ""
    return video.removesuffix(ending) + ending


def video_in(name: str) -> str:
    """Returns the VIDEO of an id VIDEO@REGION, and any other id as it is."""
    return name.rpartition(REGION_MARK)[0] or name


def told_apart(paths: Sequence[Parts]) -> list[str]:
    """Returns each path's name, with as many folders as it takes to differ from the others."""
    counts = collections.Counter(tail for parts in set(paths) for tail in _tails(parts))
    return [
        "/".join(next((tail for tail in _tails(parts) if counts[tail] == 1), parts))
        for parts in paths
    ]


def file_name(video: str) -> str:
    """Turns an id into the start of a name, for a file that is visible and inside its folder."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", video)
    return name if len(_encoded(name)) <= _LONGEST_ID else shortened(name, _SHORTENED_ID)


def id_in(name: str) -> str:
    """Returns the id that `file_name` turned into this name. `match_ids` finds a shortened one."""
    return _ESCAPED.sub(lambda match: urllib.parse.unquote(match[0]), name)


def shortened(name: str, limit: int) -> str:
    """Cuts a name to `limit` bytes. It then ends in a hash, so that it differs from others."""
    if len(whole := _encoded(name)) <= limit:
        return name
    ending = f"~{hashlib.sha256(whole).hexdigest()[:12]}"
    return whole[: limit - len(ending)].decode(errors="ignore") + ending


def match_ids(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Maps each wanted id to the same available id or, failing that, to its only variant.

    Variants differ in ActivityNet's `v_`, in `_labels` or a media file's ending, in how accents
    are encoded, in leading folders that only one of the two has, in being cut for a file's name, or
    in what SoccerNet adds to the number of a half.
    """
    names, free = list(wanted), set(available)
    matches = {name: name for name in names if name in free}
    if len(matches) == len(names):
        return matches
    as_stored = {_as_stored(name): name for name in free}
    matches = {n: as_stored[key] for n in names if (key := _as_stored(n)) in as_stored} | matches
    by_whole, by_tail = collections.defaultdict(list), collections.defaultdict(list)
    for name in free - set(matches.values()):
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


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _as_stored(video: str) -> str:
    return id_in(file_name(video))


def _compared(name: str) -> Parts:
    *folders, last = parts_of(name)
    if soccernet := _SOCCERNET_FILE.fullmatch(last):
        return (*folders, soccernet["half"] or "1")
    video = video_in(last)
    last = MEDIA_ENDING.sub("", video) + last[len(video) :]
    return (*folders, last.removeprefix("v_").removesuffix("_labels"))


def _tails(parts: Parts) -> list[Parts]:
    """Returns every tail of a path, shortest first."""
    return [parts[-count:] for count in range(1, len(parts) + 1)]
