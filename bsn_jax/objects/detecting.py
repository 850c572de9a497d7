"""Runs the detector on the key frames of a stream of frames, a batch at a time."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from bsn_jax.media.decoding import Frame
from bsn_jax.media.images import Image
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.programs import images_per_batch
from bsn_jax.objects.query import Query
from bsn_jax.objects.rows import boxes_to_track
from bsn_jax.objects.tracking.following import DetectedFrame, KeyFrame
from bsn_jax.objects.tracking.tracker import SquareFrame

MAX_WAITING_BYTES = 2**27
"""A batch goes to the device unfilled once its frames take this much memory."""


def detect_key_frames(
    detector: Detector, query: Query, frames: Iterable[Frame], is_key: Callable[[int], bool]
) -> Iterator[DetectedFrame]:
    """Yields every frame in order, and with each key frame the boxes that were found in it.

    While a batch of key frames fills, the frames between them wait at the tracker's small size.
    """
    waiting: list[tuple[float, Image | SquareFrame]] = []
    keys = size = 0
    for index, frame in enumerate(frames):
        if is_key(index):
            waiting.append((frame.start, image := frame.rgb(None)))
            keys, size = keys + 1, size + image.nbytes
        elif waiting:
            waiting.append((frame.start, square := _square(frame)))
            size += square.pixels.nbytes
        else:
            yield DetectedFrame(frame.start, functools.partial(_square, frame), None)
        if keys == images_per_batch() or size >= MAX_WAITING_BYTES:
            yield from _released(detector, query, waiting)
            waiting, keys, size = [], 0, 0
    if waiting:
        yield from _released(detector, query, waiting)


def _released(
    detector: Detector, query: Query, waiting: Sequence[tuple[float, Image | SquareFrame]]
) -> Iterator[DetectedFrame]:
    images = [picture for _, picture in waiting if not isinstance(picture, SquareFrame)]
    key_frames = iter(_detect(detector, query, images))
    for seconds, picture in waiting:
        key = None if isinstance(picture, SquareFrame) else next(key_frames)
        yield DetectedFrame(seconds, functools.partial(SquareFrame.of, picture), key)


def _detect(detector: Detector, query: Query, images: Sequence[Image]) -> list[KeyFrame]:
    count = max(detector.config.detection.boxes, query.rows or 0)
    ranked = detector.propose(detector.ranker_inputs(images, images_per_batch()), images, count)
    if query.labelled:
        all_scores = detector.class_scores(images, ranked)
    else:
        all_scores = [found.objectness[:, None] for found in ranked]
    key_frames = []
    for found, scores in zip(ranked, all_scores, strict=True):
        rows = boxes_to_track(detector, query, found.boxes, scores)
        key_frames.append(KeyFrame(found.boxes[rows], scores[rows], found.refine))
    return key_frames


def _square(frame: Frame) -> SquareFrame:
    return SquareFrame.of(frame.rgb(None))
