"""Frames the subject: a square that follows what moves, and is cut from the source's pixels."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from jaxtyping import Float

from bsn_jax.media.activity import Activity, Look, Watcher, inside
from bsn_jax.media.camera import STILL, in_part, steadied
from bsn_jax.media.decoding import Frame
from bsn_jax.media.images import Image
from bsn_jax.media.pixels import Box, Grey, Pixels, scaled_part, size_of

_T = TypeVar("_T")

_CENTRAL, _MARGIN = 0.84, 1.8
"""The square is `_MARGIN` times as large as the central share of the activity."""
_SMALLEST = 0.2
"""Its side is at least this share of the picture's short side, and at most the long side."""
_NEAR_CELLS = 3
"""Activity counts by how much more there is this near, so that strays don't widen the square."""
_USUAL_BRIGHTNESS, _GAINS = 110, (0.5, 8.0)
_FILL = 124, 116, 104
"""Beyond the picture lies ImageNet's mean colour, which a backbone sees as nothing."""


class Square(NamedTuple):
    """A square in the pixels of a look. It may be taller or wider than the picture."""

    x: float
    y: float
    side: float


class Framed(NamedTuple):
    """A frame with its subject's square."""

    pixels: Pixels
    look: Look
    """The latest look, which `is_looked_at` says is of this very frame."""
    is_looked_at: bool
    activity: Activity
    square: Square
    gain: float
    """It brings the picture to a usual brightness."""

    def rgb(self, side: int) -> Image:
        """Returns the square's pixels. Bars, and whatever lies beyond the picture, are plain."""
        source, target = self._boxes(self.pixels, side)
        image = np.full((side, side, 3), _FILL, np.uint8)
        inside(image, target)[:] = self._brightened(self.pixels.rgb(size_of(target), source))
        return image

    def steadied_pair(self, before: Pixels, side: int) -> tuple[Grey, Grey, Box]:
        """Cuts the square from the look before and this one, without the camera's motion.

        Returns:
            The parts of the two that lie in the picture, and their box in a square of this side.
        """
        parts = []
        for pixels in (before, self.pixels):
            source, target = self._boxes(pixels, side)
            parts.append(self._brightened(pixels.grey(size_of(target), source)))
        (x, y, length), (first, second) = self.square, parts
        corner = np.array([x, y]) + (np.array(target[:2]) / side - 0.5) * length
        warp = in_part(self.look.camera, corner, np.full(2, side / length))
        return first, steadied(first, second, warp), target

    def brightness_map(self, cells: int) -> Float[np.ndarray, "{cells} {cells}"]:
        """Returns the mean brightness in each cell of a grid over the picture inside any bars."""
        return self.gain * self._in_cells(self.look.grey, cells)

    def activity_map(self, cells: int) -> Float[np.ndarray, "{cells} {cells}"]:
        """Returns the mean activity in the same cells."""
        return self._in_cells(self.activity, cells)

    def square_in_picture(self) -> tuple[float, float, float]:
        """Returns the square's centre, from −0.5 to 0.5 in the picture, and the log of its size."""
        (left, top, *_), (width, height) = self.look.content, size_of(self.look.content)
        x, y, side = self.square
        size = math.log(side / math.sqrt(width * height))
        return (x - left) / width - 0.5, (y - top) / height - 0.5, size

    def camera_step(self) -> tuple[float, float, float, float]:
        """Returns the scene's step since the look before: right and down in sides, turn, zoom."""
        (height, width), warp = self.look.grey.shape, self.look.camera
        x, y, _ = (warp - STILL) @ (width / 2, height / 2, 1) / math.sqrt(width * height)
        return x, y, warp[1, 0], warp[0, 0] - 1

    def _in_cells(self, values: np.ndarray, cells: int) -> np.ndarray:
        shares = np.divide(self.look.content, self.look.grey.shape[::-1] * 2)
        return scaled_part(values.astype(np.float32), shares, (cells, cells))

    def _brightened(self, image: np.ndarray) -> np.ndarray:
        return cv2.convertScaleAbs(image, alpha=self.gain)

    def _boxes(self, pixels: Pixels, side: int) -> tuple[Box, Box]:
        """Finds the square's part of the picture in the frame, and in an image of this side."""
        x, y, length = self.square
        spans = []
        for axis, (centre, full) in enumerate(zip((x, y), pixels.size, strict=True)):
            (low, high), start = self.look.content[axis::2], centre - length / 2
            target = _whole_span(low - start, high - start, side / length, side)
            first, end = (start + edge * length / side for edge in target)
            source = _whole_span(first, end, full / self.look.grey.shape[1 - axis], full)
            spans.append((source, target))
        ((left, right), (x0, x1)), ((top, bottom), (y0, y1)) = spans
        return (left, top, right, bottom), (x0, y0, x1, y1)


