"""Runs the object pipeline over many videos. A bad one is named at the end, and costs no others."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from bsn_jax.data.annotations.writing import output_files, write_videos
from bsn_jax.data.bad_videos import BadVideos
from bsn_jax.data.boxes import BOXES_FORM, Boxes, write_boxes
from bsn_jax.data.files import PathName, as_path, optional_path, write_json
from bsn_jax.data.outputs import begins_like, check_outputs
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import Clip, as_clip, as_clips
from bsn_jax.media.decoding import Frame, declared_timing, read_frames
from bsn_jax.media.pixels import ImagePixels
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.finding import TimedBoxes, find_in_clip, find_in_images, with_usual_rate
from bsn_jax.objects.formats.coco import COCO_FORM, CocoVideo, write_coco
from bsn_jax.objects.formats.drawing import drawn_file, write_drawn
from bsn_jax.objects.formats.image_sets import ImageSet
from bsn_jax.objects.in_view import in_view
from bsn_jax.objects.programs import images_per_batch
from bsn_jax.objects.query import Query
from bsn_jax.objects.shots import find_shots
from bsn_jax.progress import Progress
from bsn_jax.threads import usable_cores
from bsn_jax.training import hosts

log = logging.getLogger(__name__)

_R = TypeVar("_R")
Videos = PathName | Sequence[PathName] | Mapping[str, Any] | ImageSet
_SHOTS_FORM = begins_like(r'\{\n ".*": \{\n  "cuts": ')
_MAX_THREADS = 16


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
    """Finds and tracks the objects in many videos, and returns their boxes by id.

    Args:
        detector: The trained networks.
        videos: Files or folders, an `ImageSet`, or a mapping from ids to paths or arrays.
        max_boxes: As in `find_objects`.
        labelled: As in `find_objects`.
        ranked: As in `find_objects`.
        min_score: As in `find_objects`.
        skip_bad: Whether a bad video gets a warning, and not a `BadVideosError` at the end.
    """
    bad = BadVideos(len(clips := _clips(videos)), skip_bad)
    query = Query.of(max_boxes, labelled, ranked, min_score)
    found = {name: timed.boxes for name, timed in _find_each(detector, clips, query, bad)}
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
    """Finds and tracks the objects in many videos, and writes each video's boxes as they come.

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
    # A drawn video looks like any other video, so replacing one needs `overwrite`.
    outputs = [
        (path, COCO_FORM if is_coco else BOXES_FORM),
        *((p, lambda _: False) for p in pictures.values()),
        *(output_files(table, clips, as_results=True) if table else ()),
    ]
    hosts.on_first(lambda: check_outputs(outputs, _files(clips), overwrite))

    min_drawn_score = (0.5 if query.rows else 0) if drawn_score is None else drawn_score
    summaries, empty = [], []

    def check(name: str) -> None:
        if table and not _has_times(clip := clips[name]):
            raise InputError(f"{clip.path} has no times, which `summary=` needs. Give `fps=`.")

    def draw(name: str, boxes: Boxes) -> None:
        if pictures:
            shown = boxes.at(boxes.scores >= min_drawn_score)
            write_drawn(pictures[name], with_usual_rate(clips[name]), shown)

    def noted(results: Iterator[tuple[str, TimedBoxes]]) -> Iterator[tuple[str, TimedBoxes]]:
        for name, found in results:
            if not len(found.boxes.frames):
                empty.append(name)
            if table:
                summaries.append(in_view(name, *found, detector.config.tracking.occlusion))
            yield name, found

    def write(results: Iterator[tuple[str, TimedBoxes]]) -> None:
        if is_coco:
            rows = (_coco_video(name, found, clips[name]) for name, found in noted(results))
            write_coco(path, rows, detector.classes if labelled else ())
        else:
            write_boxes(path, ((name, found.boxes) for name, found in noted(results)))
        if table:
            write_videos(table, summaries, as_results=True)

    hosts.write_on_first(write, _find_each(detector, clips, query, bad, check, draw))
    log.info("Wrote the boxes of %d videos to %s.", len(clips) - len(bad.problems), path)
    if empty:
        log.info("No object was found in %s.", some_of(empty))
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
    """Returns, by id, each video's `cuts` (the first frame of each new shot) and `key_frames`.

    Where the frames have times, `cut_seconds` and `key_frame_seconds` give the same in seconds.

    Args:
        videos: As in `find_all_objects`.
        config: A recipe, or its name. Only its `shots` matter.
        output: A JSON file to write the result to.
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

    bad, groups = BadVideos(len(clips), skip_bad), _groups(clips, 1)
    found = dict(_map_groups(lambda names, group_bad: group_bad.map(shots_of, names), groups, bad))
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


def _find_each(
    detector: Detector,
    clips: Mapping[str, Clip],
    query: Query,
    bad: BadVideos,
    check: Callable[[str], object] = lambda _: None,
    draw: Callable[[str, Boxes], object] = lambda *_: None,
) -> Iterator[tuple[str, TimedBoxes]]:
    """Yields the boxes of each good video in order. Images share the detector's batches.

    `check` is called before the work on a video and `draw` after it, and either may refuse it.
    """

    def find_video(name: str) -> TimedBoxes:
        check(name)
        return find_in_clip(detector, clips[name], query)

    def read_image(name: str) -> Frame:
        check(name)
        frame = next(read_frames(with_usual_rate(clips[name])))
        return frame._replace(pixels=ImagePixels(frame.rgb(None)))

    def find_images(names: Sequence[str], group_bad: BadVideos) -> dict[str, TimedBoxes]:
        times = {}

        def frames() -> Iterator[Frame]:
            for name, frame in group_bad.map(read_image, names):
                times[name] = np.array([[frame.start, frame.end]])
                yield frame

        found = zip(find_in_images(detector, frames(), query), times, strict=True)
        return {name: TimedBoxes(boxes, times[name]) for boxes, name in found}

    def find_group(names: Sequence[str], group_bad: BadVideos) -> list[tuple[str, TimedBoxes]]:
        if len(names) > 1:
            found = find_images(names, group_bad)
        else:
            found = dict(group_bad.map(find_video, names))
        drawn = group_bad.map(lambda name: draw(name, found[name].boxes), list(found))
        return [(name, found[name]) for name, _ in drawn]

    return _map_groups(find_group, _groups(clips, images_per_batch()), bad)


def _groups(clips: Mapping[str, Clip], batch: int) -> list[list[str]]:
    """Puts each video in a group alone, and up to `batch` consecutive images in one together."""

    def is_batched(name: str) -> bool:
        with contextlib.suppress(InputError):  # It is reported when the video is read.
            return batch > 1 and len(clips[name].images()) == 1
        return False

    groups = []
    for are_images, neighbours in itertools.groupby(clips, is_batched):
        names, size = list(neighbours), batch if are_images else 1
        groups += [names[first : first + size] for first in range(0, len(names), size)]
    return groups


def _map_groups(
    function: Callable[[Sequence[str], BadVideos], Iterable[tuple[str, _R]]],
    groups: Sequence[Sequence[str]],
    bad: BadVideos,
) -> Iterator[tuple[str, _R]]:
    """Spreads the groups over threads and hosts, and gathers the problems of their videos."""

    def attempt(names: Sequence[str]) -> tuple[list[tuple[str, _R]], dict[str, str]]:
        group_bad = BadVideos(len(names))
        return list(function(names, group_bad)), group_bad.problems

    done = 0
    with Progress("Finding", bad.total, "videos") as progress:
        for results, problems in hosts.spread(attempt, groups, usable_cores(_MAX_THREADS)):
            bad.problems |= problems
            progress.update(done := done + len(results) + len(problems))
            yield from results
    bad.require_some_good()


def _coco_video(name: str, found: TimedBoxes, clip: Clip) -> CocoVideo:
    height, width, _ = next(read_frames(with_usual_rate(clip))).rgb(None).shape
    files = [image.name for image in clip.images() if not isinstance(image, np.ndarray)]
    return CocoVideo(name, found.boxes, len(found.times), files, (width, height))
