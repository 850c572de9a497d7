"""Overlap of segments or boxes, low corner first. Takes NumPy or JAX arrays."""

import functools
import operator
from typing import Any

from jaxtyping import Float


def intersection(a: Float[Any, "n corners"], b: Float[Any, "m corners"]) -> Float[Any, "n m"]:
    """Measures the length or area that every pair has in common."""
    xp, axes = a.__array_namespace__(), a.shape[1] // 2
    sides = []
    for axis in range(axes):
        low = xp.maximum(a[:, None, axis], b[None, :, axis])
        high = xp.minimum(a[:, None, axes + axis], b[None, :, axes + axis])
        sides.append(xp.maximum(high - low, 0))
    return functools.reduce(operator.mul, sides)


def iou(a: Float[Any, "n corners"], b: Float[Any, "m corners"]) -> Float[Any, "n m"]:
    """Computes the intersection over union (IoU) of every pair, or 0 where both are empty.

    For segments in time this is the temporal IoU, or tIoU.

    Args:
        a: Segments as start and end, or boxes as x0, y0, x1 and y1.
        b: Others of the same kind.
    """
    shared = intersection(a, b)
    union = _extent(a)[:, None] + _extent(b)[None, :] - shared
    return shared / shared.__array_namespace__().where(union > 0, union, 1)


def _extent(a: Float[Any, "n corners"]) -> Float[Any, "n"]:
    axes = a.shape[1] // 2
    return functools.reduce(operator.mul, [a[:, axes + axis] - a[:, axis] for axis in range(axes)])


def cores(segments: Float[Any, "n 2"]) -> Float[Any, "n 2"]:
    """Trims half a step from each end, or a quarter of a short segment, for neighbours to share."""
    xp = segments.__array_namespace__()
    starts, ends = segments.T
    margins = xp.minimum((ends - starts) / 4, 0.5)
    return xp.stack([starts + margins, ends - margins], axis=1)
