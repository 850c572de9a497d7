"""What the streams of motion share: histograms of a field of flow, and their means by snippet.

OpenCV is imported where it is used, so that an encoder can be loaded without the `video` extra.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from bsn_jax.encoders.streams.stream import Features, Span

DIRECTIONS = 8
"""They go clockwise from the right."""
_SCALES = 1 / 32, 1 / 16
"""Turning and stretching are measured over these shares of the field's side."""
SLOW = 0.15
"""In sides a second. Slower motion hardly counts, and faster counts by its logarithm."""
_SLOW_TURNING = 1.5
"""In radians a second. It is to turning and stretching what `SLOW` is to speed."""
_STRONGEST = np.array([2, 6, 16, 40, 100, 256, 512, 1024]) / 1024
"""Each kind of motion is averaged over its strongest points, for each of these shares."""
KINDS, RANKS = DIRECTIONS + 2 + 6 * len(_SCALES), len(_STRONGEST)
_ANGLES = 2 * np.pi * np.arange(DIRECTIONS) / DIRECTIONS
_UNIT_VECTORS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)

Velocities = Float[np.ndarray, "n side side 2"]
"""Fields of flow, in sides a second."""


def votes(velocities: Velocities) -> Float[np.ndarray, "n side side directions"]:
    """Shares each point's speed among the directions next to its own."""
    flat = velocities.reshape(-1, 2)
    speeds = np.hypot(flat[:, :1], flat[:, 1:]) + np.float32(1e-9)
    shares = np.square(np.square(np.maximum(flat / speeds @ _UNIT_VECTORS, 0)))
    return (shares * _strength(speeds / SLOW)).reshape(*velocities.shape[:3], -1)


def in_cells(fields: Float[np.ndarray, "n side side _"], cells: int) -> Float[np.ndarray, "n _"]:
    """Averages over each cell of a grid. The channels are then rows × columns × depth."""
    count, side, _, depth = fields.shape
    by_row = fields.reshape(count, cells, side // cells, -1).mean(axis=2)
    return by_row.reshape(count, cells**2, -1, depth).mean(axis=2).reshape(count, -1)


def strongest(
    by_point: Float[np.ndarray, "n side side directions"], velocities: Velocities
) -> Float[np.ndarray, "n _"]:
    """Says how strong each kind of motion is, wherever it happens, as kinds × ranks."""
    count, points = len(by_point), by_point.shape[1] ** 2
    directions = by_point.reshape(count, points, -1).swapaxes(1, 2)
    kinds = np.concatenate([directions, _patterns(velocities).reshape(count, -1, points)], axis=1)
    counts = np.ceil(points * _STRONGEST).astype(np.float32)
    means = (np.arange(points, 0, -1)[:, None] <= counts[None]) / counts[None]
    return (np.sort(kinds).reshape(-1, points) @ means).reshape(count, -1)


def kinds_in_order(directions: Int[np.ndarray, "_"], is_mirrored: bool) -> Int[np.ndarray, "kinds"]:
    """Lists the kinds, with the directions in this order. A mirror swaps the senses of turning."""
    others = np.arange(DIRECTIONS, KINDS)
    if is_mirrored:
        others[2::6] += 1
        others[3::6] -= 1
    return np.concatenate([directions, others])


def _patterns(velocities: Velocities) -> Float[np.ndarray, "n kinds side side"]:
    """Maps the speed, the speed against the rest, and each scale's turning and stretching."""
    import cv2

    count, side = velocities.shape[:2]
    usual = np.median(velocities.reshape(count, 1, -1, 2), axis=2, keepdims=True)
    maps = [np.hypot(v[..., 0], v[..., 1]) / SLOW for v in (velocities, velocities - usual)]
    for scale in _SCALES:
        smooth = [cv2.GaussianBlur(field, (0, 0), scale * side) for field in velocities]
        slopes = np.array([[cv2.Sobel(field, -1, n, 1 - n) for field in smooth] for n in (1, 0)])
        (xx, yx), (xy, yy) = np.moveaxis(slopes * np.float32(side / 8 / _SLOW_TURNING), -1, 1)
        curl, growth, shear = yx - xy, xx + yy, np.hypot(xx - yy, xy + yx)
        # At the edge of anything that moves, curl and shear are equal. Only turning has more curl.
        maps += [curl, -curl, abs(curl) - shear, growth, -growth, shear]
    return _strength(np.maximum(np.stack(maps, axis=1), 0))


def _strength(speeds: np.ndarray) -> np.ndarray:
    return np.log1p(np.square(speeds)) / 2


class FlowAverager:
    """Averages the flows' vectors over the time of each snippet, so the frame rate drops out."""

    def __init__(self, snippet_seconds: float, width: int) -> None:
        self._stride, self._finished = snippet_seconds, 0
        self._sums: list[np.ndarray] = []
        """For each snippet that is not finished, its vectors weighted by their seconds."""
        self._seconds: list[float] = []
        self._last_row = np.zeros(width, np.float32)

    def add(self, spans: Sequence[Span], vectors: Float[np.ndarray, "samples width"]) -> Features:
        """Takes the next flows, and returns the means of the snippets that they finish."""
        stride = self._stride
        for (start, end, _), vector in zip(spans, vectors, strict=True):
            for snippet in range(int(start / stride), int(end / stride) + 1):
                if (place := snippet - self._finished) == len(self._sums):
                    self._sums.append(np.zeros_like(self._last_row))
                    self._seconds.append(0.0)
                overlap = max(min(end, (snippet + 1) * stride) - max(start, snippet * stride), 0)
                self._sums[place] += np.float32(overlap) * vector
                self._seconds[place] += overlap
        # The next flow begins in the last of these snippets.
        return self.take(len(self._sums) - 1)

    def take(self, count: int) -> Features:
        """Returns the next means. A snippet without flow repeats the one before."""
        rows = np.empty((count, len(self._last_row)), np.float32)
        for place in range(count):
            if place < len(self._sums) and self._seconds[place] > 1e-6:
                self._last_row = self._sums[place] / np.float32(self._seconds[place])
            rows[place] = self._last_row
        del self._sums[:count], self._seconds[:count]
        self._finished += count
        return rows
