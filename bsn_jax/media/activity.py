"""Watches small grey copies of frames for bars, cuts, the camera's motion and what else moves."""

import collections
import math
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from bsn_jax.media.camera import STILL, Warp, camera_warp, in_part, steadied
from bsn_jax.media.images import Size
from bsn_jax.media.pixels import Box, Grey, Pixels

_SIDE, _SHORTEST_SIDE = 144, 32
"""The copies have at most the area of a square with this side, in pixels."""
_PIXELS_PER_CELL = 4
_LAG = 4
"""Activity is the change over this many looks, since a slow subject hardly moves in one."""
_FLAT_LEVELS, _BAR_EDGE_SHARE = 6, 0.25
"""A bar is flat, and ends in a straight edge along at least this share of the picture."""
_EDGE_ALLOWANCE = 0.15
"""This share of an edge's contrast may change when the picture is off by a part of a pixel."""
_FAINTEST_LEVELS, _FAINTEST_SHARE = 2, 0.12
"""A change counts above this many levels, and this share of the picture's deviation."""
_STILL_EDGES = 0.75
"""If this share of the edges is unchanged, the camera stood still, and nothing is tracked."""
_NEIGHBOURS = np.ones((3, 3), np.uint8)

Activity = Float[np.ndarray, "_rows _columns"]
"""How much moves in each cell of the picture against the camera, from 0 to 1."""


class Look(NamedTuple):
    """What one frame shows. Places are in the pixels of its small copy."""

    grey: Grey
    content: Box
    """The part inside any bars."""
    camera: Warp
    """It leads from the look before to this one."""
    is_new_shot: bool
    activity: Activity | None
    """Every other look has this, and so has the first of a shot."""


class Watcher:
    """Takes looks at the frames of one video, in order.

    Attributes:
        size: That of the small copies, whose pixels are square.
    """

    def __init__(self, size: Size, pixel_aspect: float) -> None:
        width, height = size[0] * pixel_aspect, size[1]
        scale = min(_SIDE / math.sqrt(width * height), 1)
        width, height = (max(round(scale * side), _SHORTEST_SIDE) for side in (width, height))
        self.size = width, height
        self._shot: collections.deque[Look] = collections.deque(maxlen=_LAG)
        self._count, self._noise = 0, math.inf

    def look(self, pixels: Pixels) -> Look:
        grey = cv2.blur(pixels.grey(self.size), (3, 3))
        look = self._continued(grey) if self._shot else None
        if not look:
            self._shot.clear()
            self._count, nothing = 0, np.zeros(_cells(grey)[::-1], np.float32)
            look = Look(grey, _content(grey), STILL, True, nothing)
        self._shot.append(look)
        return look

    def _continued(self, grey: Grey) -> Look | None:
        """Returns the next look of the same shot, or None after a cut."""
        last, self._count = self._shot[-1], self._count + 1
        content = last.content if self._count % _LAG else _union(last.content, _content(grey))
        before, after = inside(last.grey, content), inside(grey, content)
        deviation = float(cv2.meanStdDev(after)[1][0, 0])
        edges = cv2.morphologyEx(after, cv2.MORPH_GRADIENT, _NEIGHBOURS)
        change = cv2.absdiff(before, after)
        warp = STILL if _edges_stay(change, edges, deviation) else camera_warp(before, after)
        if warp is not STILL:
            change = cv2.absdiff(before, steadied(before, after, warp))
        usual, self._noise = self._noise, _median(change)
        if self._noise > max(deviation / 4, 4 * usual + 2):
            return None
        look = Look(grey, content, in_part(warp, -np.array(content[:2]), np.ones(2)), False, None)
        if self._count % 2:
            return look
        return look._replace(activity=self._activity(look, edges, deviation))

    def _activity(self, look: Look, edges: Grey, deviation: float) -> Activity:
        oldest, *later = self._shot
        warps = [other.camera for other in (*later, look) if other.camera is not STILL]
        back = np.linalg.inv(np.linalg.multi_dot([STILL, *warps[::-1]])) if warps else STILL
        change = cv2.subtract(look.grey, steadied(look.grey, oldest.grey, back), dtype=cv2.CV_16S)
        amount = cv2.convertScaleAbs(inside(change, look.content))
        noise, has_changed = _median(amount), np.zeros_like(look.grey)
        beyond_edges = cv2.addWeighted(amount, 1, edges, -_EDGE_ALLOWANCE, 0)
        least = max(_FAINTEST_LEVELS, _FAINTEST_SHARE * deviation, 4 * noise)
        inside(has_changed, look.content)[:] = beyond_edges > least
        # A subject changes the picture along both axes. Flicker and rolling bands do not.
        across, down = (_slopes(change, axis, has_changed, noise) for axis in (0, 1))
        return np.minimum(np.minimum(across, down) / np.float32(deviation / 4 + 1), 1)


