"""Average precision (AP) of one class, by ActivityNet's rule."""

import collections
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.ops.overlap import iou


def average_precision(
    truths: Mapping[int, Float[np.ndarray, "_ 2"]],
    videos: Int[np.ndarray, "n"],
    segments: Float[np.ndarray, "n 2"],
    scores: Float[np.ndarray, "n"],
    thresholds: Float[np.ndarray, "thresholds"],
) -> Float[np.ndarray, "thresholds"]:
    """The area under the precision envelope. `truths` holds the instances by video number.

    Predictions with equal scores keep their order.
    """
    order = np.argsort(-scores, kind="stable")
    rows_of = collections.defaultdict(list)
    for row, video in enumerate(videos[order].tolist()):
        rows_of[video].append(row)
    hits = np.zeros((len(order), len(thresholds)), bool)
    for video in truths.keys() & rows_of.keys():
        rows = rows_of[video]
        hits[rows] = _true_positives(iou(segments[order[rows]], truths[video]), thresholds)
    precision = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
    envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    return (envelope * hits).sum(axis=0) / sum(map(len, truths.values()))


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
