"""Optical flow, and histograms that say where things move, which way, and in what manner."""

import cv2
import numpy as np
from jaxtyping import Float

from bsn_jax.media.images import Image

SHORTEST_STEP = 0.75
"""Of `flow_seconds`: how far apart two frames must be for flow between them."""
FLOW_SIDE = 128
"""Pixels. The flow itself has half as many."""
_FIELD, _CELLS, _DIRECTIONS = 32, 8, 8
_SCALES, _TURNING = (1.0, 2.0), 1.5
"""The points of the field over which turning and growth are measured, and a slow rate of them."""
_STRONGEST = np.array([2, 6, 16, 40, 100, 256, 512, 1024])
"""Each kind of motion is averaged over so many points of the field, where it is strongest."""
_KINDS = _DIRECTIONS + 2 + 6 * len(_SCALES)
HISTOGRAM_CHANNELS = _CELLS * _CELLS * _DIRECTIONS + _KINDS * len(_STRONGEST)
_SLOW = 0.15
"""Frame sides a second. Slower motion hardly counts, and faster counts by its logarithm."""
_ANGLES = 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
_UNIT_VECTORS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


def optical_flow(before: Image, after: Image) -> Float[np.ndarray, "height width 2"]:
    """How many pixels to the right and down each pixel of `before` moves. Sides are at least 32."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    # The preset stops at a quarter of the size, which suits whole frames, not small copies.
    dis.setFinestScale(int(min(before.shape[:2]) >= 128))
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (before, after))
    return np.asarray(dis.calc(first, second, None))


def flow_histogram(before: Image, after: Image, seconds: float) -> Float[np.ndarray, "channels"]:
    """Rows × columns × directions, which go clockwise from the right; then motion anywhere."""
    flow = cv2.resize(optical_flow(before, after), (_FIELD, _FIELD), interpolation=cv2.INTER_AREA)
    velocities = flow.reshape(-1, 2) / np.float32(len(before) * seconds)
    speeds = np.hypot(velocities[:, :1], velocities[:, 1:]) + np.float32(1e-9)
    # The fourth power of the cosine shares a vector among the directions next to it.
    shares = np.square(np.square(np.maximum(velocities / speeds @ _UNIT_VECTORS, 0)))
    votes = shares * np.log1p(np.square(speeds / _SLOW)) / 2
    side = _FIELD // _CELLS
    by_cell = votes.reshape(_CELLS, side, _CELLS, side, _DIRECTIONS).mean(axis=(1, 3))
    kinds = np.vstack([votes.T, _patterns(velocities.reshape(flow.shape))])
    strongest = np.sort(kinds)[:, ::-1].cumsum(axis=1)[:, _STRONGEST - 1] / _STRONGEST[None]
    return np.concatenate([by_cell.ravel(), strongest.ravel()], dtype=np.float32)


def _patterns(velocities: Float[np.ndarray, "side side 2"]) -> Float[np.ndarray, "kinds points"]:
    """Speed, speed against the camera's, and at each scale the kinds of turning and stretching."""
    own = velocities - np.median(velocities.reshape(-1, 2), axis=0)
    maps = [np.hypot(part[..., 0], part[..., 1]) / _SLOW for part in (velocities, own)]
    for scale in _SCALES:
        smooth = cv2.GaussianBlur(velocities, (0, 0), scale) * np.float32(_FIELD / 8 / _TURNING)
        (xx, yx), (xy, yy) = (cv2.split(cv2.Sobel(smooth, -1, n, 1 - n)) for n in (1, 0))
        curl, growth, shear = yx - xy, xx + yy, np.hypot(xx - yy, xy + yx)
        # At the edge of anything that moves, curl and shear are equal. Only turning has more curl.
        maps += [curl, -curl, abs(curl) - shear, growth, -growth, shear]
    return np.log1p(np.square(np.maximum(maps, 0))).reshape(len(maps), -1) / 2


class MotionBySnippet:
    """Averages histograms over the time of each snippet, so that the frame rate drops out."""

    def __init__(self, snippet_seconds: float) -> None:
        self._stride, self._taken = snippet_seconds, 0
        self._sums: list[np.ndarray] = []
        self._seconds: list[float] = []
        self._last = np.zeros(HISTOGRAM_CHANNELS, np.float32)

    @property
    def ready(self) -> int:
        """How many snippets the flows have passed, of those that are not taken yet."""
        return max(len(self._sums) - 1, 0)

    def add(self, start: float, end: float, histogram: Float[np.ndarray, "channels"]) -> None:
        for index in range(int(start / self._stride), int(end / self._stride) + 1):
            if (place := index - self._taken) == len(self._sums):
                self._sums.append(np.zeros(HISTOGRAM_CHANNELS, np.float32))
                self._seconds.append(0.0)
            shared = max(min(end, (index + 1) * self._stride) - max(start, index * self._stride), 0)
            self._sums[place] += np.float32(shared) * histogram
            self._seconds[place] += shared

    def take(self, count: int) -> Float[np.ndarray, "{count} channels"]:
        """The roots of the next means. Snippets after the last flow repeat the one before."""
        rows = []
        for place in range(count):
            if place < len(self._sums) and self._seconds[place] > 1e-6:
                self._last = np.sqrt(self._sums[place] / np.float32(self._seconds[place]))
            rows.append(self._last)
        del self._sums[:count], self._seconds[:count]
        self._taken += count
        return np.stack(rows)