def _slopes(change: np.ndarray, axis: int, mask: Grey, noise: float) -> Grey:
    """Averages in each cell how steep the change is along an axis, beyond its noise."""
    slopes = cv2.convertScaleAbs(cv2.Sobel(change, -1, 1 - axis, axis, ksize=1))
    slopes = cv2.addWeighted(slopes, 1, slopes, 0, -2 * noise) * mask
    width, height = cells = _cells(mask)
    whole_cells = 0, 0, _PIXELS_PER_CELL * width, _PIXELS_PER_CELL * height
    return cv2.resize(inside(slopes, whole_cells), cells, interpolation=cv2.INTER_AREA)


def inside(image: np.ndarray, box: Box) -> np.ndarray:
    return image[box[1] : box[3], box[0] : box[2]]


def _cells(grey: Grey) -> Size:
    return grey.shape[1] // _PIXELS_PER_CELL, grey.shape[0] // _PIXELS_PER_CELL


def _median(image: Grey) -> float:
    sample = np.sort(image[::4, ::4].astype(np.int16), axis=None)
    return float(sample[len(sample) // 2])


def _edges_stay(change: Grey, edges: Grey, deviation: float) -> bool:
    change, edges = change[::2, ::2], edges[::2, ::2]
    is_edge = edges > deviation / 4
    unchanged = np.count_nonzero(is_edge & (change <= edges >> 4))
    return bool(unchanged >= _STILL_EDGES * np.count_nonzero(is_edge))


def _union(first: Box, second: Box) -> Box:
    (left, top), (right, bottom) = map(min, first[:2], second[:2]), map(max, first[2:], second[2:])
    return left, top, right, bottom


def _content(grey: Grey) -> Box:
    """Finds the part inside any bars. Those at the sides may hide others at the top and bottom."""
    flat = min(_FLAT_LEVELS, int(np.ptp(grey)) // 16)
    left, right = _between_bars(grey.T, flat)
    top, bottom = _between_bars(grey[:, left:right], flat)
    if (left, right) == (0, grey.shape[1]) and bottom - top < len(grey):
        left, right = _between_bars(grey[top:bottom].T, flat)
    return left, top, right, bottom


def _between_bars(lines: Grey, flat: int) -> tuple[int, int]:
    """Returns the first row after a bar at the top, and the end of those before one below."""

    def bar(rows: Grey) -> int:
        if np.ptp(rows[0]) > flat:
            return 0
        differs = cv2.absdiff(rows, np.full_like(rows, rows[0, 0])) > flat
        # The blur spreads the bar's edge over two rows.
        past_edge = min(int(differs.any(axis=1).argmax()) + 2, len(rows) - 1)
        return past_edge if differs[past_edge].mean() >= _BAR_EDGE_SHARE else 0

    lines = np.ascontiguousarray(lines)
    first, end = bar(lines), len(lines) - bar(lines[::-1].copy())
    return (first, end) if end - first >= _SHORTEST_SIDE else (0, len(lines))
