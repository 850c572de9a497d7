"""Label Studio's tasks. Timeline labels count frames from 1, and include the last one.

A click on the timeline labels one frame, which is a point if most labels of its class are so.
"""

import dataclasses
import json
import logging
import os
import re
import shlex
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.points import point_classes
from bsn_jax.data.annotations.videos import NO_LABEL, Video, parse_label, video_of
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.ids import MEDIA_ENDING, parts_of
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.sheets import in_xml
from bsn_jax.data.tables import is_number
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, blamed_on, some_of

log = logging.getLogger(__name__)

DEFAULT_FPS = 24
"""Label Studio counts frames at the `frameRate` of its interface, whatever the video's rate is."""
RESULTS_FORM = begins_like(r'\[\n(\{"data": \{"video_id": .*"predictions": |\])')
_INTERFACE_START = """<View>
  <Video name="video" value="$video" frameRate="$fps"/>
  <TimelineLabels name="events" toName="video">
"""
INTERFACE_FORM = begins_like(re.escape(_INTERFACE_START))
_TABLE_ENDING = re.compile(r"\.(csv|tsv|json)$", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"(?<=/upload/)(\d+/)?[0-9a-f]{8}-")

Task = dict[str, Any]


def recognises(file: AnnotationFile) -> bool:
    tasks = _tasks(file)
    return any(
        isinstance(task, dict) and (isinstance(task.get("data"), dict) or "annotation_id" in task)
        for task in tasks
    ) or (file.json == [] and file.path.name.endswith(".ls.json"))


def read(file: AnnotationFile) -> list[Video]:
    try:
        tasks = [task for task in _tasks(file) if "data" in task]
        tasks += _from_minimal(row for row in _tasks(file) if "data" not in row)
        # Predictions count only in a file that nobody has worked on yet.
        is_fresh = not any(task.get("annotations") for task in tasks)
        versions = [task.get("predictions" if is_fresh else "annotations") or [] for task in tasks]
        pairs = [
            (task["data"], _best(candidates, file))
            for task, candidates in zip(tasks, versions, strict=True)
        ]
        if unfinished := [_media(data) for data, version in pairs if version is None]:
            names = some_of((parts_of(media)[-1] for media in unfinished), 4)
            file.note(f"Left out {len(unfinished)} tasks that are not annotated yet: {names}.")
        done = [(data, version) for data, version in pairs if version is not None]
        points = point_classes(_video(*task, file, lambda _: True) for task in done)
        return [_video(*task, file, points.__contains__) for task in done]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{file.path} is not a whole export of Label Studio: {error!r}.") from None


