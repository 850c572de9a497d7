"""Optical flow between two pictures."""

import numpy as np
from jaxtyping import Float, UInt8


def optical_flow(
    before: UInt8[np.ndarray, "height width 3"], after: UInt8[np.ndarray, "height width 3"]
) -> Float[np.ndarray, "height width 2"]:
    """Returns how many pixels to the right and down each pixel of `before` moves.

    The pictures' sides must be at least 32.
    """
    import cv2  # The streams are imported even without the `video` extra.

    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    # The preset stops at a quarter of the size, which suits whole frames, not small copies.
    dis.setFinestScale(int(min(before.shape[:2]) >= 128))
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (before, after))
    return np.asarray(dis.calc(first, second, None))


def coarse_flow(
    before: UInt8[np.ndarray, "height width"], after: UInt8[np.ndarray, "height width"]
) -> Float[np.ndarray, "height width 2"]:
    """Returns the same for small grey pictures, with one true value for every 4 × 4 pixels."""
    import cv2

    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)
    return np.asarray(dis.calc(before, after, None))
