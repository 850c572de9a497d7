"""Which predictions are right. Time and memory grow with the pairs that overlap or lie near."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.data.annotations.points import are_points
from bsn_jax.ops.overlap import iou

_ALL_PAIRS = 2**14
"""Up to this many pairs, comparing them all is quicker than sorting."""
_ROUNDING = 1e-6
"""Points that are a tolerance apart must match, however their seconds were rounded."""


class Pairs(NamedTuple):
    """Lists the predictions and instances that overlap, sorted by prediction and then instance."""

    rows: Int[np.ndarray, "pairs"]
    instances: Int[np.ndarray, "pairs"]
    overlaps: Float[np.ndarray, "pairs"]

    @classmethod
    def of(cls, overlap: Float[np.ndarray, "n instances"], least: float) -> "Pairs":
        rows, instances = np.nonzero(overlap >= least)
        return cls(rows, instances, overlap[rows, instances])

    def where(self, keep: Bool[np.ndarray, "pairs"]) -> "Pairs":
        return Pairs(*(column[keep] for column in self))

    def in_order(self) -> "Pairs":
        order = np.lexsort([self.instances, self.rows])
        return Pairs(*(column[order] for column in self))


def alike(
    predictions: Float[np.ndarray, "n 2"],
    truth: Float[np.ndarray, "m 2"],
    least: float,
    tolerance: float,
) -> Pairs:
    """Returns the segments that overlap, and the points that lie near each other."""
    kinds = overlapping(predictions, truth, least), near(predictions, truth, tolerance)
    return Pairs(*map(np.concatenate, zip(*kinds, strict=True))).in_order()


def near(
    predictions: Float[np.ndarray, "n 2"], truth: Float[np.ndarray, "m 2"], tolerance: float
) -> Pairs:
    """Returns the pairs of points that are at most `tolerance` apart.

    Their overlap is from 1 to 2, so it passes any threshold, and is higher for a nearer pair.
    """
    ours, theirs = np.flatnonzero(are_points(predictions)), np.flatnonzero(are_points(truth))
    reach = tolerance + _ROUNDING
    windows = predictions[ours] + np.array([[-reach, reach]])
    rows, instances = _beginning_within(windows, truth[theirs], 0.0, "left")
    rows, instances = ours[rows], theirs[instances]
    distances = np.abs(predictions[rows, 0] - truth[instances, 0])
    return Pairs(rows, instances, 2 - (distances / reach).clip(max=1)).in_order()


def overlapping(
    predictions: Float[np.ndarray, "n corners"], truth: Float[np.ndarray, "m corners"], least: float
) -> Pairs:
    """Returns the pairs whose IoU is at least `least`, which is above 0."""
    if len(predictions) * len(truth) <= _ALL_PAIRS or truth.shape[1] != 2:
        return Pairs.of(iou(predictions, truth), least)
    # Of two segments that overlap, one begins within the other.
    rows, later = _beginning_within(predictions, truth, least, "left")
    earlier, more_rows = _beginning_within(truth, predictions, least, "right")
    rows, instances = np.append(rows, more_rows), np.append(later, earlier)
    (starts, ends), (true_starts, true_ends) = predictions[rows].T, truth[instances].T
    shared = np.minimum(ends, true_ends) - np.maximum(starts, true_starts)
    union = (ends - starts) + (true_ends - true_starts) - shared
    pairs = Pairs(rows, instances, shared / np.where(union > 0, union, 1))
    return pairs.where(pairs.overlaps >= least).in_order()


def _beginning_within(
    outer: Float[np.ndarray, "n 2"], inner: Float[np.ndarray, "m 2"], least: float, side: Any
) -> tuple[Int[np.ndarray, "pairs"], Int[np.ndarray, "pairs"]]:
    """Finds the pairs in which `inner` begins early enough within `outer` for an IoU of `least`."""
    order, (starts, ends) = np.argsort(inner[:, 0]), outer.T
    firsts = inner[order, 0].searchsorted(starts, side)
    latest = ends - 0.999 * least * (ends - starts)
    counts = np.maximum(inner[order, 0].searchsorted(latest, "right") - firsts, 0)
    places = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
    return np.repeat(np.arange(len(outer)), counts), order[places]


def partners(
    pairs: Pairs, rows: int, thresholds: Float[np.ndarray, "thresholds"]
) -> Int[np.ndarray, "{rows} thresholds"]:
    """Gives each prediction in turn the free instance of highest IoU, if that is high enough.

    The result is that instance's index, or −1.
    """
    taken = np.full((rows, len(thresholds)), -1)
    order = np.lexsort([-pairs.overlaps, pairs.rows])
    for column, threshold in enumerate(thresholds.tolist()):
        eligible, used = order[pairs.overlaps[order] >= threshold], set()
        offers = zip(pairs.rows[eligible].tolist(), pairs.instances[eligible].tolist(), strict=True)
        for row, group in itertools.groupby(offers, lambda offer: offer[0]):
            if (free := next((i for _, i in group if i not in used), None)) is not None:
                taken[row, column] = free
                used.add(free)
    return taken
