"""The pool of boxes: Edge Boxes (Zitnick and Dollár, ECCV 2014) on thinned gradient edges."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

_SIDE = 256
"""The longer one, in pixels. Larger images cost time and gain little, as boxes are refined."""
_LAB_WEIGHTS = np.array([1, 2, 2], np.float32)


def edge_boxes(
    image: UInt8[np.ndarray, "height width 3"], count: int
) -> tuple[Float[np.ndarray, "n 4"], Float[np.ndarray, "n"]]:
    """Up to `count` boxes in fractions of the image, best first, and their scores."""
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


def thin_edges(
    image: UInt8[np.ndarray, "height width 3"],
) -> tuple[Float[np.ndarray, "height width"], Float[np.ndarray, "height width"]]:
    """Strengths from 0 to 1, kept only at the ridge of each edge; and the angle of its normal."""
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