def _tasks(file: AnnotationFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


def _from_minimal(rows: Iterable[Task]) -> list[Task]:
    """Converts JSON-MIN, which has a row for each annotation with its task's data, into tasks."""
    tasks: dict[tuple[Any, str], Task] = {}
    for row in rows:
        task = tasks.setdefault((row.get("id"), _media(row)), {"data": row, "annotations": []})
        lists = {tag: field for tag, field in row.items() if isinstance(field, list)}
        regions = [
            {"from_name": tag, "value": value}
            for tag, values in lists.items()
            for value in values
            if isinstance(value, dict)
        ]
        if row.get("annotation_id"):
            task["annotations"].append({"result": regions, "updated_at": row.get("updated_at")})
    return list(tasks.values())


def _best(versions: list[Task], file: AnnotationFile) -> Task | None:
    if len(done := [version for version in versions if not version.get("was_cancelled")]) > 1:
        file.note("Of a task's several annotations, the ground truth or else the latest is read.")
    return max(
        reversed(done),
        key=lambda version: (bool(version.get("ground_truth")), version.get("updated_at") or ""),
        default=None,
    )


def _media(data: Task) -> str:
    texts = [data.get("video"), data.get("video_url"), data.get("audio"), *data.values()]
    urls = [urllib.parse.urlsplit(text) for text in texts if isinstance(text, str)]
    # Local files are served as /data/local-files/?d=PATH.
    paths = [
        urllib.parse.parse_qs(url.query).get("d", [urllib.parse.unquote(url.path)])[0]
        for url in urls
    ]
    files = [*filter(MEDIA_ENDING.search, paths), *filter(_TABLE_ENDING.search, paths), *paths, ""]
    return _TABLE_ENDING.sub("", _UPLOAD_PREFIX.sub("", files[0]))


def _video(
    data: Task, version: Task, file: AnnotationFile, has_points: Callable[[str], bool]
) -> Video:
    """Reads a task. `has_points` says of a class whether its single frames are points."""
    media = _media(data)
    if not (name := str(data.get("video_id") or parts_of(media)[-1])):
        raise InputError(f"{file.path} has a task that names no video.")
    rows = [row for region in version["result"] for row in _rows(region, data, file, has_points)]
    duration = data.get("video_duration")
    with blamed_on(file.path):
        timing = Timing(None if duration is None else float(duration))
        video = video_of(name, [row[:3] for row in rows], data.get("subset"), timing)
    scores = np.array([row[3] for row in rows], np.float64)
    return dataclasses.replace(
        video, media=media, scores=None if np.isnan(scores).all() else scores
    )


def _rows(
    region: Task, data: Task, file: AnnotationFile, has_points: Callable[[str], bool]
) -> Iterator[tuple[Any, ...]]:
    value = region.get("value", {})
    labels = value.get("timelinelabels") or value.get("timeserieslabels") or value.get("labels")
    if "ranges" in value:
        fps = _frame_rate(region, data, file)
        frames = (sorted((float(span["start"]), float(span["end"]))) for span in value["ranges"])
        spans = [((first - 1) / fps, last / fps, first == last) for first, last in frames]
    elif "timeserieslabels" in value:
        if not is_number(str(value["start"])):
            raise InputError(
                f"{file.path} has times such as {value['start']!r}. Label a time series whose "
                "timeColumn holds the seconds from its start."
            )
        file.note(f"The timeColumn of the time series in {file.path} is taken to be in seconds.")
        spans = [(value["start"], value["end"], False)]
    elif "labels" in value and "start" in value and "text" not in value:  # On the sound track.
        spans = [(value["start"], value["end"], False)]
    else:
        spans = []
        file.note(f"Passed over regions of {file.path} that are not on the timeline.")
    for label in (parse_label(name) * (name != NO_LABEL) for name in labels or [""]):
        for start, end, is_one_frame in spans:
            is_point = is_one_frame and has_points(label)
            yield start, start if is_point else end, label, region.get("score")


def _frame_rate(region: Task, data: Task, file: AnnotationFile) -> float:
    """Returns the rate at which the interface counted frames.

    Another interface than ours need not use the rate in the task, so the user's wins there.
    """
    stored = data.get("fps") or data.get("frameRate")
    is_ours = stored and "video_id" in data and region.get("from_name") == "events"
    fps = float((stored if is_ours else file.context.fps or stored) or 0)
    advice = (
        "the frameRate of the project's Video tag as `fps=`. If the tag has none, it is "
        f"{DEFAULT_FPS}."
    )
    if not fps > 0:
        raise InputError(f"{file.path} counts frames, but doesn't say at which rate. Give {advice}")
    if not (is_ours or file.context.fps):
        file.note(f"Took the frame rates in the tasks of {file.path}. If it differs, give {advice}")
    return max(fps, 1 / fps)  # Label Studio takes a number below 1 for the seconds in a frame.


def interface_file(path: AnyPath) -> AnyPath:
    """Returns the path, beside the tasks, of the labelling interface that fits them."""
    return path.with_suffix(".xml")


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    videos = list(videos)
    labels = {label or NO_LABEL for video in videos for label in video.labels}
    # Links are not resolved, since Label Studio follows them out of its root.
    local = [video.media for video in videos if video.media and _is_local_video(video.media)]
    files = {media: Path(os.path.normpath(Path(media).absolute())) for media in local}
    root = _document_root([*files.values()])
    served = {media: file.relative_to(root).as_posix() for media, file in files.items()}
    with writing_text(path) as file, writing_text(interface_file(path)) as interface:
        file.write("[")
        for index, video in enumerate(videos):
            task = _task(video, _address(video, served), as_results)
            file.write(f"{',' if index else ''}\n{json.dumps(task)}")
        file.write("\n]\n")
        tags = [
            f"    <Label value={quoteattr(in_xml(k))}/>\n" for k in sorted(labels or [NO_LABEL])
        ]
        interface.writelines([_INTERFACE_START, *tags, "  </TimelineLabels>\n</View>\n"])
    if served:
        log.info(
            "To play the videos, start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED="
            "true and LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s. In the project's settings, add a "
            "source storage of local files for %s, and don't sync it.",
            shlex.quote(str(root)),
            some_of(_storages([*files.values()], root)),
        )


def _is_local_video(media: str) -> bool:
    return bool(MEDIA_ENDING.search(media)) and Path(media).is_file()


def _document_root(files: list[Path]) -> Path:
    """Returns the working folder if Label Studio can serve these files from it, and else another.

    It serves only files in a storage, which has to be a folder below the root.
    """
    if all(Path.cwd() in file.parent.parents for file in files):
        return Path.cwd()
    return Path(os.path.commonpath([file.parent.parent for file in files]))


def _storages(files: list[Path], root: Path) -> list[Path]:
    """Returns the one folder that holds all these files, or several if that would be the root."""
    folders = sorted({file.parent for file in files})
    common = Path(os.path.commonpath(folders))
    return folders if common == root else [common]


def _address(video: Video, served: dict[str, str]) -> str:
    media = video.media if video.media and MEDIA_ENDING.search(video.media) else f"{video.id}.mp4"
    if "://" in media:  # Label Studio reaches a bucket through a storage for it.
        return media
    return f"/data/local-files/?d={urllib.parse.quote(served.get(media, media).lstrip('/'))}"


def _task(video: Video, url: str, as_results: bool) -> Task:
    # Label Studio would invert a rate below 1.
    fps = video.timing.fps if video.timing.fps and video.timing.fps >= 1 else DEFAULT_FPS
    regions = []
    for row, (start, end, label) in enumerate(video.rows()):
        first = max(round(start * fps), 0) + 1
        value = {
            "ranges": [{"start": first, "end": max(round(end * fps), first)}],
            "timelinelabels": [label or NO_LABEL],
        }
        region = {"id": f"event{row}", "from_name": "events", "to_name": "video"}
        score = {} if video.score(row) is None else {"score": video.score(row)}
        regions.append(region | {"type": "timelinelabels", "value": value} | score)
    data = {"video_id": video.id, "video": url, "fps": fps, "subset": video.subset}
    data |= {"video_duration": video.timing.duration}
    return {
        "data": {key: value for key, value in data.items() if value is not None},
        "predictions" if as_results else "annotations": [{"result": regions}],
    }
