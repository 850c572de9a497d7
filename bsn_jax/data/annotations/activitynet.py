"""ActivityNet's JSON, with the variants of ActionFormer, OpenTAD, BSN and mmaction2."""

import dataclasses
import math
from typing import Any

import numpy as np

from bsn_jax.data.annotations.videos import Video, parse_label, parse_subset, split_files, split_of
from bsn_jax.data.files import AnyPath, read_json, read_text
from bsn_jax.data.tables import parse_number, read_table
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of


def recognises(path: AnyPath) -> bool:
    if path.is_dir():
        return bool(split_files(path, ".json"))
    suffix = path.suffix.lower()
    return suffix == ".json" or (suffix != ".csv" and read_text(path).lstrip().startswith("{"))


def read(path: AnyPath) -> list[Video]:
    """One file, or a folder with mmaction2's NAME_SPLIT.json for each subset."""
    if not path.is_dir():
        return _read_json(path)
    videos: dict[str, Video] = {}
    for file in split_files(path, ".json"):
        for video in _read_json(file):
            if video.id in videos:
                raise InputError(f"{file} repeats the video {video.id!r} of another file there.")
            videos[video.id] = dataclasses.replace(video, subset=split_of(file)[1])
    return list(videos.values())


def _read_json(path: AnyPath) -> list[Video]:
    content = read_json(path)
    database = content.get("database", content) if isinstance(content, dict) else None
    entries = database.values() if isinstance(database, dict) else []
    if not any(isinstance(e, dict) and e.keys() & {"annotations", "duration"} for e in entries):
        raise InputError(
            f'{path} holds no videos. Annotations look like {{"database": {{"ID": {{"subset": '
            '"training", "duration": 60.0, "annotations": [{"segment": [1.5, 4.0]}]}}}.'
        )
    assert database is not None
    subsets = {} if "database" in content else _subsets_beside(path)
    videos, problems = [], []
    for name in list(database):
        try:
            # Letting go of each entry halves the peak memory for a large file.
            videos.append(_parse_video(name, database.pop(name), subsets.get(name)))
        except InputError as error:
            problems.append(f"{path}, video {name!r}: {error}")
    if problems:
        raise InputError(some_of(problems, separator="\n"))
    return videos


def _subsets_beside(path: AnyPath) -> dict[str, str]:
    """BSN's layout keeps the subsets in a table of its own."""
    if not (info := path.with_name("video_info_new.csv")).exists():
        return {}
    table = read_table(info, ["video", "subset"])
    return dict(zip(table.text("video"), table.text("subset"), strict=True))


def _parse_video(name: str, entry: Any, subset: str | None) -> Video:
    instances = (entry.get("annotations") or []) if isinstance(entry, dict) else None
    if not isinstance(instances, list):
        raise InputError('expected an object with a list of "annotations".')
    if not instances and "annotations" not in entry and (odd := _lists_in(entry)):
        raise InputError(f'it has {odd[0]!r}, but segments belong under "annotations".')

    def number(*keys: str) -> float | None:
        return next((_parse_number(k, entry[k]) for k in keys if entry.get(k) is not None), None)

    frames, described = number("duration_frame"), number("feature_frame")
    covered = described / frames if described and frames else None
    segments = [_parse_segment(instance) for instance in instances]
    return Video(
        id=name,
        subset=parse_subset(entry.get("subset", subset)),
        timing=Timing(number("duration", "duration_second"), number("fps"), covered=covered),
        segments=np.array(segments, np.float64) if segments else np.empty((0, 2)),
        labels=tuple(parse_label(i.get("label", i.get("label_id"))) for i in instances),
    )


def _lists_in(entry: dict[str, Any]) -> list[str]:
    """The keys that hold lists of lists or objects, as segments under another name would."""
    lists = {key: value for key, value in entry.items() if isinstance(value, list) and value}
    return [key for key, value in lists.items() if isinstance(value[0], list | dict)]


def _parse_segment(instance: Any) -> tuple[float, float]:
    segment = instance.get("segment") if isinstance(instance, dict) else None
    if not isinstance(segment, list) or len(segment) != 2:
        raise InputError(f'each annotation needs a "segment": [start, end], but one is {instance}.')
    start, end = (_parse_number("a segment's time", time) for time in segment)
    if end < start:
        raise InputError(f"the segment {segment} ends before it starts. Write [start, end].")
    return start, end


def _parse_number(what: str, value: Any) -> float:
    if not math.isfinite(number := parse_number(str(value))):
        raise InputError(f"{what} is {value!r}. Write a plain number, such as 62.5.")
    return number
