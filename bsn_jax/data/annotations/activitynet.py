"""Reads annotations in any of their forms. Those in JSON are parsed here."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from bsn_jax.data.annotations.spreadsheet import read_annotation_table, read_thumos_text
from bsn_jax.data.annotations.videos import Annotations, Video, parse_label, parse_subset
from bsn_jax.data.files import AnyPath, read_json, read_text, visible_children
from bsn_jax.data.tables import parse_number, read_table
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of

_SPLIT_FILE = re.compile(r"(.*)_(train|val|validation|test)\.(json|txt)", re.IGNORECASE)
_SUBSET_OF_SPLIT = {"train": "training", "val": "validation"}


def read_annotations(path: AnyPath) -> Annotations:
    if path.is_dir():
        videos = _read_folder(path)
    elif (suffix := path.suffix.lower()) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f'{path} is a workbook. Save its sheet as "CSV UTF-8".')
    elif suffix == ".txt" and _SPLIT_FILE.fullmatch(path.name) and not _has_header(path):
        videos = read_thumos_text([(path, *_split_of(path))])
    elif suffix == ".json" or (suffix != ".csv" and read_text(path).lstrip().startswith("{")):
        videos = _read_json(path)
    else:
        videos = read_annotation_table(path)
    if 0 < sum(video.subset is None for video in videos) < len(videos):
        unnamed = some_of(video.id for video in videos if video.subset is None)
        raise InputError(f'{path}: these videos have no "subset", while others do: {unnamed}.')
    return Annotations(path, videos)


def _read_folder(folder: AnyPath) -> list[Video]:
    """THUMOS14's NAME_SPLIT.txt for each class, or mmaction2's NAME_SPLIT.json."""
    files = [
        file
        for child in visible_children(folder)
        for file in (visible_children(child) if child.is_dir() else [child])
        if _SPLIT_FILE.fullmatch(file.name)
    ]
    if texts := [(file, *_split_of(file)) for file in files if file.suffix.lower() == ".txt"]:
        return read_thumos_text(texts)
    videos: dict[str, Video] = {}
    for file in files:
        for video in _read_json(file):
            if video.id in videos:
                raise InputError(f"{file} repeats the video {video.id!r} of another file there.")
            videos[video.id] = dataclasses.replace(video, subset=_split_of(file)[1])
    if not videos:
        raise InputError(
            f"{folder} holds no files such as Diving_val.txt or anet_anno_train.json. "
            "Give the annotation file itself."
        )
    return list(videos.values())


def _split_of(file: AnyPath) -> tuple[str, str]:
    name, _, split = file.stem.rpartition("_")
    return name, _SUBSET_OF_SPLIT.get(split.lower(), split.lower())


def _has_header(path: AnyPath) -> bool:
    words = read_text(path).split()[:3]
    return not (len(words) == 3 and math.isfinite(sum(map(parse_number, words[1:]))))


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
