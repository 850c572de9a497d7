"""Runs the tracker from each key frame to the next. Boxes are in pixels."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.tracking.motion import Motion
from bsn_jax.objects.tracking.tracker import SquareFrame, TrackedFrame, Tracker

MAX_FRAMES_AHEAD = 32
"""The host waits for the device at each key frame, and otherwise after this many frames."""


class KeyFrame(NamedTuple):
    """What the detector found in a frame."""

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, "n classes"]
    refine: Callable[[Array], Array]
    """Moves other boxes, in fractions of this frame, onto its objects."""


class DetectedFrame(NamedTuple):
    seconds: float
    square: Callable[[], SquareFrame]
    """Converts the frame, which is saved where there is nothing to follow."""
    key: KeyFrame | None


class Arrival(NamedTuple):
    """Where the tracker has brought the boxes of one key frame, in the next key frame."""

    tracked: Float[np.ndarray, "n 4"]
    refined: Float[np.ndarray, "n 4"]
    """The same boxes, as the detector corrects them."""
    scale: Int[np.ndarray, "4"]
    """The frame's width and height, twice."""


@dataclasses.dataclass
class FollowedSpan:
    """The boxes of one key frame, in it and in the frames up to the next."""

    first: int
    seconds: float
    starts_shot: bool
    scores: Float[np.ndarray, "n classes"]
    boxes: list[Float[np.ndarray, "n 4"]]
    arrival: Arrival | None
    """The boxes of the span before, if it had any and is of the same shot."""
    motions: list[Motion] = dataclasses.field(default_factory=list)
    """The motion into each frame but the first, if the temporal filter is on."""

    def extend(self, frames: Iterable[TrackedFrame]) -> None:
        for boxes, motion, _ in frames:
            self.boxes.append(boxes)
            self.motions += [motion] if motion else []


def follow(
    frames: Iterable[DetectedFrame], cuts: set[int], config: TrackingConfig
) -> Iterator[FollowedSpan]:
    """Yields a span for each key frame. The first frame and every cut have to be key frames."""
    span, tracker = None, None
    for index, (seconds, square, key) in enumerate(frames):
        if span and tracker and index in cuts:
            span.extend(tracker.receive())
            tracker = None
        if not key:
            if span and tracker:
                tracker.send(square(), measure=config.filter)
                if (index - span.first) % MAX_FRAMES_AHEAD == 0:
                    span.extend(tracker.receive())
            continue
        arrival = None
        if span and tracker:
            tracker.send(frame := square(), refine=key.refine)
            *between, (tracked, _, refined) = tracker.receive()
            assert refined is not None
            span.extend(between)
            arrival = Arrival(tracked, refined, frame.scale)
        if span:
            yield span
        starts_shot = not span or index in cuts
        span = FollowedSpan(index, seconds, starts_shot, key.scores, [key.boxes], arrival)
        if not len(key.boxes) or index + 1 in cuts:
            tracker = None
        elif tracker:
            tracker.restart(key.boxes)
        else:
            tracker = Tracker(square(), key.boxes, config.spring)
    if span:
        span.extend(tracker.receive() if tracker else [])
        yield span
