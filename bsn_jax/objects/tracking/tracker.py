"""Feeds frames to SPOT, whose state stays on the device. Boxes are in pixels."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from bsn_jax.media.flow import optical_flow
from bsn_jax.media.images import Image, resized
from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.geometry import corner_scale
from bsn_jax.objects.programs import Program
from bsn_jax.objects.tracking import spot
from bsn_jax.objects.tracking.hog import SIDE, pyramid
from bsn_jax.objects.tracking.motion import FLOW_SIDE, Motion, temporal_objectness

_CAPACITY = 20
"""The boxes are padded to a multiple of this, so nearly all videos need only one shape."""
_measure = Program(jax.vmap(temporal_objectness, (None, 0, 0)))


class SquareFrame(NamedTuple):
    """A frame, squashed to the square that the tracker reads."""

    pixels: Image
    scale: Int[np.ndarray, "4"]
    """What turns corners in fractions of the frame into the pixels of the original."""

    @classmethod
    def of(cls, image: "Image | SquareFrame") -> "SquareFrame":
        if isinstance(image, SquareFrame):
            return image
        return cls(resized(image, (SIDE, SIDE)), corner_scale(image))


class TrackedFrame(NamedTuple):
    """The tracker's result for one frame."""

    boxes: Float[np.ndarray, "n 4"]
    motion: Motion | None
    refined: Float[np.ndarray, "n 4"] | None


class Tracker:
    """Follows several boxes together, by structure-preserving object tracking (SPOT).

    `advance` and `update` wait for each frame's result. To keep an accelerator busy, `send` several
    frames, and then `receive` their results together.

    Args:
        image: The first frame, as uint8 height × width × 3.
        boxes: Each one's x0, y0, x1 and y1 there, in pixels.
        spring: How strongly the boxes keep their places relative to each other.
    """

    def __init__(
        self,
        image: Image | SquareFrame,
        boxes: Float[np.ndarray, "n 4"],
        spring: float = TrackingConfig.spring,
    ) -> None:
        self._spring = float(spring)
        self._outputs: list[tuple[Array, Motion | None, Array | None]] = []
        """The padded results, still on the device, of the frames that were sent."""
        self._counts_and_scales: list[tuple[int, Int[np.ndarray, "4"]]] = []
        self._enter(image)
        self.restart(boxes)

    def restart(self, boxes: Float[np.ndarray, "n 4"]) -> None:
        """Follows these `boxes` from the present frame on, in place of the earlier ones."""
        self._count = len(boxes)
        capacity = max(self._count + -self._count % _CAPACITY, _CAPACITY)
        fractions = np.resize(boxes / self._scale, (capacity, 4))
        self._state = spot.start(self._pyramid, fractions, np.arange(capacity) < self._count)

    def advance(self, image: Image) -> Float[np.ndarray, "n 4"]:
        """Returns the boxes in the next frame, `image`."""
        self.send(image)
        return self.receive()[-1].boxes

    def update(self, image: Image) -> tuple[Float[np.ndarray, "n 4"], Motion]:
        """Returns the boxes in the next frame, `image`, and how much each moved like an object."""
        self.send(image, measure=True)
        boxes, motion, _ = self.receive()[-1]
        assert motion
        return boxes, motion

    def send(
        self,
        image: Image | SquareFrame,
        *,
        measure: bool = False,
        refine: Callable[[Array], Array] | None = None,
    ) -> None:
        """Starts the work on the next frame, and does not wait for it.

        Args:
            image: The frame.
            measure: Whether the result should say how much each box moved like an object.
            refine: A function of the boxes, in fractions of the frame, for the result's `refined`.
        """
        last_image, last_boxes = self._flow_image, self._state.layout.boxes
        self._enter(image)
        flow = jax.device_put(optical_flow(last_image, self._flow_image))
        self._state = spot.step(self._state, self._pyramid, flow, self._spring)
        boxes = self._state.layout.boxes
        motion = _measure(flow, last_boxes, boxes) if measure else None
        self._outputs.append((boxes, motion, refine(boxes) if refine else None))
        self._counts_and_scales.append((self._count, self._scale))

    def receive(self) -> list[TrackedFrame]:
        """Waits for the frames that were sent since the last call, and returns their results."""
        pairs = zip(jax.device_get(self._outputs), self._counts_and_scales, strict=True)
        self._outputs, self._counts_and_scales = [], []
        return [
            TrackedFrame(
                boxes[:count].clip(0, 1) * scale,
                motion and Motion(*(part[:count] for part in motion)),
                None if refined is None else refined[:count] * scale,
            )
            for (boxes, motion, refined), (count, scale) in pairs
        ]

    def _enter(self, image: Image | SquareFrame) -> None:
        square, self._scale = SquareFrame.of(image)
        self._pyramid = jax.device_put(pyramid(square))
        self._flow_image = resized(square, (FLOW_SIDE, FLOW_SIDE))


@functools.cache
def compile_tracker() -> None:
    """Compiles the tracker's programs, by following a box through a blank frame."""
    blank = np.zeros((1, 1, 3), np.uint8)
    Tracker(blank, np.array([[0.0, 0, 1, 1]])).advance(blank)
