"""An image's pool of boxes, and the tree of the boxes that lie inside each.

The boxes are Edge Boxes (Zitnick and Dollár, ECCV 2014), on thinned gradient edges.
"""

from typing import NamedTuple

import cv2
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from bsn_jax.errors import InputError
from bsn_jax.objects.geometry import centres, sizes
from bsn_jax.ops.overlap import intersection, iou
from bsn_jax.ops.proposals import Proposals

_SIDE = 256
"""Images are scaled to this longer side. More pixels gain little, as boxes are refined."""
_LAB_WEIGHTS = np.array([1, 2, 2], np.float32)
FEATURES = 14
_INSIDE = 0.9
"""The share of a box that has to lie in a larger one."""


def edge_boxes(
    image: UInt8[np.ndarray, "height width 3"], count: int
) -> tuple[Float[np.ndarray, "n 4"], Float[np.ndarray, "n"]]:
    """Finds up to `count` boxes in fractions of the image, best first, and their scores."""
    if not hasattr(getattr(cv2, "ximgproc", None), "createEdgeBoxes"):
        raise InputError(
            "Another package of OpenCV has replaced the contrib build, which has Edge Boxes. Run: "
            "pip uninstall -y opencv-python opencv-python-headless && "
            "pip install --force-reinstall --no-deps opencv-contrib-python-headless"
        )
    size = np.maximum(np.array(image.shape[1::-1]) * _SIDE // max(image.shape[:2]), 32)
    edges, normals = thin_edges(cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA))
    finder = cv2.ximgproc.createEdgeBoxes(
        alpha=0.58, minScore=0.005, maxBoxes=count, edgeMinMag=0.2, minBoxArea=200
    )
    found, scores = finder.getBoundingBoxes(edges, normals)
    if not len(found):
        return np.array([[0, 0, 1, 1]], np.float32), np.zeros(1, np.float32)
    corners, sides = np.split(np.array(found) - np.array([1, 1, 0, 0]), 2, axis=1)
    boxes = np.hstack([corners, corners + sides]) / np.tile(size, 2)
    return boxes.clip(0, 1).astype(np.float32), np.ravel(scores).astype(np.float32)


def padded_edge_boxes(image: UInt8[np.ndarray, "height width 3"], count: int) -> Proposals:
    """Returns the image's Edge Boxes as exactly `count` rows, in NumPy arrays."""
    boxes, scores = edge_boxes(image, count)
    valid = np.arange(count) < len(scores)
    return Proposals(np.resize(boxes, (count, 4)), np.resize(scores, count), valid)  # type: ignore[arg-type]


def thin_edges(
    image: UInt8[np.ndarray, "height width 3"],
) -> tuple[Float[np.ndarray, "height width"], Float[np.ndarray, "height width"]]:
    """Returns the edges' strengths from 0 to 1, kept only at their ridges, and their normals."""
    smooth = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2Lab) * _LAB_WEIGHTS, (0, 0), 1.2)
    dx, dy = cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    xx, yy, xy = ((a * b).sum(axis=2) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    strength, normals = np.sqrt(xx + yy), np.arctan2(2 * xy, xx - yy) / 2 % np.float32(np.pi)
    y, x = np.indices(strength.shape, np.float32)
    edges = np.minimum(strength / max(np.quantile(strength, 0.99), 1), 1)
    for side in (1, -1):
        across = x + side * np.cos(normals), y + side * np.sin(normals)
        edges *= strength >= cv2.remap(strength, *across, cv2.INTER_LINEAR)
    return edges.astype(np.float32), normals


class Forest(NamedTuple):
    inside: Bool[Array, "n n"]
    """At [i, j], whether box j is inside box i."""
    parents: Int[Array, "n"]
    """The smallest box that each box is inside, or −1."""


class Pool(NamedTuple):
    """An image's Edge Boxes, in fractions of it, with the description of each one's tree."""

    boxes: Float[Array, "n 4"]
    trees: Float[Array, "n features"]
    valid: Bool[Array, "n"]

    def trees_near(self, boxes: Float[Array, "m 4"]) -> Float[Array, "m features"]:
        """Returns, for any boxes, the tree of the box in the pool that overlaps each best."""
        return self.trees[jnp.where(self.valid[None], iou(boxes, self.boxes), -1).argmax(axis=1)]


def forest(boxes: Float[Array, "n 4"], valid: Bool[Array, "n"]) -> Forest:
    """Finds which boxes lie inside which."""
    areas = sizes(boxes).prod(axis=1)
    inside = intersection(boxes, boxes) >= _INSIDE * areas[None]
    inside &= (areas[:, None] > areas[None]) & valid[:, None] & valid[None]
    smallest = jnp.where(inside, areas[:, None], jnp.inf).argmin(axis=0)
    return Forest(inside, jnp.where(inside.any(axis=0), smallest, -1))


def describe(found: Proposals) -> Pool:
    """Describes the tree of each box by features of about unit size. The best box comes first."""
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
