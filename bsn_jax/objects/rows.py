"""Chooses the rows of the answer, from a key frame's candidates and from a shot's tracks.

This runs on the host. A frame has a few dozen boxes, which is less work than a call to a device.
"""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.data.boxes import Boxes
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.query import RANKED_ROWS, Query
from bsn_jax.objects.tracking.tracks import TrackedSpan, pooled_scores, surviving, track_means
from bsn_jax.ops.overlap import iou

_TRACKED_SHARE = 0.25
"""Boxes are tracked from this share of the cut on, since their tracks may yet prove them right."""
_ROUNDING = 1e-6


def boxes_to_track(
    detector: Detector,
    query: Query,
    boxes: Float[np.ndarray, "n 4"],
    scores: Float[np.ndarray, "n classes"],
) -> Int[np.ndarray, "chosen"]:
    """Returns the rows of a key frame's candidates that may end up in the answer."""
    best = scores.max(axis=1)
    if query.rows:
        return np.sort(np.argsort(-best, kind="stable")[: max(query.rows, RANKED_ROWS)])
    is_possible = detector.chances(best) >= _TRACKED_SHARE * query.cut(detector.calibration.cut)
    is_best_class = np.arange(scores.shape[1])[None] == scores.argmax(axis=1)[:, None]
    allowed = is_possible[:, None] & is_best_class
    return class_picks(boxes, allowed, scores, len(boxes), detector.config.detection.overlap)[0]


def shot_rows(detector: Detector, query: Query, shot: list[TrackedSpan]) -> Boxes:
    """Returns the answer to the query for all frames of one shot."""
    boxes = Boxes.joined([*(_ranked_rows if query.rows else _likely_rows)(detector, query, shot)])
    return boxes.at(boxes.scores >= (query.min_score or 0))


def class_picks(
    boxes: Float[np.ndarray, "n 4"],
    allowed: Bool[np.ndarray, "n classes"],
    scores: Float[np.ndarray, "n classes"],
    count: int,
    overlap: float,
) -> tuple[Int[np.ndarray, "picks"], Int[np.ndarray, "picks"]]:
    """Returns the rows and the classes that `greedy_nms` would keep, best first."""
    suppresses = iou(boxes, boxes) >= max(overlap - _ROUNDING, _ROUNDING)
    np.fill_diagonal(suppresses, True)
    remaining, picks = np.where(allowed, scores, -np.inf), list[int]()
    while len(picks) < count and remaining.max(initial=-np.inf) > -np.inf:
        picks.append(int(remaining.argmax()))
        row, label = divmod(picks[-1], scores.shape[1])
        remaining[suppresses[row], label] = -np.inf
    return np.divmod(np.array(picks, int), scores.shape[1])


def _likely_rows(detector: Detector, query: Query, shot: list[TrackedSpan]) -> Iterator[Boxes]:
    """Yields the boxes whose chance reaches the cut, with one label for each track.

    A track that the next key frame lacks is taken to end halfway there.
    """
    names, masks = np.array(detector.classes, object), surviving(shot, detector.config.tracking)
    parts = shot, [*shot[1:], shot[-1]], track_means(shot), pooled_scores(shot), masks
    for span, next_span, means, scores, mask in zip(*parts, strict=True):
        labels = means.argmax(axis=1)
        chances = detector.chances(scores[np.arange(len(labels)), labels])
        mask[len(mask) // 2 + 1 :] &= np.isin(span.tracks, next_span.tracks)[None]
        frames, rows = np.nonzero(mask & (chances >= query.cut(detector.calibration.cut))[None])
        corners = np.array(span.boxes)[frames, rows]
        yield Boxes.of(
            corners, names[labels[rows]], span.first + frames, chances[rows], span.tracks[rows]
        )


def _ranked_rows(detector: Detector, query: Query, shot: list[TrackedSpan]) -> Iterator[Boxes]:
    """Yields each frame's best pairs of a box and a class, with their raw scores."""
    names = np.array(detector.classes if query.labelled else [""], object)
    overlap = detector.config.detection.overlap if query.labelled else math.inf
    masks = surviving(shot, detector.config.tracking)
    for span, scores, mask in zip(shot, pooled_scores(shot), masks, strict=True):
        for frame, (boxes, valid) in enumerate(zip(span.boxes, mask, strict=True), span.first):
            allowed = np.broadcast_to(valid[:, None], scores.shape)
            rows, labels = class_picks(boxes, allowed, scores, query.rows or RANKED_ROWS, overlap)
            yield Boxes.of(
                boxes[rows], names[labels], frame, scores[rows, labels], span.tracks[rows]
            )