def _whole_span(low: float, high: float, scale: float, limit: int) -> tuple[int, int]:
    """Scales a span, and rounds it to at least one pixel between 0 and the limit."""
    first = min(max(round(low * scale), 0), limit - 1)
    return first, min(max(round(high * scale), first + 1), limit)


def framed(
    frames: Iterable[tuple[Frame, _T, bool]], look_seconds: float, ahead_seconds: float
) -> Iterator[tuple[Framed, _T]]:
    """Yields the frames that are wanted or looked at, each once `ahead_seconds` more have come.

    Args:
        frames: Each with something to pass on, and whether it is wanted. Others are not held.
        look_seconds: The least time from one look to the next.
        ahead_seconds: The square covers what will move in this time. What has moved fades in about
            as long, but only as far as other things move, so the square stays on a still subject.
    """
    follower, watcher, looked_at = _Follower(ahead_seconds), None, -math.inf
    waiting: collections.deque[tuple[Frame, _T, Look | None]] = collections.deque()

    def next_framed() -> tuple[Framed, _T]:
        frame, item, look = waiting.popleft()
        ahead = ((later.start - frame.start, look) for later, _, look in waiting if look)
        return follower.framed(frame, look, ahead), item

    for frame, item, is_wanted in frames:
        watcher = watcher or Watcher(frame.pixels.size, float(frame.pixel_aspect))
        if frame.start - looked_at >= look_seconds:
            looked_at = frame.start
            waiting.append((frame, item, watcher.look(frame.pixels)))
        elif is_wanted:
            waiting.append((frame, item, None))
        while waiting and frame.end - waiting[0][0].start > ahead_seconds:
            yield next_framed()
    while waiting:
        yield next_framed()


class _Follower:
    """Moves the square with the activity of a shot's recent and coming looks."""

    _last: Framed
    _memory: Activity

    def __init__(self, seconds: float) -> None:
        self._seconds, self._time = seconds, 0.0

    def framed(
        self, frame: Frame, look: Look | None, ahead: Iterable[tuple[float, Look]]
    ) -> Framed:
        """Frames the next frame. `ahead` has the later looks, after their seconds from it."""
        if not look:
            return self._last._replace(pixels=frame.pixels, is_looked_at=False)
        if (activity := look.activity) is None:
            self._last = self._last._replace(pixels=frame.pixels, look=look)
            return self._last
        if look.is_new_shot:
            self._memory = activity
        else:
            fading = math.exp((self._time - frame.start) / self._seconds)
            kept = max(fading, 1 / max(float(self._memory.max()), 1))
            self._memory = np.float32(kept) * self._memory + activity
        self._time, total = frame.start, self._memory.copy()
        for seconds, later in itertools.takewhile(lambda pair: not pair[1].is_new_shot, ahead):
            if later.activity is not None and seconds < self._seconds:
                cv2.scaleAdd(later.activity, 1 - (seconds / self._seconds) ** 4, total, total)
        brightness = cv2.mean(inside(look.grey, look.content))[0]
        gain = min(max(_USUAL_BRIGHTNESS / (brightness + 1), _GAINS[0]), _GAINS[1])
        self._last = Framed(frame.pixels, look, True, activity, _square_around(total, look), gain)
        return self._last


def _square_around(activity: Activity, look: Look) -> Square:
    """Returns the square around the bulk of the activity or, without any, the whole picture."""
    left, top, right, bottom = look.content
    if activity.any():
        weights = activity * cv2.GaussianBlur(activity, (0, 0), _NEAR_CELLS)
        height, width = look.grey.shape
        left, right = width * _central(weights.sum(axis=0))
        top, bottom = height * _central(weights.sum(axis=1))
    short, long = sorted(size_of(look.content))
    side = min(max(_MARGIN * max(right - left, bottom - top), _SMALLEST * short), long)
    x = _kept_inside((left + right) / 2, side, *look.content[::2])
    return Square(x, _kept_inside((top + bottom) / 2, side, *look.content[1::2]), float(side))


def _kept_inside(centre: float, side: float, low: int, high: int) -> float:
    """Moves a span between two limits, or centres it on them if it is longer."""
    spare = max(high - low - side, 0) / 2
    return float(min(max(centre, (low + high) / 2 - spare), (low + high) / 2 + spare))


def _central(weights: Float[np.ndarray, "cells"]) -> Float[np.ndarray, "2"]:
    """Finds where the central share of the weight begins and ends, in shares of the cells."""
    sums = np.concatenate([[0], weights.cumsum()])
    wanted = sums[-1] * (1 - _CENTRAL) / 2, sums[-1] * (1 + _CENTRAL) / 2
    return np.interp(wanted, sums, np.arange(len(sums))) / len(weights)
