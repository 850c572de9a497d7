"""Feeds frames to SPOT. Boxes are in pixels."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from bsn_jax.encoders.motion import optical_flow
from bsn_jax.media.images import Image, resized
from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.tracking import spot
from bsn_jax.objects.tracking.hog import SIDE, pyramid
from bsn_jax.objects.tracking.motion import FLOW_SIDE, Motion, temporal_objectness
from bsn_jax.platforms import jit_for_inference

_FEW_BOXES, _MANY_BOXES = (2, 6), 20
"""Boxes are padded to one of the first counts or a multiple of the last, for few compilations."""
_measure = jax.jit(jax.vmap(temporal_objectness, (None, 0, 0)))


class Tracker:
    """Follows several boxes together, by structure-preserving object tracking (SPOT).

    Args:
        image: The first frame, as uint8 height × width × 3.
        boxes: Each one's x0, y0, x1 and y1 there, in pixels.
        spring: How strongly the boxes keep their places relative to each other.
    """

    def __init__(
        self, image: Image, boxes: Float[np.ndarray, "n 4"], spring: float = TrackingConfig.spring
    ) -> None:
        self._spring = spring
        self._enter(image)
        self.restart(boxes)

    def restart(self, boxes: Float[np.ndarray, "n 4"]) -> None:
        """Follows these `boxes` from the present frame on, in place of the earlier ones."""
        self._count = count = len(boxes)
        size = next((n for n in _FEW_BOXES if count <= n), count + -count % _MANY_BOXES)
        fractions = np.resize(boxes / self._sides, (size, 4)).astype(np.float32)
        start = jit_for_inference(spot.start)
        self._state = start(self._pyramid, fractions, np.arange(size) < count)

    def advance(self, image: Image) -> Float[np.ndarray, "n 4"]:
        """Returns the boxes in the next frame, `image`."""
        before = self._small
        self._enter(image)
        flow, step = optical_flow(before, self._small), jit_for_inference(spot.step)
        self._last_step: tuple[Any, Any] = flow, self._state.boxes
        self._state = step(self._state, self._pyramid, flow, self._spring)
        return np.asarray(self._state.boxes)[: self._count].clip(0, 1) * self._sides

    def update(self, image: Image) -> tuple[Float[np.ndarray, "n 4"], Motion]:
        """Returns the boxes in the next frame, `image`, and how much each moved like an object."""
        boxes = self.advance(image)
        motion = _measure(*self._last_step, self._state.boxes)
        return boxes, Motion(*(np.asarray(part)[: self._count] for part in motion))

    def _enter(self, image: Image) -> None:
        square = resized(image, (SIDE, SIDE))
        self._pyramid, self._small = pyramid(square), resized(square, (FLOW_SIDE, FLOW_SIDE))
        self._sides = np.tile(image.shape[1::-1], 2)
