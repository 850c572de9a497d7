"""ActivityNet's JSON, for ground truth and for results, with the variants of other projects."""

import dataclasses
import json
import math
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.partial import labelled_only_in, labelled_spans, markers_beside
from bsn_jax.data.annotations.videos import UNJUDGED, Video, parse_label, parse_subset, video_of
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.tables import is_number, parse_number, read_table
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of

_RESULTS_START = '{"version": "VERSION 1.3", "external_data": {}, "results": {'
RESULTS_FORM = begins_like(re.escape(_RESULTS_START))
EXAMPLE = (
    '{"database": {"ID": {"subset": "training", "duration": 60.0, '
    '"annotations": [{"segment": [1.5, 4.0]}]}}}'
)
_LABEL_KEYS = ("label", "class", "label_name", "class_name", "action", "category", "label_id")
_LABELLED_KEYS = ("labelled", "labeled")


def recognises(file: AnnotationFile) -> bool:
    return file.json == [] or _database(file) is not None


def _database(file: AnnotationFile) -> dict[str, Any] | None:
    """Returns the entries by video id, or None if the file has another form."""
    content = file.json if isinstance(file.json, dict) else {}
    if "database" in content:
        return content["database"] if isinstance(content["database"], dict) else None
    if isinstance(results := content.get("results"), dict):
        return {name: {"annotations": rows} for name, rows in results.items()}
    return content if any(map(_is_video, content.values())) else None


def _is_video(entry: Any) -> bool:
    return isinstance(entry, dict) and bool(entry.keys() & {"annotations", "duration"})


def read(file: AnnotationFile) -> list[Video]:
    path, database = file.path, _database(file)
    if database is None or (database and not any(map(_is_video, database.values()))):
        raise InputError(f"{path} holds no videos. Annotations look like {EXAMPLE}.")
    subsets = _subsets_beside(path) if database is file.json else {}
    videos, problems = [], []
    for name in list(database):
        try:
            # Letting go of each entry halves the peak memory for a large file.
            video = _parse_video(name, entry := database.pop(name), subsets.get(name), file)
            videos.append(_with_labelled_parts(video, entry))
        except InputError as error:
            problems.append(f"{path}, video {name!r}: {error}")
    if problems:
        raise InputError(some_of(problems, separator="\n"))
    return videos


def _subsets_beside(path: AnyPath) -> dict[str, str]:
    """Reads the subsets from the separate table in which BSN's layout keeps them."""
    if not (info := path.with_name("video_info_new.csv")).exists():
        return {}
    table = read_table(info, ["video", "subset"])
    return dict(zip(table.text("video"), table.text("subset"), strict=True))


def _parse_video(name: str, entry: Any, subset: str | None, file: AnnotationFile) -> Video:
    instances = (entry.get("annotations") or []) if isinstance(entry, dict) else None
    if not isinstance(instances, list):
        raise InputError('expected an object with a list of "annotations".')
    subset, timing = parse_subset(entry.get("subset", subset)), _parse_timing(entry)
    if "annotations" not in entry and isinstance(entry.get("actions"), list):
        actions = file.without_reversed([_parse_action(action) for action in entry["actions"]])
        return video_of(name, actions, subset, timing)
    if not instances and "annotations" not in entry and (odd := _lists_in(entry)):
        raise InputError(f'it has {odd[0]!r}, but segments belong under "annotations".')
    video = video_of(name, [(*_parse_segment(i), _label_of(i)) for i in instances], subset, timing)
    if any("score" in instance for instance in instances):
        scores = np.array([parse_number(str(instance.get("score"))) for instance in instances])
        video = dataclasses.replace(video, scores=scores)
    return video.with_details(map(_details, instances))


def _with_labelled_parts(video: Video, entry: dict[str, Any]) -> Video:
    """Reads which stretches and which classes were labelled."""
    for key in _LABELLED_KEYS:
        if (spans := entry.get(key)) is not None:
            if not isinstance(spans, list) or not all(map(_is_pair, spans)):
                raise InputError(f'"{key}" must be a list of stretches, such as [[0, 120.5]].')
            video = labelled_only_in(video, [_parse_segment({"segment": span}) for span in spans])
        if (names := entry.get(f"{key}_classes")) is not None:
            if not isinstance(names, list) or any(isinstance(k, list | dict) for k in names):
                raise InputError(f'"{key}_classes" must be a list of classes, such as ["dig"].')
            video = dataclasses.replace(video, labelled_classes=tuple(map(parse_label, names)))
    for key in _LABELLED_KEYS:
        if unknown := entry.keys() & {f"un{key}", f"un{key}_classes"}:
            raise InputError(
                f'it has "{min(unknown)}". Say what was labelled instead, as "labelled": '
                '[[0, 120.5]] or "labelled_classes": ["dig"].'
            )
    return video


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2


