"""Overlap of segments. Takes NumPy or JAX arrays, and does not import JAX itself."""

from typing import Any

from jaxtyping import Float


def intersection(a: Float[Any, "n 2"], b: Float[Any, "m 2"]) -> Float[Any, "n m"]:
    """The length that every pair of segments has in common."""
    xp = a.__array_namespace__()
    low = xp.maximum(a[:, None, 0], b[None, :, 0])
    high = xp.minimum(a[:, None, 1], b[None, :, 1])
    return xp.maximum(high - low, 0)


def iou(a: Float[Any, "n 2"], b: Float[Any, "m 2"]) -> Float[Any, "n m"]:
    """Intersection over union of every pair of segments; 0 where both are empty."""
    shared = intersection(a, b)
    union = (a[:, 1] - a[:, 0])[:, None] + (b[:, 1] - b[:, 0])[None, :] - shared
    return shared / shared.__array_namespace__().where(union > 0, union, 1)
