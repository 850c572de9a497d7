"""Measures how the camera moved between two small grey pictures, and takes that out."""

import cv2
import numpy as np
from jaxtyping import Float

from bsn_jax.media.pixels import Grey

Warp = Float[np.ndarray, "3 3"]
"""An affine map from a point of one picture to where another picture shows it."""
STILL = np.eye(3)

_GRID = ((np.mgrid[:8, :8].reshape(2, -1).T + 0.5) / 8).astype(np.float32)
"""The points to track, in shares. On a grid, a faint background outvotes a detailed subject."""
_WINDOW, _FAINTEST_TEXTURE = 13, 2e-4
_AGREEING_PIXELS, _STILL_PIXELS = 0.5, 0.1
_FEWEST_AGREEING, _AGREEING_SHARE = len(_GRID) // 4, 0.4
_STILL_SHARE = 0.3
"""If this share of the points stays where it was, so did the camera, and the rest is a subject."""
_LEFT_OVER = 0.8
"""A warp that leaves more than this share of the pictures' difference was fitted to noise."""


def camera_warp(before: Grey, after: Grey) -> Warp:
    """Finds the shift, turn and zoom that most of the picture shares, or returns `STILL`."""
    points = _GRID * np.array([before.shape[::-1]], np.float32)
    moved, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        *(before, after, points, points.copy()),
        winSize=(_WINDOW, _WINDOW),
        maxLevel=2,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03),
        minEigThreshold=_FAINTEST_TEXTURE,
    )
    points, moved = (part[is_tracked[:, 0] > 0] for part in (points, moved))
    still = np.count_nonzero(np.hypot(*(moved - points).T) < _STILL_PIXELS)
    if len(points) < _FEWEST_AGREEING or still >= _STILL_SHARE * len(points):
        return STILL
    fitted, agrees = cv2.estimateAffinePartial2D(
        points, moved, ransacReprojThreshold=_AGREEING_PIXELS, maxIters=32, refineIters=2
    )
    if fitted is None or agrees.sum() < max(_FEWEST_AGREEING, _AGREEING_SHARE * len(points)):
        return STILL
    warp = np.vstack([fitted, STILL[2]])
    left_over = cv2.norm(before, steadied(before, after, warp), cv2.NORM_L1)
    return warp if left_over < _LEFT_OVER * cv2.norm(before, after, cv2.NORM_L1) else STILL


def steadied(reference: Grey, other: Grey, warp: Warp) -> Grey:
    """Shows `other` as the camera of `reference` would. What it lacks is taken from `reference`."""
    if warp is STILL:
        return other
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, reference.shape[::-1]
    return cv2.warpAffine(other, warp[:2], size, reference.copy(), flags, cv2.BORDER_TRANSPARENT)


def in_part(warp: Warp, corner: np.ndarray, scale: np.ndarray) -> Warp:
    """Expresses a warp in a part of the picture that begins at `corner`, and is then scaled."""
    if warp is STILL:
        return warp
    to_part = np.diag([*scale, 1.0])
    to_part[:2, 2] = -scale * corner
    return to_part @ warp @ np.linalg.inv(to_part)
