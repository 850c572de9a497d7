"""A variable number of scored segments, in arrays of fixed size."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import sharded_like
from bsn_jax.ops.overlap import iou


class Proposals(NamedTuple):
    """A variable number of scored segments, or boxes, in arrays of fixed size.

    Attributes:
        segments: Each row's start and end, or a box's x0, y0, x1 and y1.
        scores: Higher is better.
        valid: False for the rows that are padding.
    """

    segments: Float[Array, "*batch n corners"]
    scores: Float[Array, "*batch n"]
    valid: Bool[Array, "*batch n"]


class Detections(NamedTuple):
    """`Proposals` with labels. Rows of different classes never suppress each other.

    Attributes:
        segments: Each row's start and end, or a box's x0, y0, x1 and y1.
        scores: Higher is better.
        valid: False for the rows that are padding.
        labels: The index of each row's class.
    """

    segments: Float[Array, "*batch n corners"]
    scores: Float[Array, "*batch n"]
    valid: Bool[Array, "*batch n"]
    labels: Int[Array, "*batch n"]


Found = TypeVar("Found", Proposals, Detections)
jax.export.register_namedtuple_serialization(Proposals, serialized_name="bsn_jax.Proposals")
jax.export.register_namedtuple_serialization(Detections, serialized_name="bsn_jax.Detections")


def rows_at(found: Found, indices: Int[Array, "n"]) -> Found:
    return jax.tree.map(lambda field: field[indices], sharded_like(indices, found))


def picked(found: Found, indices: Int[Array, "n"], scores: Float[Array, "n"]) -> Found:
    """Takes these rows, with new scores. A score of −∞ marks padding, which becomes zeros."""
    valid = scores > -jnp.inf
    rows = rows_at(found, indices)._replace(scores=scores, valid=valid)
    return jax.tree.map(lambda x: jax.vmap(jnp.where)(valid, x, jnp.zeros_like(x)), rows)


def joined(parts: Sequence[Found]) -> Found:
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), *parts)


def in_order_of_time(found: Found) -> Found:
    """Sorts the valid rows by their starts, and puts the padding last."""
    order = jnp.lexsort([jax.lax.stop_gradient(found.segments[:, 0]), ~found.valid])
    return picked(found, order, jnp.where(found.valid, found.scores, -jnp.inf)[order])


class Columns(NamedTuple):
    """Segments as separate arrays. Loops on CPU read these several times faster than pairs."""

    starts: Float[Array, "n"]
    ends: Float[Array, "n"]
    labels: Int[Array, "n"] | None
    heights: tuple[Float[Array, "n"], Float[Array, "n"]] | None = None
    """The tops and bottoms of boxes."""

    @classmethod
    def of(cls, found: Proposals | Detections) -> "Columns":
        labels = found.labels if isinstance(found, Detections) else None
        columns = [jnp.where(found.valid, column, 0) for column in found.segments.T]
        if len(columns) == 4:
            return cls(columns[0], columns[2], labels, (columns[1], columns[3]))
        return cls(columns[0], columns[1], labels)

    def at(self, indices: Int[Array, "m"]) -> "Columns":
        return jax.tree.map(lambda column: column.at[indices].get(mode="clip"), self)

    def overlap(self, others: "Columns") -> Float[Array, "n m"]:
        """Computes the IoU of every pair, or 0 where their classes differ.

        Segments that are apart get less than 0, which saves a step and passes no threshold.
        """
        a, b = jax.tree.map(lambda x: x[:, None], self), jax.tree.map(lambda x: x[None], others)
        if self.heights:
            ratio = iou(self._boxes(), others._boxes())
        else:
            shared = jnp.minimum(a.ends, b.ends) - jnp.maximum(a.starts, b.starts)
            ratio = shared / (jnp.maximum(a.ends - a.starts, 1e-12) + (b.ends - b.starts) - shared)
        return ratio if a.labels is None else jnp.where(a.labels == b.labels, ratio, 0)

    def _boxes(self) -> Float[Array, "n 4"]:
        assert self.heights
        return jnp.stack([self.starts, self.heights[0], self.ends, self.heights[1]], axis=1)


def strongest(found: Found, count: int) -> Found:
    """Keeps the best `min(count, n)` rows, best first. Ties go to the earlier."""
    scores = jnp.where(found.valid, found.scores, -jnp.inf)
    best, indices = jax.lax.top_k(scores, min(count, len(scores)))
    return picked(found, indices, best)


def first_rows(found: Found, count: Length) -> Found:
    """Marks the rows from `count` on as padding."""
    return found._replace(valid=found.valid & (jnp.arange(len(found.valid)) < count))
