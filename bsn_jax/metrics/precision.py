"""Average precision (AP) of one class, for segments or boxes."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.ops.overlap import iou


class PrecisionCurve(NamedTuple):
    """A row for each prediction, best first."""

    hits: Bool[np.ndarray, "n thresholds"]
    envelope: Float[np.ndarray, "n thresholds"]
    """The highest precision from this row on."""
    instances: int

    def area(self) -> Float[np.ndarray, "thresholds"]:
        return (self.envelope * self.hits).sum(axis=0) / self.instances

    def sampled(self, points: int) -> Float[np.ndarray, "thresholds"]:
        """The mean at evenly spaced recalls: VOC2007 takes 11, and COCO 101."""
        # In whole numbers, since 3 / 10 falls short of 3 × 0.1.
        reached, wanted = (
            self.hits.cumsum(axis=0) * (points - 1),
            np.arange(points) * self.instances,
        )
        columns = zip(reached.T, self.envelope.T, strict=True)
        return np.array([np.append(p, 0)[r.searchsorted(wanted)].mean() for r, p in columns])


def precision_curve(
    truths: Mapping[int, Float[np.ndarray, "_ corners"]],
    videos: Int[np.ndarray, "n"],
    predictions: Float[np.ndarray, "n corners"],
    scores: Float[np.ndarray, "n"],
    thresholds: Float[np.ndarray, "thresholds"],
    difficult: Mapping[int, Bool[np.ndarray, "_"]] | None = None,
) -> PrecisionCurve:
    """`truths` holds the instances by the number of their video or image.

    The rule is ActivityNet's or, with `difficult`, VOC's. Equal scores keep their order.
    """
    order = np.argsort(-scores, kind="stable")
    rows_of = collections.defaultdict(list)
    for row, video in enumerate(videos[order].tolist()):
        rows_of[video].append(row)
    hits, ignored = np.zeros((2, len(order), len(thresholds)), bool)
    for video in truths.keys() & rows_of.keys():
        rows = rows_of[video]
        overlap = iou(predictions[order[rows]], truths[video])
        if difficult is not None:
            # A prediction may claim only its nearest instance, and a difficult one excuses it.
            nearest = np.arange(overlap.shape[1]) == overlap.argmax(axis=1)[:, None]
            ignored[rows] = (overlap * nearest * difficult[video]).max(axis=1)[
                :, None
            ] >= thresholds
            overlap = overlap * nearest * ~difficult[video]
        hits[rows] = _true_positives(overlap, thresholds)
    precision = hits.cumsum(axis=0) / np.maximum((~ignored).cumsum(axis=0), 1)
    envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    excused = sum(int(flags.sum()) for flags in (difficult or {}).values())
    return PrecisionCurve(hits, envelope, sum(map(len, truths.values())) - excused)


def _true_positives(
    overlap: Float[np.ndarray, "n instances"], thresholds: Float[np.ndarray, "thresholds"]
) -> Bool[np.ndarray, "n thresholds"]:
    """In turn, each prediction takes the free instance of highest IoU, if that is high enough."""
    hits = np.zeros((len(overlap), len(thresholds)), bool)
    free = np.ones((len(thresholds), overlap.shape[1]), bool)
    for row in np.flatnonzero(overlap.max(axis=1) >= thresholds.min()):
        offers = np.where(free, overlap[row], -1)
        hits[row] = offers.max(axis=1) >= thresholds
        free[hits[row], offers.argmax(axis=1)[hits[row]]] = False
    return hits
