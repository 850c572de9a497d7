"""Runs the object pipeline over many videos. A bad one is named at the end, and costs no others."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bsn_jax.data.annotations.writing import output_files, write_videos
from bsn_jax.data.bad_videos import BadVideos
from bsn_jax.data.boxes import BOXES_FORM, Boxes, write_boxes
from bsn_jax.data.files import PathName, as_path, optional_path, write_json
from bsn_jax.data.outputs import begins_like, check_outputs
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import Clip, as_clip, as_clips
from bsn_jax.media.decoding import declared_timing, read_frames
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.finding import Query, TimedBoxes, find_in_clip, with_usual_rate
from bsn_jax.objects.formats.coco import COCO_FORM, CocoVideo, write_coco
from bsn_jax.objects.formats.drawing import drawn_file, write_drawn
from bsn_jax.objects.formats.image_sets import ImageSet
from bsn_jax.objects.in_view import in_view
from bsn_jax.objects.shots import find_shots
from bsn_jax.progress import Progress
from bsn_jax.threads import usable_cores
from bsn_jax.training import hosts

log = logging.getLogger(__name__)

Videos = PathName | Mapping[str, Any] | ImageSet
_SHOTS_FORM = begins_like(r'\{\n ".*": \{\n  "cuts": ')
_MOST_THREADS = 16


def find_all_objects(
    detector: Detector,
    videos: Videos,
    max_boxes: int | None = None,
    labelled: bool = True,
    *,
    ranked: bool = False,
    min_score: float | None = None,
    skip_bad: bool = False,
) -> dict[str, Boxes]:
    """As `find_objects`, for many videos, by id.

    Args:
        detector: The trained networks.
        videos: A file or folder, an `ImageSet`, or a mapping from ids to paths or arrays.
        max_boxes: As in `find_objects`.
        labelled: As in `find_objects`.
        ranked: As in `find_objects`.
        min_score: As in `find_objects`.
        skip_bad: Whether a bad video gets a warning, and not a `BadVideosError` at the end.
    """
    bad = BadVideos(len(clips := _clips(videos)), skip_bad)
    query = Query.of(max_boxes, labelled, ranked, min_score)
    found = dict(_each(lambda name: find_in_clip(detector, clips[name], query).boxes, clips, bad))
    bad.report(found)
    return found


def write_objects(
    detector: Detector,
    videos: Videos,
    output: PathName,
    max_boxes: int | None = None,
    labelled: bool = True,
    *,
    ranked: bool = False,
    min_score: float | None = None,
    summary: PathName | None = None,
    drawn: PathName | None = None,
    drawn_score: float | None = None,
    fps: float | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> None:
    """As `find_all_objects`, but writes each video's boxes as they come.

    Args:
        detector: The trained networks.
        videos: As in `find_all_objects`.
        output: A CSV file, or a .json file for COCO's form.
        max_boxes: As in `find_objects`.
        labelled: As in `find_objects`.
        ranked: As in `find_objects`.
        min_score: As in `find_objects`.
        summary: A file for when each class is in view, in any form that results may have.
        drawn: A folder for copies of the videos with their boxes drawn.
        drawn_score: Only boxes from this score on are drawn. By default, 0.5 for a ranked list.
        fps: The rate of frames that have no times, as in a folder.
        skip_bad: As in `find_all_objects`.
        overwrite: Whether an output may replace an input, a video, or a file of another form.
    """
    clips, path, folder = _clips(videos, Timing(fps=fps).fps), as_path(output), optional_path(drawn)
    is_coco, bad = path.suffix.lower() == ".json", BadVideos(len(clips), skip_bad)
    query, table = Query.of(max_boxes, labelled, ranked, min_score), optional_path(summary)
    if table and query.rows:
        raise InputError("`summary=` is of the likely boxes. Drop `ranked=` and `max_boxes=`.")
    pictures = (
        {name: drawn_file(folder, name, clip) for name, clip in clips.items()} if folder else {}
    )
    # Nothing tells a drawn video from the user's own.
    outputs = [
        (path, COCO_FORM if is_coco else BOXES_FORM),
        *((p, lambda _: False) for p in pictures.values()),
        *(output_files(table, clips, as_results=True) if table else ()),
    ]
    hosts.on_first(lambda: check_outputs(outputs, _files(clips), overwrite))

    least_drawn = (0.5 if query.rows else 0) if drawn_score is None else drawn_score
    summaries, silent = [], []

    def find(name: str) -> TimedBoxes:
        if table and not _has_times(clips[name]):
            raise InputError(
                f"{clips[name].path} has no times, which `summary=` needs. Give `fps=`."
            )
        found = boxes, _ = find_in_clip(detector, clips[name], query)
        if pictures:
            write_drawn(
                pictures[name], with_usual_rate(clips[name]), boxes.at(boxes.scores >= least_drawn)
            )
        return found

    def noted(found: Iterator[tuple[str, TimedBoxes]]) -> Iterator[tuple[str, TimedBoxes]]:
        for name, own in found:
            silent.extend([name] * (not len(own.boxes.frames)))
            if table:
                summaries.append(in_view(name, *own, detector.config.tracking.occlusion))
            yield name, own

    def write(found: Iterator[tuple[str, TimedBoxes]]) -> None:
        if is_coco:
            rows = (_coco_video(name, own, clips[name]) for name, own in noted(found))
            write_coco(path, rows, detector.classes if labelled else ())
        else:
            write_boxes(path, ((name, own.boxes) for name, own in noted(found)))
        if table:
            write_videos(table, summaries, as_results=True)

    hosts.write_on_first(write, _each(find, clips, bad))
    log.info("Wrote the boxes of %d videos to %s.", len(clips) - len(bad.problems), path)
    if silent:
        log.info("No object was found in %s.", some_of(silent))
    bad.report()


def find_all_shots(
    videos: Videos,
    config: str | ObjectsConfig = "default",
    *,
    output: PathName | None = None,
    fps: float | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> dict[str, dict[str, list[Any]]]:
    """By id, each video's `cuts` (the first frame of each new shot) and its `key_frames`.

    Where the frames have times, `cut_seconds` and `key_frame_seconds` give the same in seconds.

    Args:
        videos: As in `find_all_objects`.
        config: A recipe, or its name. Only its `shots` matter.
        output: A JSON file for the same.
        fps: The rate of frames that have no times, as in a folder.
        skip_bad: As in `find_all_objects`.
        overwrite: Whether that file may replace an input, or a file of another form.
    """
    clips, path = _clips(videos, Timing(fps=fps).fps), optional_path(output)
    settings = get_config(config).shots
    hosts.on_first(lambda: check_outputs([(path, _SHOTS_FORM)], _files(clips), overwrite))

    def shots_of(name: str) -> dict[str, list[Any]]:
        shots = find_shots(read_frames(with_usual_rate(clips[name])), settings)
        found: dict[str, list[Any]] = {"cuts": shots.cuts, "key_frames": shots.key_frames}
        if _has_times(clips[name]):
            found["cut_seconds"] = shots.seconds[shots.cuts].round(3).tolist()
            found["key_frame_seconds"] = shots.seconds[shots.key_frames].round(3).tolist()
        return found

    found = dict(_each(shots_of, clips, bad := BadVideos(len(clips), skip_bad)))
    if path:
        hosts.on_first(lambda: write_json(path, found))
        log.info("Wrote the shots of %d videos to %s.", len(found), path)
    bad.report(found)
    return found


def _clips(videos: Videos, fps: float | None = None) -> dict[str, Clip]:
    clips = videos.clips if isinstance(videos, ImageSet) else as_clips(videos)
    return {name: as_clip(clip, fps) for name, clip in clips.items()}


def _has_times(clip: Clip) -> bool:
    return bool(clip.fps or declared_timing(clip).fps)


def _files(clips: Mapping[str, Clip]) -> Iterator[PathName]:
    return (file for clip in clips.values() for file in clip.files())


def _each(
    function: Callable[[str], Any], clips: Mapping[str, Clip], bad: BadVideos
) -> Iterator[tuple[str, Any]]:
    results = bad.map(function, list(clips), usable_cores(_MOST_THREADS), hosts.spread)
    with Progress("Finding", len(clips), "videos") as progress:
        for done, pair in enumerate(results, start=1):
            progress.update(done)
            yield pair
    bad.require_some_good()


def _coco_video(name: str, found: TimedBoxes, clip: Clip) -> CocoVideo:
    height, width, _ = next(read_frames(with_usual_rate(clip))).rgb(None).shape
    files = [image.name for image in clip.images() if not isinstance(image, np.ndarray)]
    return CocoVideo(name, found.boxes, len(found.times), files, (width, height))
