"""Label Studio's tasks. Timeline labels count frames from 1, and include the last one."""

import dataclasses
import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np

from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.annotations.videos import Video, video_of
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.ids import MEDIA_ENDING, parts_of
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.sheets import in_xml
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, blamed_on, some_of

DEFAULT_FPS = 24
"""Label Studio counts frames at the `frameRate` of its interface, whatever the video's rate is."""
RESULTS_FORM = begins_like(r'\[\n(\{"data": \{"video_id": .*"predictions": |\])')
_INTERFACE_START = """<View>
  <Video name="video" value="$video" frameRate="$fps"/>
  <TimelineLabels name="events" toName="video">
"""
INTERFACE_FORM = begins_like(re.escape(_INTERFACE_START))
_NO_LABEL = "(no label)"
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
        tasks = [task if "data" in task else _from_minimal(task) for task in _tasks(file)]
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
        return [_video(data, version, file) for data, version in pairs if version is not None]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{file.path} is not a whole export of Label Studio: {error!r}.") from None


def _tasks(file: AnnotationFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


def _from_minimal(row: Task) -> Task:
    """Converts a row of JSON-MIN, which has the data beside each tag's values, into a task."""
    values = [
        v for field in row.values() if isinstance(field, list) for v in field if isinstance(v, dict)
    ]
    version = {"result": [{"value": value} for value in values]}
    return {"data": row, "annotations": [version] * bool(row.get("annotation_id"))}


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
    return _UPLOAD_PREFIX.sub(
        "", next(filter(MEDIA_ENDING.search, paths), paths[0] if paths else "")
    )


def _video(data: Task, version: Task, file: AnnotationFile) -> Video:
    media = _media(data)
    if not (name := str(data.get("video_id") or parts_of(media)[-1])):
        raise InputError(f"{file.path} has a task that names no video.")
    fps = float(data.get("fps") or data.get("frameRate") or file.context.fps or 0)
    rows = [row for region in version["result"] for row in _rows(region, fps, file)]
    duration = data.get("video_duration")
    with blamed_on(file.path):
        timing = Timing(None if duration is None else float(duration))
        video = video_of(name, [row[:3] for row in rows], data.get("subset"), timing)
    scores = np.array([row[3] for row in rows], np.float64)
    return dataclasses.replace(
        video, media=media, scores=None if np.isnan(scores).all() else scores
    )


def _rows(region: Task, fps: float, file: AnnotationFile) -> Iterator[tuple[Any, ...]]:
    value = region.get("value", {})
    if "ranges" in value:
        if not fps > 0:
            raise InputError(
                f"{file.path} counts frames, but doesn't say at which rate. Give the `frameRate` "
                f"of the project's Video tag as `fps=`. If the tag has none, it is {DEFAULT_FPS}."
            )
        frames = (sorted((float(span["start"]), float(span["end"]))) for span in value["ranges"])
        spans = [((first - 1) / fps, last / fps) for first, last in frames]
    elif "labels" in value and "start" in value:  # On the sound track, in seconds.
        spans = [(value["start"], value["end"])]
    else:
        spans = []
        file.note(f"Passed over regions of {file.path} that are not on the timeline.")
    for label in value.get("timelinelabels") or value.get("labels") or [""]:
        yield from ((*span, label * (label != _NO_LABEL), region.get("score")) for span in spans)


def interface_file(path: AnyPath) -> AnyPath:
    """Returns the path, beside the tasks, of the labelling interface that fits them."""
    return path.with_suffix(".xml")


def write(path: AnyPath, videos: Iterable[Video], as_results: bool) -> None:
    labels: set[str] = set()
    with writing_text(path) as file, writing_text(interface_file(path)) as interface:
        file.write("[")
        for index, video in enumerate(videos):
            file.write(f"{',' if index else ''}\n{json.dumps(_task(video, as_results))}")
            labels |= {label or _NO_LABEL for label in video.labels}
        file.write("\n]\n")
        tags = [
            f"    <Label value={quoteattr(in_xml(k))}/>\n" for k in sorted(labels or [_NO_LABEL])
        ]
        interface.writelines([_INTERFACE_START, *tags, "  </TimelineLabels>\n</View>\n"])


def _task(video: Video, as_results: bool) -> Task:
    fps, regions = video.timing.fps or DEFAULT_FPS, []
    for row, (start, end, label) in enumerate(video.rows()):
        first = max(round(start * fps), 0) + 1
        value = {
            "ranges": [{"start": first, "end": max(round(end * fps), first)}],
            "timelinelabels": [label or _NO_LABEL],
        }
        region = {"id": f"event{row}", "from_name": "events", "to_name": "video"}
        score = {} if video.score(row) is None else {"score": video.score(row)}
        regions.append(region | {"type": "timelinelabels", "value": value} | score)
    address = video.media if video.media and MEDIA_ENDING.search(video.media) else f"{video.id}.mp4"
    url = f"/data/local-files/?d={urllib.parse.quote(address.lstrip('/'))}"
    data = {"video_id": video.id, "video": url, "fps": fps, "subset": video.subset}
    data |= {"video_duration": video.timing.duration}
    return {
        "data": {key: value for key, value in data.items() if value is not None},
        "predictions" if as_results else "annotations": [{"result": regions}],
    }
