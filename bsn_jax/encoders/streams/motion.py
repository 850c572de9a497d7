"""Motion: histograms of optical flow that say where things move, which way, and in what manner.

OpenCV is imported where it is used, so that an encoder can be loaded without the `video` extra.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, UInt8

from bsn_jax.encoders.config import ChosenSettings, EncoderConfig
from bsn_jax.encoders.streams.stream import (
    Describer,
    Features,
    Picture,
    Reader,
    Sample,
    Span,
    Stream,
)
from bsn_jax.media.flow import optical_flow

_PICTURE_SIDE = 128
"""The pixels along a side of the frames that flow is computed from."""
_FIELD, _CELLS, _DIRECTIONS = 32, 8, 8
"""Flow is averaged to a field with 32 points a side, in which 8 × 8 cells vote for 8 directions."""
_SCALES = 1.0, 2.0
"""Turning and stretching are measured over these numbers of the field's points."""
_SLOW_TURNING = 1.5
"""In radians a second. It is to turning and stretching what `_SLOW` is to speed."""
_STRONGEST = np.array([2, 6, 16, 40, 100, 256, 512, 1024])
"""Each kind of motion is averaged over its strongest points, for each of these counts."""
_KINDS = _DIRECTIONS + 2 + 6 * len(_SCALES)
_CHANNELS = _CELLS * _CELLS * _DIRECTIONS + _KINDS * len(_STRONGEST)
_SLOW = 0.15
"""In frame sides a second. Slower motion hardly counts, and faster counts by its logarithm."""
_ANGLES = 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
_UNIT_VECTORS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


class Motion(Stream):
    """The default temporal stream. A sample is a pair of frames, and its vector a histogram."""

    name, version = "motion", 1

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.streams != "spatial" and not config.flows

    @property
    def channels(self) -> int:
        return _CHANNELS

    @property
    def reach(self) -> float:
        return self.settings.snippet_seconds / 2 + self.settings.flow_seconds

    def reader(self) -> Reader:
        return _Averager(self.settings)

    def describer(self, batch_size: int) -> Describer:
        return _histograms


class _Averager(Reader):
    """Averages histograms over the time of each snippet, so that the frame rate drops out."""

    def __init__(self, settings: ChosenSettings) -> None:
        self._settings = settings
        self._anchor: Picture | None = None
        """The frame at which the next flow begins."""
        self._finished = 0
        self._sums: list[np.ndarray] = []
        """For each snippet that is not finished, its histograms weighted by their seconds."""
        self._seconds: list[float] = []
        self._last_row = np.zeros(_CHANNELS, np.float32)

    def samples(self, picture: Picture) -> Iterator[Sample]:
        before = self._anchor = self._anchor or picture
        if picture.span.start - before.span.start >= self._settings.min_flow_seconds:
            self._anchor = picture
            span = Span(before.span.start, picture.span.start)
            yield Sample(span, functools.partial(_pair, before, picture))

    def rows(self, spans: Sequence[Span], vectors: Float[np.ndarray, "samples width"]) -> Features:
        stride = self._settings.snippet_seconds
        for (start, end, _), histogram in zip(spans, vectors, strict=True):
            for snippet in range(int(start / stride), int(end / stride) + 1):
                if (place := snippet - self._finished) == len(self._sums):
                    self._sums.append(np.zeros(_CHANNELS, np.float32))
                    self._seconds.append(0.0)
                overlap = max(min(end, (snippet + 1) * stride) - max(start, snippet * stride), 0)
                self._sums[place] += np.float32(overlap) * histogram
                self._seconds[place] += overlap
        # The next flow begins in the last of these snippets.
        return self.last_rows(len(self._sums) - 1)

    def last_rows(self, count: int) -> Features:
        """Returns the roots of the next means. A snippet without flow repeats the one before."""
        rows = np.empty((count, _CHANNELS), np.float32)
        for place in range(count):
            if place < len(self._sums) and self._seconds[place] > 1e-6:
                self._last_row = np.sqrt(self._sums[place] / np.float32(self._seconds[place]))
            rows[place] = self._last_row
        del self._sums[:count], self._seconds[:count]
        self._finished += count
        return rows


def _pair(before: Picture, after: Picture) -> UInt8[np.ndarray, "2 side side 3"]:
    return np.stack([before.square(_PICTURE_SIDE), after.square(_PICTURE_SIDE)])


def _histograms(
    spans: Sequence[Span], pairs: list[np.ndarray]
) -> Float[np.ndarray, "samples channels"]:
    seconds = (span.end - span.start for span in spans)
    return np.stack([flow_histogram(p[0], p[1], s) for p, s in zip(pairs, seconds, strict=True)])


def flow_histogram(
    before: UInt8[np.ndarray, "side side 3"],
    after: UInt8[np.ndarray, "side side 3"],
    seconds: float,
) -> Float[np.ndarray, "channels"]:
    """Describes the motion between two frames that are `seconds` apart.

    The first channels are rows × columns × directions, which go clockwise from the right. The
    others say how strong each kind of motion is, wherever in the frame it happens.
    """
    import cv2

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
    """Maps the speed, the speed against the camera, and each scale's turning and stretching."""
    import cv2

    relative = velocities - np.median(velocities.reshape(-1, 2), axis=0)
    maps = [np.hypot(part[..., 0], part[..., 1]) / _SLOW for part in (velocities, relative)]
    for scale in _SCALES:
        smooth = cv2.GaussianBlur(velocities, (0, 0), scale) * np.float32(
            _FIELD / 8 / _SLOW_TURNING
        )
        (xx, yx), (xy, yy) = (cv2.split(cv2.Sobel(smooth, -1, n, 1 - n)) for n in (1, 0))
        curl, growth, shear = yx - xy, xx + yy, np.hypot(xx - yy, xy + yx)
        # At the edge of anything that moves, curl and shear are equal. Only turning has more curl.
        maps += [curl, -curl, abs(curl) - shear, growth, -growth, shear]
    return np.log1p(np.square(np.maximum(maps, 0))).reshape(len(maps), -1) / 2
