"""Tells events that happen at once from boundaries that were only marked loosely."""

import collections
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.points import are_points

_LOOSE = 0.2
"""Neighbours may share this much of the shorter one, and still count as apart."""
_SLOPPY_SHARE, _SLOPPY_SHARE_OF_A_CLASS, _SLOPPY_COUNT = 0.05, 0.25, 2


def overlapping_rows(segments: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, "n"]:
    """Marks each of a video's instances that shares more than a loose end with another."""
    order = np.argsort(segments[:, 0], kind="stable")
    starts, ends = segments[order].T
    # Each instance is compared with the earlier one that reaches furthest.
    reached = np.maximum.accumulate(ends)
    earlier = reached.searchsorted(reached[:-1])
    shared = np.minimum(ends[earlier], ends[1:]) - starts[1:]
    is_much = shared > _LOOSE * np.minimum((ends - starts)[earlier], (ends - starts)[1:])
    marks = np.zeros(len(order), bool)
    marks[order[earlier[is_much]]] = marks[order[1:][is_much]] = True
    return marks


def happen_at_once(videos: Iterable[tuple[Float[np.ndarray, "_ 2"], Sequence[str]]]) -> bool:
    """Says whether overlaps are too common to be slips, among all segments or in one class."""
    counts, overlaps = collections.Counter[str](), collections.Counter[str]()
    for segments, labels in videos:
        counts.update(itertools.compress(labels, ~are_points(segments)))
        overlaps.update(labels[row] for row in np.flatnonzero(overlapping_rows(segments)).tolist())
    return overlaps.total() > _SLOPPY_SHARE * counts.total() or any(
        count > max(_SLOPPY_SHARE_OF_A_CLASS * counts[label], _SLOPPY_COUNT)
        for label, count in overlaps.items()
    )
