"""Scores boxes on the annotated frames: AP and F1 by VOC's rule for detections, and recall."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.videos import classes_of
from bsn_jax.data.boxes import Boxes
from bsn_jax.metrics.detection import PrecisionCurve, precision_curve
from bsn_jax.ops.overlap import iou

Frames = Mapping[tuple[str, int], Boxes]
"""The ground truth is keyed by video and frame. A frame may have no boxes."""


@dataclasses.dataclass(frozen=True)
class BoxScores:
    """Holds the scores of boxes, whose figures are in percent."""

    recall: dict[int, float]
    """Entry n is the recall of non-difficult objects by each frame's best n boxes of any label."""
    curves: dict[str, PrecisionCurve]
    """Each class with non-difficult objects has a curve, if the results have labels."""
    scores: Float[np.ndarray, "n"]
    hits: Bool[np.ndarray, "n"]
    """`scores` and `hits` cover all classes, best first, without rows on difficult objects."""
    objects: int

    def metrics(self) -> dict[str, float]:
        figures = {f"recall@{count}": value for count, value in self.recall.items()}
        if not self.curves:
            return figures
        all_points = {f"AP/{name}": 100 * float(c.area()[0]) for name, c in self.curves.items()}
        eleven = {f"AP11/{name}": 100 * float(c.sampled(11)[0]) for name, c in self.curves.items()}
        means = {"mAP": all_points, "mAP11": eleven}
        figures |= {name: float(np.mean([*by_class.values()])) for name, by_class in means.items()}
        right = np.append(0, self.hits.cumsum())
        f1 = 200 * right / (np.arange(len(right)) + self.objects)
        # No threshold falls between equal scores.
        is_threshold = np.diff(self.scores, prepend=np.inf, append=-np.inf) < 0
        figures |= {
            "precision": float(100 * right[-1] / max(len(self.hits), 1)),
            "recall": float(100 * right[-1] / self.objects),
            "F1": float(f1[-1]),
            "bestF1": float(f1[is_threshold].max()),
        }
        return figures | all_points | eleven


def evaluate_boxes(
    truth: Frames, results: Mapping[str, Boxes], threshold: float = 0.5, labelled: bool = True
) -> BoxScores:
    found = {
        (video, frame): in_frame
        for video, boxes in results.items()
        for frame, in_frame in boxes.by(boxes.frames).items()
    }
    pairs = [(boxes, found.get(key, Boxes.of([]))) for key, boxes in truth.items()]
    # With the frames numbered through, each is a "video" of the shared matcher.
    true, guessed = (
        Boxes.joined([b._replace(frames=np.full(len(b.frames), i)) for i, b in enumerate(side)])
        for side in zip(*pairs, strict=True)
    )
    curves: dict[str, PrecisionCurve] = {}
    scores, hits = [np.empty(0)], [np.empty(0, bool)]
    if labelled:
        wanted = classes_of(true.labels[~true.difficult])
        for name in dict.fromkeys([*wanted, *guessed.labels]):
            objects, rows = true.at(true.labels == name), guessed.at(guessed.labels == name)
            by_frame = objects.by(objects.frames)
            corners = {frame: boxes.corners for frame, boxes in by_frame.items()}
            difficult = {frame: boxes.difficult for frame, boxes in by_frame.items()}
            predictions = rows.frames, rows.corners, rows.scores
            curve = precision_curve(corners, *predictions, np.array([threshold]), difficult)
            scores.append(-np.sort(-rows.scores)[~curve.ignored[:, 0]])
            hits.append(curve.hits[~curve.ignored])
            curves |= {name: curve} if name in wanted else {}
    needed = np.concatenate([_boxes_needed(*pair, threshold) for pair in pairs])
    recall = {n: 100 * float(np.mean(needed <= n)) for n in (1, 5, 20, 100)}
    order = np.argsort(-np.concatenate(scores), kind="stable")
    ranked = np.concatenate(scores)[order], np.concatenate(hits)[order]
    return BoxScores(recall, curves, *ranked, len(needed))


def _boxes_needed(truth: Boxes, found: Boxes, threshold: float) -> np.ndarray:
    ranked = found.corners[np.argsort(-found.scores, kind="stable")]
    reaches = iou(truth.corners[~truth.difficult], ranked) >= threshold
    return np.where(reaches, np.arange(1, len(ranked) + 1), np.inf).min(axis=1, initial=np.inf)
