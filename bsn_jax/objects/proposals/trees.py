"""The hierarchical model's view of a pool: each box is the root of a tree of those inside it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.objects.geometry import centres, sizes
from bsn_jax.ops.overlap import intersection, iou
from bsn_jax.ops.proposals import Proposals

FEATURES = 14
_INSIDE = 0.9
"""The share of a box that has to lie in a larger one."""


class Forest(NamedTuple):
    inside: Bool[Array, "n n"]
    """[i, j]: whether box j is inside box i."""
    parents: Int[Array, "n"]
    """The smallest box that each is inside; −1 for none."""


class Pool(NamedTuple):
    """An image's Edge Boxes, in fractions of it, with the description of each one's tree."""

    boxes: Float[Array, "n 4"]
    trees: Float[Array, "n features"]
    valid: Bool[Array, "n"]

    def trees_near(self, boxes: Float[Array, "m 4"]) -> Float[Array, "m features"]:
        """A box that is not in the pool borrows the tree of the one most like it."""
        return self.trees[jnp.where(self.valid[None], iou(boxes, self.boxes), -1).argmax(axis=1)]


def forest(boxes: Float[Array, "n 4"], valid: Bool[Array, "n"]) -> Forest:
    areas = sizes(boxes).prod(axis=1)
    inside = intersection(boxes, boxes) >= _INSIDE * areas[None]
    inside &= (areas[:, None] > areas[None]) & valid[:, None] & valid[None]
    smallest = jnp.where(inside, areas[:, None], jnp.inf).argmin(axis=0)
    return Forest(inside, jnp.where(inside.any(axis=0), smallest, -1))


def describe(found: Proposals) -> Pool:
    """`found` is best first. Each feature is roughly of unit size."""
    boxes, scores, valid = found
    inside, parents = forest(boxes, valid)
    sides = jnp.maximum(sizes(boxes), 1e-3)
    areas, strength = sides.prod(axis=1), jnp.log(scores + 1e-3) + 2
    parent = jnp.where(parents >= 0, parents, jnp.arange(len(boxes)))
    descendants = inside.sum(axis=1)
    children = jnp.zeros(len(boxes)).at[parent].add(parents >= 0)
    counts = descendants, children, inside.sum(axis=0), jnp.arange(len(boxes))
    columns = [
        *(4 * centres(boxes) - 2).T,
        *(jnp.log(sides) + 1).T,
        *(jnp.log1p(count) / 2 - 1 for count in counts),
        strength,
        strength - strength[parent],
        jnp.log(areas[parent] / areas),
        jnp.where(inside, areas[None], 0).max(axis=1) / areas,
        jnp.where(inside, scores[None], 0).max(axis=1) / (scores + 1e-2) - 1,
        inside @ scores / jnp.maximum(descendants, 1) / (scores + 1e-2) - 1,
    ]
    return Pool(boxes, jnp.where(valid[:, None], jnp.stack(columns, axis=1).clip(-5, 5), 0), valid)
