"""Feeds frames to SPOT. Boxes are in pixels here."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from bsn_jax.compiling import jit_for_inference
from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.tracking import spot
from bsn_jax.objects.tracking.hog import Pyramid, pyramid
from bsn_jax.objects.tracking.motion import FLOW_SIDE, Flow, Motion, temporal_objectness
from bsn_jax.video.decoding import Image, resized
from bsn_jax.video.flow import optical_flow

_BOXES_AT_ONCE = 20
"""Fewer are padded, for few compilations."""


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
        self._count, size = len(boxes), -(-len(boxes) // _BOXES_AT_ONCE) * _BOXES_AT_ONCE
        fractions = np.resize(boxes / self._sides, (size, 4)).astype(np.float32)
        start = jit_for_inference(spot.start)
        self._state = start(self._pyramid, fractions, np.arange(size) < len(boxes))

    def update(self, image: Image) -> tuple[Float[np.ndarray, "n 4"], Motion]:
        """Returns the boxes in the next frame, `image`, and how much each moved like an object."""
        before = self._small
        self._enter(image)
        flow, step = optical_flow(before, self._small), jit_for_inference(_step)
        self._state, motion = step(self._state, self._pyramid, flow, self._spring)
        boxes, *parts = (np.asarray(part)[: self._count] for part in (self._state.boxes, *motion))
        return boxes.clip(0, 1) * self._sides, Motion(*parts)

    def _enter(self, image: Image) -> None:
        self._pyramid, self._small = pyramid(image), resized(image, (FLOW_SIDE, FLOW_SIDE))
        self._sides = np.tile(image.shape[1::-1], 2)


def _step(state: spot.State, frame: Pyramid, flow: Flow, spring: Any) -> tuple[spot.State, Motion]:
    after = spot.step(state, frame, flow, spring)
    return after, jax.vmap(temporal_objectness, (None, 0, 0))(flow, state.boxes, after.boxes)
