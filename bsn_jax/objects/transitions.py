"""Finds the gradual changes from one shot to the next: fades, dissolves and wipes.

In a fade the picture goes blank. In the others it becomes an unrelated one, each part of it changes
in one direction, and motion does not explain that.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

from bsn_jax.media.flow import optical_flow
from bsn_jax.media.images import Image, resized

_LENGTHS, _STRIDE = (8, 16, 24, 32, 48, 64), 4
"""The lengths of the stretches that are tried, and the frames from one try to the next."""
_BLOCKS, _COLOUR_LEVELS = (8, 6), 6
_MIN_RECOLOURING, _MAX_CORRELATION, _MIN_DIRECTNESS = 0.25, 0.6, 0.12
_MAX_FOLLOWED_CORRELATION, _MIN_PIXELS, _MIN_SPEED = 0.75, 10, 0.4
_MIN_EVIDENCE = 11.0
_SHORTEST_FADE = 5
"""A fade of fewer frames than this is taken for a flash."""
_BLANK = 0.15
"""A frame is blank below this share of the contrast before it and after it."""


@dataclasses.dataclass
class _Thumbnail:
    image: Image
    before: Image
    blocks: Float[np.ndarray, "values"]

    @functools.cached_property
    def flow(self) -> Float[np.ndarray, "height width 2"]:
        """The flow into this frame. It is computed late, since few stretches need it."""
        return optical_flow(self.before, self.image)

    @functools.cached_property
    def colours(self) -> Float[np.ndarray, "bins"]:
        counts = cv2.calcHist([self.image], [0, 1, 2], None, [_COLOUR_LEVELS] * 3, [0, 256] * 3)
        return counts.ravel() / counts.sum()


class _Stretch(NamedTuple):
    evidence: float
    first: int
    middle: int
    last: int


class Transitions:
    """Takes a video's thumbnails one by one, and keeps only the last few."""

    def __init__(self) -> None:
        self._recent = collections.deque[_Thumbnail](maxlen=max(_LENGTHS) + 1)
        self._contrasts: list[float] = []
        self._stretches: list[_Stretch] = []

    def add(self, image: Image) -> None:
        before, last = self._recent[-1].image if self._recent else image, len(self._contrasts)
        self._recent.append(_Thumbnail(image, before, resized(image, _BLOCKS).ravel().astype("f")))
        self._contrasts.append(float(cv2.meanStdDev(image)[1].mean()))
        for length in (n for n in _LENGTHS if n <= last and not last % _STRIDE):
            frames = [*self._recent][-length - 1 :]
            if (evidence := _evidence(frames)) >= _MIN_EVIDENCE:
                first = last - length
                self._stretches.append(_Stretch(evidence, first, first + _middle(frames), last))

    def middles(self, cuts: Bool[np.ndarray, "frames"]) -> list[int]:
        """Returns the middle frame of each transition that has none of these cuts in it."""
        is_taken, found = cuts.copy(), []
        for first, middle, last in _fades(np.array(self._contrasts)):
            if middle and last - first >= _SHORTEST_FADE and not cuts[first + 1 : last + 1].any():
                found.append(middle)
            # Where a picture's contrast changes anyway, its fade seems shorter than it is.
            is_taken[max(first - _LENGTHS[0], 0) : last + _LENGTHS[0]] = True
        # A stretch that stops short of its transition's end must not leave a second one.
        others = np.zeros_like(is_taken)
        for _, first, middle, last in sorted(self._stretches, reverse=True):
            if not is_taken[first + 1 : last + 1].any():
                found += [middle] * (not others[first : last + 1].any())
                others[first : last + 1] = True
        return found


def _evidence(frames: list[_Thumbnail]) -> float:
    """Measures the change that motion does not explain, weighted by how new and direct it is."""
    first, last = frames[0], frames[-1]
    recolouring = abs(first.colours - last.colours).sum() / 2
    if recolouring < _MIN_RECOLOURING:
        return 0.0
    if _correlation(first.image, last.image) > _MAX_CORRELATION:
        return 0.0
    path = abs(np.diff([frame.blocks for frame in frames], axis=0)).sum()
    directness = abs(last.blocks - first.blocks).sum() / (path + 1)
    if directness < _MIN_DIRECTNESS:
        return 0.0
    change, speed = _along_flow(frames)
    # The faster things move, the more often the flow loses them.
    return float(change * recolouring * (directness / (speed + _MIN_SPEED)) ** 0.5)


def _along_flow(frames: list[_Thumbnail]) -> tuple[float, float]:
    """Returns the median change in colour of the pixels that stay in view, and their mean speed."""
    height, width, _ = frames[0].image.shape
    places = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    stays, speed = np.ones((height, width), bool), 0.0

    def at_places(values: np.ndarray) -> np.ndarray:
        return cv2.remap(values, *cv2.split(places), cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    for frame in frames[1:]:
        places += (moves := at_places(frame.flow))
        speed += cv2.norm(moves, cv2.NORM_L1) / stays.size / (len(frames) - 1)
        stays &= ((places > -1) & (places < [width, height])).all(axis=2)
    before, after = frames[0].image[stays], at_places(frames[-1].image)[stays]
    if len(before) < _MIN_PIXELS or _correlation(before, after) > _MAX_FOLLOWED_CORRELATION:
        return 0.0, speed
    return float(np.median(cv2.absdiff(before, after).mean(axis=1))), speed


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Correlates two pictures. A change of lighting or of exposure leaves the result near 1."""
    return cv2.matchTemplate(
        first.reshape(1, -1, 3), second.reshape(1, -1, 3), cv2.TM_CCOEFF_NORMED
    ).item()


def _middle(frames: list[_Thumbnail]) -> int:
    """Counts the frames whose colours are more like the first frame's than the last's."""
    first, last = (
        np.abs([f.colours - end.colours for f in frames]).sum(axis=1)
        for end in (frames[0], frames[-1])
    )
    return int((first < last).sum())


def _fades(contrasts: Float[np.ndarray, "frames"]) -> Iterator[tuple[int, int, int]]:
    """Yields each fade's first, middle and last frame. At a video's ends, the middle is 0."""
    reach = max(_LENGTHS)
    highest = sliding_window_view(np.pad(contrasts, reach), reach + 1).max(axis=1)
    is_blank = contrasts < np.maximum(_BLANK * np.minimum(highest[:-reach], highest[reach:]), 2)
    edges = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2)
    for first, end in edges.tolist():
        middle, last = (first + end) // 2 if first and end < len(contrasts) else 0, end - 1
        while first and contrasts[first - 1] > 1.02 * contrasts[first]:
            first -= 1
        while last + 1 < len(contrasts) and contrasts[last + 1] > 1.02 * contrasts[last]:
            last += 1
        yield first, middle, last
