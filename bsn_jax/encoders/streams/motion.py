"""Motion in the whole frame: histograms of optical flow, for encoders without framing."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, UInt8

from bsn_jax.encoders.config import ChosenSettings, EncoderConfig
from bsn_jax.encoders.streams.flow_histograms import (
    DIRECTIONS,
    KINDS,
    RANKS,
    FlowAverager,
    in_cells,
    strongest,
    votes,
)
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
_FIELD, _CELLS = 32, 8
"""Flow is averaged to a field with 32 points a side, in which 8 × 8 cells vote for directions."""


class Motion(Stream):
    """A sample is a pair of frames, and its vector a histogram."""

    name, version, channels = "motion", 1, _CELLS**2 * DIRECTIONS + KINDS * RANKS

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.streams != "spatial" and not config.flows and not config.chosen().framing

    @property
    def reach(self) -> float:
        return self.settings.snippet_seconds / 2 + self.settings.flow_seconds

    def reader(self) -> Reader:
        return _Pairs(self.settings, self.channels)

    def describer(self, batch_size: int) -> Describer:
        return _histograms


class _Pairs(Reader):
    def __init__(self, settings: ChosenSettings, channels: int) -> None:
        self._settings, self._averager = settings, FlowAverager(settings.snippet_seconds, channels)
        self._anchor: Picture | None = None
        """The frame at which the next flow begins."""

    def samples(self, picture: Picture) -> Iterator[Sample]:
        before = self._anchor = self._anchor or picture
        if picture.span.start - before.span.start >= self._settings.min_flow_seconds:
            self._anchor = picture
            span = Span(before.span.start, picture.span.start)
            yield Sample(span, functools.partial(_pair, before, picture))

    def rows(self, spans: Sequence[Span], vectors: Float[np.ndarray, "samples width"]) -> Features:
        return np.sqrt(self._averager.add(spans, vectors))

    def last_rows(self, count: int) -> Features:
        return np.sqrt(self._averager.take(count))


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
    import cv2  # An encoder can be loaded without the `video` extra.

    flow = cv2.resize(optical_flow(before, after), (_FIELD, _FIELD), interpolation=cv2.INTER_AREA)
    velocities = flow[None] / np.float32(len(before) * seconds)
    by_point = votes(velocities)
    return np.hstack([in_cells(by_point, _CELLS), strongest(by_point, velocities)])[0]
