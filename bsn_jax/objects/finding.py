"""Runs all stages on one video, from its frames to its boxes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.boxes import Boxes
from bsn_jax.media.clips import Clip, as_clip
from bsn_jax.media.decoding import Frame, declared_timing, read_frames
from bsn_jax.objects.detecting import detect_key_frames
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.query import Query
from bsn_jax.objects.rows import shot_rows
from bsn_jax.objects.shots import Shots, find_shots
from bsn_jax.objects.tracking.following import follow
from bsn_jax.objects.tracking.tracker import compile_tracker
from bsn_jax.objects.tracking.tracks import TrackedSpan, link
from bsn_jax.threads import meanwhile

USUAL_FPS = 25.0
"""The rate of frames without times. It times occlusions, and drawn videos play at it."""


class TimedBoxes(NamedTuple):
    boxes: Boxes
    times: Float[np.ndarray, "frames 2"]
    """The seconds at which each frame of the video starts and ends."""


def find_objects(
    detector: Detector,
    video: Any,
    max_boxes: int | None = None,
    labelled: bool = True,
    *,
    ranked: bool = False,
    min_score: float | None = None,
) -> Boxes:
    """Finds and tracks the objects in one video or image.

    It returns the boxes that are likely right, and each score is the chance of that.

    Args:
        detector: The trained networks.
        video: A file, a folder of frames, or a uint8 array of one image or of frames.
        max_boxes: The length of a frame's ranked list, by default 20. It implies `ranked`.
        labelled: If false, the boxes are a ranked list of proposals without a class.
        ranked: Whether to give each frame's best candidates instead, best first, as for mAP.
        min_score: Rows with a lower score are left out. It replaces the detector's cut.
    """
    query = Query.of(max_boxes, labelled, ranked, min_score)
    return find_in_clip(detector, as_clip(video), query).boxes


def find_in_clip(detector: Detector, clip: Clip, query: Query) -> TimedBoxes:
    """Finds the boxes of one video. Tracking decodes it twice, first to find its shots."""
    times: list[tuple[float, float]] = []

    def frames() -> Iterator[Frame]:
        times.clear()
        for frame in read_frames(with_usual_rate(clip)):
            times.append((frame.start, frame.end))
            yield frame

    if detector.config.tracking.enabled and len(clip.images()) != 1:
        with meanwhile(compile_tracker):
            return TimedBoxes(_tracked_boxes(detector, query, frames), np.array(times))
    parts, tracks = [], 0
    for index, (boxes, track_count) in enumerate(_separate_boxes(detector, query, frames())):
        parts.append(boxes._replace(frames=boxes.frames + index, tracks=boxes.tracks + tracks))
        tracks += track_count
    return TimedBoxes(Boxes.joined(parts), np.array(times))


def find_in_images(detector: Detector, images: Iterable[Frame], query: Query) -> list[Boxes]:
    """Finds the boxes of unrelated images, which go through the detector in batches."""
    return [boxes for boxes, _ in _separate_boxes(detector, query, images)]


def with_usual_rate(clip: Clip) -> Clip:
    """Gives a frame rate to images and raw streams that have none."""
    return clip if declared_timing(clip).fps else as_clip(clip, USUAL_FPS)


def _separate_boxes(
    detector: Detector, query: Query, frames: Iterable[Frame]
) -> Iterator[tuple[Boxes, int]]:
    """Yields each frame's boxes, as if it were a video by itself, and its count of tracks."""
    for _, _, key in detect_key_frames(detector, query, frames, lambda _: True):
        assert key
        span = TrackedSpan(0, np.arange(len(key.boxes)), key.scores, [key.boxes])
        yield shot_rows(detector, query, [span]), len(key.boxes)


def _tracked_boxes(
    detector: Detector, query: Query, frames: Callable[[], Iterable[Frame]]
) -> Boxes:
    config = detector.config.tracking
    shots = find_shots(frames(), detector.config.shots)
    cuts = {*shots.cuts, *shots.jumps}
    keys = _key_frames(shots, config.longest) | cuts
    spans = follow(detect_key_frames(detector, query, frames(), keys.__contains__), cuts, config)
    return Boxes.joined([shot_rows(detector, query, shot) for shot in link(spans, config)])


def _key_frames(shots: Shots, longest: int) -> set[int]:
    """Adds key frames until they are at most `longest` apart, and one at the end of each shot."""
    keys = set()
    for first, end in itertools.pairwise([*shots.key_frames, len(shots.seconds)]):
        parts = math.ceil((end - first) / (longest or end))
        keys |= {first + (end - first) * part // parts for part in range(parts)}
    if longest:  # The tracker's error can be corrected only between key frames.
        keys |= {end - 1 for end in (*shots.cuts, len(shots.seconds))}
    return keys
