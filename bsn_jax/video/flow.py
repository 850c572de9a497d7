"""Dense optical flow, by OpenCV's DIS (Kroeger et al., ECCV 2016)."""

import cv2
import numpy as np
from jaxtyping import Float

from bsn_jax.video.decoding import Image


def optical_flow(before: Image, after: Image) -> Float[np.ndarray, "height width 2"]:
    """How many pixels to the right and down each pixel of `before` moves. Sides are at least 32."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    # The preset stops at a quarter of the size, which suits whole frames, not small copies.
    dis.setFinestScale(int(min(before.shape[:2]) >= 128))
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (before, after))
    return np.asarray(dis.calc(first, second, None))
