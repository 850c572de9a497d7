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
    def __init__(
        self, image: Image, boxes: Float[np.ndarray, "n 4"], spring: float = TrackingConfig.spring
    ) -> None:
        self._count, self._spring = len(boxes), spring
        size = -(-len(boxes) // _BOXES_AT_ONCE) * _BOXES_AT_ONCE
        fractions = np.resize(boxes / np.tile(image.shape[1::-1], 2), (size, 4)).astype(np.float32)
        start = jit_for_inference(spot.start)
        self._state = start(pyramid(image), fractions, np.arange(size) < len(boxes))
        self._before = resized(image, (FLOW_SIDE, FLOW_SIDE))

    def update(self, image: Image) -> tuple[Float[np.ndarray, "n 4"], Motion]:
        """The boxes in the next frame, cut to it, and how they moved there."""
        before, self._before = self._before, resized(image, (FLOW_SIDE, FLOW_SIDE))
        flow = optical_flow(before, self._before)
        step = jit_for_inference(_step)
        self._state, motion = step(self._state, pyramid(image), flow, self._spring)
        boxes, *parts = (np.asarray(part)[: self._count] for part in (self._state.boxes, *motion))
        return boxes.clip(0, 1) * np.tile(image.shape[1::-1], 2), Motion(*parts)


def _step(state: spot.State, frame: Pyramid, flow: Flow, spring: Any) -> tuple[spot.State, Motion]:
    after = spot.step(state, frame, flow, spring)
    return after, jax.vmap(temporal_objectness, (None, 0, 0))(flow, state.boxes, after.boxes)
