"""A variable number of scored segments, in arrays of fixed size."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Proposals(NamedTuple):
    """Scored segments. Rows where `valid` is false are padding."""

    segments: Float[Array, "*batch n 2"]
    scores: Float[Array, "*batch n"]
    valid: Bool[Array, "*batch n"]


class Detections(NamedTuple):
    """Proposals with the index of a class. Those of different classes never suppress each other."""

    segments: Float[Array, "*batch n 2"]
    scores: Float[Array, "*batch n"]
    valid: Bool[Array, "*batch n"]
    labels: Int[Array, "*batch n"]


Found = TypeVar("Found", Proposals, Detections)


def rows_at(found: Found, indices: Int[Array, "n"]) -> Found:
    return jax.tree.map(lambda field: field[indices], found)


def picked(found: Found, indices: Int[Array, "n"], scores: Float[Array, "n"]) -> Found:
    """These rows with new scores. A score of −∞ marks padding, which is filled with zeros."""
    valid = scores > -jnp.inf
    rows = rows_at(found, indices)._replace(scores=scores, valid=valid)
    return jax.tree.map(lambda x: jax.vmap(jnp.where)(valid, x, jnp.zeros_like(x)), rows)


class Columns(NamedTuple):
    """Segments as separate arrays. Loops on CPU read these several times faster than pairs."""

    starts: Float[Array, "n"]
    ends: Float[Array, "n"]
    labels: Int[Array, "n"] | None

    @classmethod
    def of(cls, found: Proposals | Detections) -> "Columns":
        labels = found.labels if isinstance(found, Detections) else None
        starts, ends = (jnp.where(found.valid, column, 0) for column in found.segments.T)
        return cls(starts, ends, labels)

    def at(self, indices: Int[Array, "m"]) -> "Columns":
        return jax.tree.map(lambda column: column.at[indices].get(mode="clip"), self)

    def overlap(self, others: "Columns") -> Float[Array, "n m"]:
        """The IoU of every pair, or 0 where their classes differ."""
        a, b = jax.tree.map(lambda x: x[:, None], self), jax.tree.map(lambda x: x[None], others)
        shared = jnp.maximum(jnp.minimum(a.ends, b.ends) - jnp.maximum(a.starts, b.starts), 0)
        span = jnp.maximum(a.ends, b.ends) - jnp.minimum(a.starts, b.starts)
        ratio = shared / jnp.maximum(span, 1e-30)
        return ratio if a.labels is None else jnp.where(a.labels == b.labels, ratio, 0)


def strongest(found: Found, count: int) -> Found:
    """The best `min(count, n)` rows, best first. Ties go to the earlier."""
    scores = jnp.where(found.valid, found.scores, -jnp.inf)
    best, indices = jax.lax.top_k(scores, min(count, len(scores)))
    return picked(found, indices, best)