def _parse_timing(entry: dict[str, Any]) -> Timing:
    def number(*keys: str) -> float | None:
        return next((_parse_number(k, entry[k]) for k in keys if entry.get(k) is not None), None)

    duration, fps = number("duration", "duration_second"), number("fps")
    if fps is None and duration and (count := number("frame")):  # OpenTAD
        fps = count / duration
    frames, described = number("duration_frame"), number("feature_frame")
    return Timing(duration, fps, covered=described / frames if described and frames else None)


def _label_of(instance: dict[str, Any]) -> Any:
    """Returns the instance's label, preferring a name to a number."""
    if isinstance(label := instance.get("label"), str) and not label.isdecimal():
        return label
    labels = [instance[key] for key in _LABEL_KEYS if instance.get(key) is not None]
    return min(labels, key=lambda label: is_number(str(label)), default=None)


def _details(instance: dict[str, Any]) -> str:
    others = (v for k, v in instance.items() if k not in ("segment", "score", *_LABEL_KEYS))
    return "; ".join(map(str, others))


def _lists_in(entry: dict[str, Any]) -> list[str]:
    """Finds the keys that hold lists of lists or objects, as misnamed segments would."""
    lists = {key: value for key, value in entry.items() if isinstance(value, list) and value}
    return [
        k for k, v in lists.items() if isinstance(v[0], list | dict) and k not in _LABELLED_KEYS
    ]


def _parse_action(action: Any) -> tuple[float, float, Any]:
    """Parses an action in the form of MultiTHUMOS and Charades."""
    if not isinstance(action, list) or len(action) != 3:
        raise InputError(f'each of the "actions" must be [class, start, end], but one is {action}.')
    return _parse_number("a start", action[1]), _parse_number("an end", action[2]), action[0]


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


def official_ids(ids: Collection[str]) -> dict[str, str]:
    """Strips the v_ from ActivityNet's file names, since its evaluator knows only YouTube ids."""
    is_activitynet = all(re.fullmatch(r"v_[A-Za-z0-9_-]{11}", name) for name in ids)
    return {name: name[2:] for name in ids} if is_activitynet else {}


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    with writing_text(path) as file:
        file.write(_RESULTS_START if as_results else '{"database": {')
        reasons, comma = {}, ""
        for video in videos:
            if as_results and video.unjudged:
                reasons[video.id] = video.unjudged
                if video.scores is None:
                    continue
            entry = _result_rows(video) if as_results else json.dumps(entry_of(video))
            file.write(f"{comma}\n{json.dumps(video.id)}: {entry}")
            comma = ","
        rest = f', "{UNJUDGED}": {json.dumps(reasons, indent=0)}' if reasons else ""
        file.write(f"\n}}{rest}}}\n")


def _result_rows(video: Video) -> str:
    assert video.scores is not None
    # One format call a video is several times quicker than json.dumps of a dict a row.
    columns = [*video.segments.T.tolist(), video.scores.tolist()]
    row = '{"segment": [%r, %r], "score": %.7g}'
    if any(video.labels):
        columns.append([json.dumps(label) for label in video.labels])
        row = row[:-1] + ', "label": %s}'
    cells = tuple(cell for cells in zip(*columns, strict=True) for cell in cells)
    return f"[{', '.join([row] * len(video.labels)) % cells}]"


def entry_of(video: Video) -> dict[str, Any]:
    def given(**values: Any) -> dict[str, Any]:
        return {key: value for key, value in values.items() if value is not None}

    instances = [
        given(
            segment=[start, end],
            label=label,
            score=video.score(row),
            details=video.details[row] if video.details else None,
        )
        for row, (start, end, label) in enumerate(video.rows())
    ]
    timing = video.timing
    entry = given(subset=video.subset, duration=timing.duration, fps=timing.fps)
    if timing.covered:  # Only the ratio of the two is read.
        entry |= {"duration_frame": 1, "feature_frame": timing.covered}
    spans = labelled_spans(video)
    entry |= given(labelled=spans, labelled_classes=video.labelled_classes)
    markers = [{"segment": [a, b], "label": k} for a, b, k in markers_beside(video, spans, ())]
    return entry | {"annotations": instances + markers}
