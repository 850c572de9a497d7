"""Average recall against the average number of proposals (AR@AN)."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from bsn_jax.ops.overlap import iou


@dataclasses.dataclass(frozen=True, eq=False)
class Matches:
    """For each instance and tIoU threshold, how many of its video's proposals it takes."""

    needed: Float[np.ndarray, "instances thresholds"]
    """Infinite where no proposal reaches the threshold."""
    video: Int[np.ndarray, "instances"]
    submitted: Int[np.ndarray, "videos"]

    def recall(self, used: Int[np.ndarray, "videos points"]) -> Float[np.ndarray, "points t"]:
        """The share of instances found by each video's best `used`, which rises along its row."""
        points, ceiling = used.shape[1], used.max() + 1
        # Shifting each video's row above the last makes one sorted list, for one search.
        shifted = used + ceiling * np.arange(len(used))[:, None]
        wanted = np.minimum(self.needed, ceiling) + ceiling * self.video[:, None]
        first = np.searchsorted(shifted.ravel(), wanted - 0.5) - points * self.video[:, None]
        found = [np.bincount(column, minlength=points + 1)[:points] for column in first.T]
        return np.cumsum(found, axis=1).T / len(self.video)


def match(
    truths: Sequence[Float[np.ndarray, "_ 2"]],
    proposals: Sequence[Float[np.ndarray, "_ 2"]],
    thresholds: Float[np.ndarray, "thresholds"],
) -> Matches:
    """Compares each video's instances with its proposals, which come best first."""
    needed = []
    for truth, ranked in zip(truths, proposals, strict=True):
        best_so_far = np.maximum.accumulate(iou(truth, ranked), axis=1)
        needed += [row.searchsorted(thresholds) for row in best_so_far]
    video = np.repeat(np.arange(len(truths)), [len(truth) for truth in truths])
    submitted = np.array([len(ranked) for ranked in proposals])
    misses = np.array(needed)
    return Matches(np.where(misses < submitted[video, None], misses + 1, np.inf), video, submitted)


def fixed_recall(matches: Matches, most: int) -> Float[np.ndarray, "{most} thresholds"]:
    """Recall at AN = 1…most, where every video uses its best AN proposals."""
    return matches.recall(np.tile(np.arange(1, most + 1), (len(matches.submitted), 1)))


def activitynet_recall(
    matches: Matches, most: int, total: int
) -> Float[np.ndarray, "{most} thresholds"]:
    """Recall at AN = 1…most by ActivityNet's rule; `total` counts all proposals in the file.

    The order of the operations is the official one: it decides which way the floors fall.
    """
    submitted = matches.submitted
    budget = most * float(len(submitted))
    kept = np.minimum(submitted, (submitted * (budget / max(total, 1))).astype(int))
    shares = np.arange(1, most + 1) / most * (budget / max(kept.sum(), 1))
    return matches.recall(np.minimum(kept[:, None], (kept[:, None] * shares).astype(int)))


def thumos14_recall(
    matches: Matches, most: int, total: int
) -> Float[np.ndarray, "{most} thresholds"]:
    """Recall at AN = 1…most by THUMOS14's rule: equal shares of each list, interpolated."""
    shares = np.arange(201) / 200
    recall = matches.recall((matches.submitted[:, None] * shares).astype(int))
    average_numbers = shares * (total / len(matches.submitted))
    wanted = np.arange(1, most + 1)
    return np.stack([np.interp(wanted, average_numbers, column) for column in recall.T], axis=1)
