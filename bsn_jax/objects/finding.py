"""All stages together: from a video or an image to its boxes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bsn_jax.data.boxes import Boxes
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip, as_clip
from bsn_jax.media.decoding import Frame, declared_timing, read_frames
from bsn_jax.media.images import Image
from bsn_jax.objects.detector import NO_BOXES, Detector
from bsn_jax.objects.shots import find_shots
from bsn_jax.objects.tracking.tracks import (
    FrameDetector,
    KeyFrame,
    TrackedSpan,
    follow,
    pooled_scores,
    surviving,
    track_means,
)
from bsn_jax.ops.proposals import Detections
from bsn_jax.ops.suppression import Picks, greedy_picks

USUAL_FPS = 25.0
"""For frames without times. It decides how long an occlusion is, and a drawn video's rate."""
RANKED_ROWS = 20
_TRACKED_SHARE = 0.25
"""Of the cut. Boxes from this chance on are tracked, since their tracks may yet prove them."""


@dataclasses.dataclass(frozen=True)
class Query:
    """What is asked of a detector."""

    rows: int | None = None
    """The length of a frame's ranked list. With None, the answer is the likely boxes."""
    labelled: bool = True
    min_score: float | None = None

    @classmethod
    def of(
        cls, max_boxes: int | None, labelled: bool, ranked: bool, min_score: float | None
    ) -> "Query":
        if max_boxes is not None and max_boxes < 1:
            raise InputError(f"max_boxes must be at least 1, not {max_boxes}.")
        return cls(
            max_boxes or (RANKED_ROWS if ranked or not labelled else None), labelled, min_score
        )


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

    It gives the boxes that are likely right, and their scores are the chances of that.

    Args:
        detector: The trained networks.
        video: A file, a folder of frames, or a uint8 array of one image or of frames.
        max_boxes: The length of a frame's ranked list, by default 20. It implies `ranked`.
        labelled: If false, the boxes are a ranked list of proposals without a class.
        ranked: Whether to give each frame's best candidates instead, best first, as for mAP.
        min_score: Rows with a lower score are left out, in place of the detector's own cut.
    """
    return find_in_clip(
        detector, as_clip(video), Query.of(max_boxes, labelled, ranked, min_score)
    ).boxes


def find_in_clip(detector: Detector, clip: Clip, query: Query) -> TimedBoxes:
    times: list[tuple[float, float]] = []

    def frames() -> Iterator[Frame]:
        times.clear()
        for frame in read_frames(with_usual_rate(clip)):
            times.append((frame.start, frame.end))
            yield frame

    if query.rows is None and query.min_score is not None:
        calibration = detector.calibration._replace(cut=query.min_score)
        detector = dataclasses.replace(detector, calibration=calibration)
    detect_frame = functools.partial(_key_frame, detector, query)
    if detector.config.tracking.enabled and len(clip.images()) != 1:
        shots = _tracked_shots(detector, frames, detect_frame)
    else:
        shots = _separate_frames(frames(), detect_frame)
    rows_of = functools.partial(_ranked_rows, query) if query.rows else _likely_rows
    boxes = Boxes.joined([Boxes.joined([*rows_of(detector, shot)]) for shot in shots])
    return TimedBoxes(boxes.at(boxes.scores >= (query.min_score or 0)), np.array(times))


def with_usual_rate(clip: Clip) -> Clip:
    """Images and raw streams that have no rate get one."""
    return clip if declared_timing(clip).fps else as_clip(clip, USUAL_FPS)


def _key_frame(detector: Detector, query: Query, image: Image, followed: np.ndarray) -> KeyFrame:
    config, size = detector.config.detection, (image.shape[1], image.shape[0])
    count = max(config.boxes, query.rows or 0)
    ranked = detector.propose(detector.ranker_input(image), size, count, followed)
    scores = detector.class_scores(image, ranked) if query.labelled else ranked.objectness[:, None]
    best = scores.max(axis=1)
    if query.rows:
        rows = np.sort(np.argsort(-best, kind="stable")[: max(query.rows, RANKED_ROWS)])
    else:
        is_possible = _chances(detector, best) >= _TRACKED_SHARE * detector.calibration.cut
        allowed = is_possible[:, None] & (
            np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
        )
        rows = _suppressed(ranked.boxes, allowed, scores, count, config.overlap)[0]
    return KeyFrame(ranked.boxes[rows], scores[rows], ranked.refined)


def _separate_frames(
    frames: Iterable[Frame], detect_frame: FrameDetector
) -> Iterator[list[TrackedSpan]]:
    tracks = 0
    for index, frame in enumerate(frames):
        boxes, scores, _ = detect_frame(frame.rgb(None), NO_BOXES)
        yield [
            TrackedSpan(index, np.arange(tracks, tracks := tracks + len(boxes)), scores, [boxes])
        ]


def _tracked_shots(
    detector: Detector, frames: Callable[[], Iterable[Frame]], detect_frame: FrameDetector
) -> Iterator[list[TrackedSpan]]:
    config = detector.config
    shots, keys = find_shots(frames(), config.shots), set()
    for first, end in itertools.pairwise([*shots.key_frames, len(shots.seconds)]):
        parts = math.ceil((end - first) / (config.tracking.longest or end))
        keys |= {first + (end - first) * part // parts for part in range(parts)}
    if config.tracking.longest:  # The tracker's error can be corrected only between key frames.
        keys |= {end - 1 for end in (*shots.cuts, len(shots.seconds))}
    return follow(frames(), keys, {*shots.cuts, *shots.jumps}, detect_frame, config.tracking)


def _likely_rows(detector: Detector, shot: list[TrackedSpan]) -> Iterator[Boxes]:
    """A track has one label. One that the next key frame lacks is taken to end halfway there."""
    names, masks = np.array(detector.classes, object), surviving(shot, detector.config.tracking)
    parts = shot, [*shot[1:], shot[-1]], track_means(shot), pooled_scores(shot), masks
    for span, after, means, scores, mask in zip(*parts, strict=True):
        labels = means.argmax(axis=1)
        chances = _chances(detector, scores[np.arange(len(labels)), labels])
        mask[len(mask) // 2 + 1 :] &= np.isin(span.tracks, after.tracks)[None]
        frames, rows = np.nonzero(mask & (chances >= detector.calibration.cut)[None])
        corners = np.array(span.boxes)[frames, rows]
        yield Boxes.of(
            corners, names[labels[rows]], span.first + frames, chances[rows], span.tracks[rows]
        )


def _ranked_rows(query: Query, detector: Detector, shot: list[TrackedSpan]) -> Iterator[Boxes]:
    names = np.array(detector.classes if query.labelled else [""], object)
    overlap = detector.config.detection.overlap if query.labelled else math.inf
    masks = surviving(shot, detector.config.tracking)
    for span, scores, mask in zip(shot, pooled_scores(shot), masks, strict=True):
        for frame, (boxes, valid) in enumerate(zip(span.boxes, mask, strict=True), span.first):
            allowed = np.broadcast_to(valid[:, None], scores.shape)
            rows, labels = _suppressed(boxes, allowed, scores, query.rows or RANKED_ROWS, overlap)
            yield Boxes.of(
                boxes[rows], names[labels], frame, scores[rows, labels], span.tracks[rows]
            )


def _chances(detector: Detector, scores: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
    return detector.calibration.of_logs(np.log(np.maximum(scores, 1e-30)))


def _suppressed(
    boxes: Float[np.ndarray, "n 4"],
    allowed: Bool[np.ndarray, "n classes"],
    scores: Float[np.ndarray, "n classes"],
    count: int,
    overlap: float,
) -> tuple[np.ndarray, np.ndarray]:
    """NMS per class. Gives the rows and the classes of the picks, best first."""
    padding = (0, -len(boxes) % RANKED_ROWS), (0, 0)  # Few sizes, for few compilations.
    inputs = (np.pad(part, padding) for part in (boxes.astype("f"), allowed, scores.astype("f")))
    picks, picked_scores = jax.device_get(_suppress(*inputs, count, overlap))
    return np.divmod(picks[picked_scores > -np.inf], scores.shape[1])


@functools.partial(jax.jit, static_argnums=(3, 4))
def _suppress(
    boxes: Float[Array, "n 4"],
    allowed: Bool[Array, "n classes"],
    scores: Float[Array, "n classes"],
    count: int,
    overlap: float,
) -> Picks:
    classes = scores.shape[1]
    labels = jnp.tile(jnp.arange(classes), len(boxes))
    rows = Detections(boxes.repeat(classes, axis=0), scores.ravel(), allowed.ravel(), labels)
    return greedy_picks(rows, count, overlap)
