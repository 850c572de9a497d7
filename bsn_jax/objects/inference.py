"""Runs the object pipeline over many videos. A bad one is named at the end, and costs no others."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bsn_jax.data.bad_videos import BadVideos
from bsn_jax.data.boxes import BOXES_FORM, Boxes, write_boxes
from bsn_jax.data.clips import Clip, as_clip, as_clips
from bsn_jax.data.files import PathName, as_path, optional_path, write_json
from bsn_jax.data.outputs import begins_like, check_outputs
from bsn_jax.data.timing import Timing
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.finding import USUAL_FPS, find_objects
from bsn_jax.objects.formats.coco import COCO_FORM, CocoVideo, write_coco
from bsn_jax.objects.formats.drawing import drawn_file, write_drawn
from bsn_jax.objects.formats.image_sets import ImageSet
from bsn_jax.objects.shots import find_shots
from bsn_jax.progress import Progress
from bsn_jax.threads import usable_cores
from bsn_jax.training import hosts
from bsn_jax.video.decoding import read_frames

log = logging.getLogger(__name__)

Videos = PathName | Mapping[str, Any] | ImageSet
_SHOTS_FORM = begins_like(r'\{\n ".*": \{\n  "cuts": ')
_MOST_THREADS = 16


def find_all_objects(
    detector: Detector,
    videos: Videos,
    max_boxes: int = 20,
    labelled: bool = True,
    *,
    skip_bad: bool = False,
) -> dict[str, Boxes]:
    """As `find_objects`, for many videos, by id.

    Args:
        detector: The trained networks.
        videos: A file or folder, an `ImageSet`, or a mapping from ids to paths or arrays.
        max_boxes: The most rows to give for a frame.
        labelled: If false, the boxes are proposals without a class.
        skip_bad: Whether a bad video gets a warning, and not a `BadVideosError` at the end.
    """
    bad = BadVideos(len(clips := _clips(videos)), skip_bad)
    found = dict(_each(lambda n: find_objects(detector, clips[n], max_boxes, labelled), clips, bad))
    bad.report(found)
    return found


def write_objects(
    detector: Detector,
    videos: Videos,
    output: PathName,
    max_boxes: int = 20,
    labelled: bool = True,
    *,
    min_score: float = 0,
    drawn: PathName | None = None,
    drawn_score: float = 0.5,
    fps: float | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> None:
    """As `find_all_objects`, but writes each video's boxes as they come.

    Args:
        detector: The trained networks.
        videos: As in `find_all_objects`.
        output: A CSV file, or a .json file for COCO's form.
        max_boxes: The most rows to give for a frame.
        labelled: If false, the boxes are proposals without a class.
        min_score: Rows with a lower score are left out.
        drawn: A folder for copies of the videos with their boxes drawn.
        drawn_score: Only boxes from this score on are drawn.
        fps: The rate at which separate frames are drawn.
        skip_bad: As in `find_all_objects`.
        overwrite: Whether an output may replace an input, a video, or a file of another form.
    """
    clips, path, folder = _clips(videos, Timing(fps=fps).fps), as_path(output), optional_path(drawn)
    is_coco, bad = path.suffix.lower() == ".json", BadVideos(len(clips), skip_bad)
    pictures = (
        {name: drawn_file(folder, name, clip) for name, clip in clips.items()} if folder else {}
    )
    # Nothing tells a drawn video from the user's own.
    outputs = [
        (path, COCO_FORM if is_coco else BOXES_FORM),
        *((p, lambda _: False) for p in pictures.values()),
    ]
    hosts.on_first(lambda: check_outputs(outputs, _files(clips), overwrite))

    def find(name: str) -> Boxes:
        boxes = find_objects(detector, clips[name], max_boxes, labelled)
        boxes = boxes.at(boxes.scores >= min_score)
        if pictures:
            write_drawn(pictures[name], clips[name], boxes.at(boxes.scores >= drawn_score))
        return boxes

    def write(found: Iterator[tuple[str, Boxes]]) -> None:
        if is_coco:
            rows = (_coco_video(name, boxes, clips[name]) for name, boxes in found)
            write_coco(path, rows, detector.classes if labelled else ())
        else:
            write_boxes(path, found)

    hosts.write_on_first(write, _each(find, clips, bad))
    log.info("Wrote the boxes of %d videos to %s.", len(clips) - len(bad.problems), path)
    bad.report()


def find_all_shots(
    videos: Videos,
    config: str | ObjectsConfig = "default",
    *,
    output: PathName | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> dict[str, dict[str, list[int]]]:
    """By id, each video's `cuts` (the first frame of each new shot) and its `key_frames`.

    Args:
        videos: As in `find_all_objects`.
        config: A recipe, or its name. Only its `shots` matter.
        output: A JSON file for the same.
        skip_bad: As in `find_all_objects`.
        overwrite: Whether that file may replace an input, or a file of another form.
    """
    clips, path, settings = _clips(videos), optional_path(output), get_config(config).shots
    hosts.on_first(lambda: check_outputs([(path, _SHOTS_FORM)], _files(clips), overwrite))

    def shots_of(name: str) -> dict[str, list[int]]:
        shots = find_shots(read_frames(clips[name]), settings)
        return {"cuts": shots.cuts, "key_frames": shots.key_frames}

    found = dict(_each(shots_of, clips, bad := BadVideos(len(clips), skip_bad)))
    if path:
        hosts.on_first(lambda: write_json(path, found))
        log.info("Wrote the shots of %d videos to %s.", len(found), path)
    bad.report(found)
    return found


def _clips(videos: Videos, fps: float | None = None) -> dict[str, Clip]:
    clips = videos.clips if isinstance(videos, ImageSet) else as_clips(videos)
    return {name: as_clip(clip, fps or USUAL_FPS) for name, clip in clips.items()}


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


def _coco_video(name: str, boxes: Boxes, clip: Clip) -> CocoVideo:
    height, width, _ = next(read_frames(clip)).rgb(None).shape
    files = [image.name for image in clip.images() if not isinstance(image, np.ndarray)]
    return CocoVideo(name, boxes, files, (width, height))
