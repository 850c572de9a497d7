"""The subject's motion: optical flow in its own square, without the camera's motion or the noise."""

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
    mirrored_kinds,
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
from bsn_jax.encoders.views import View
from bsn_jax.media.flow import coarse_flow

_PICTURE_SIDE, _FIELD, _CELLS = 64, 16, 4
"""The sides of the squares in pixels, of their flow in points, and of its grid in cells."""
_VOTES, _STRONGEST, _VELOCITIES = _CELLS**2 * DIRECTIONS, KINDS * RANKS, _CELLS**2 * 2
_NOISE_QUANTILE = 0.4
"""The pixels' change at this quantile is taken for noise. Flow counts where it is twice that."""
_FAR = 1 / 8
"""A cell's mean motion saturates at this share of the square's side in one snippet."""


class SubjectMotion(Stream):
    """Has the votes for directions by cell, the strongest motion of each kind, and mean motion."""

    name, version, channels = "subject_motion", 1, _VOTES + _STRONGEST + _VELOCITIES

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.streams != "spatial" and config.chosen().framing

    @property
    def reach(self) -> float:
        settings = self.settings
        return settings.framing_seconds + settings.snippet_seconds / 2 + settings.flow_seconds

    def reader(self) -> Reader:
        return _SteadiedPairs(self.settings, self.channels)

    def describer(self, batch_size: int) -> Describer:
        return _describe

    def viewed(self, rows: Features, view: View) -> Features:
        by_cell, by_kind, velocities = np.split(rows, [_VOTES, _VOTES + _STRONGEST], axis=1)
        directions, grid = view.directions(DIRECTIONS), (len(rows), _CELLS, _CELLS, -1)
        by_cell = view.grid(by_cell.reshape(grid)[..., directions] ** 2, view.subject)
        kinds = np.concatenate([directions, mirrored_kinds(view.is_mirrored)])
        by_kind = by_kind.reshape(len(rows), KINDS, RANKS)[:, kinds]
        velocities = view.grid(view.vectors(velocities.reshape(grid)), view.subject)
        parts = np.sqrt(np.maximum(by_cell, 0)), by_kind, velocities
        return np.hstack([part.reshape(len(rows), -1) for part in parts]) * view.subject.zoom**0.5


class _SteadiedPairs(FlowAverager):
    def __init__(self, settings: ChosenSettings, channels: int) -> None:
        super().__init__(settings, channels)
        self._before: Picture | None = None

    def samples(self, picture: Picture) -> Iterator[Sample]:
        if picture.framed.is_looked_at:
            before, self._before = self._before, picture
            if before and not picture.framed.look.is_new_shot:
                span = Span(before.span.start, picture.span.start)
                yield Sample(span, functools.partial(_pair, before, picture))

    def finished(self, means: Float[np.ndarray, "channels"]) -> Float[np.ndarray, "channels"]:
        travel = means[-_VELOCITIES:] * np.float32(self._settings.snippet_seconds)
        return np.concatenate([np.sqrt(means[:-_VELOCITIES]), np.tanh(travel / _FAR)])


def _pair(before: Picture, after: Picture) -> UInt8[np.ndarray, "3 side side"]:
    """Returns both squares, with their edges repeated beyond the picture, and a mask of that."""
    import cv2

    first, second, (x0, y0, x1, y1) = after.framed.steadied_pair(
        before.framed.pixels, _PICTURE_SIDE
    )
    margins = y0, _PICTURE_SIDE - y1, x0, _PICTURE_SIDE - x1
    padded = [cv2.copyMakeBorder(part, *margins, cv2.BORDER_REPLICATE) for part in (first, second)]
    mask = cv2.copyMakeBorder(np.ones_like(first), *margins, cv2.BORDER_CONSTANT)
    return np.stack([*padded, mask])


def _describe(
    spans: Sequence[Span], pairs: list[np.ndarray]
) -> Float[np.ndarray, "samples channels"]:
    seconds = np.array([span.end - span.start for span in spans], np.float32)
    velocities = np.stack([_shifts(*pair) for pair in pairs]) / seconds[:, None, None, None]
    by_point = votes(velocities)
    parts = (
        in_cells(by_point, _CELLS),
        strongest(by_point, velocities),
        in_cells(velocities, _CELLS),
    )
    return np.hstack(parts, dtype=np.float32)


def _shifts(
    before: UInt8[np.ndarray, "side side"],
    after: UInt8[np.ndarray, "side side"],
    mask: UInt8[np.ndarray, "side side"],
) -> Float[np.ndarray, "field field 2"]:
    """Returns the flow in shares of the side, where the picture changes by more than its noise."""
    import cv2

    def in_field(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, (_FIELD, _FIELD), interpolation=cv2.INTER_AREA)

    change = in_field(cv2.blur(cv2.absdiff(before, after).astype(np.float32), (3, 3)))
    is_inside = in_field(mask) > 0
    levels = np.sort(change[is_inside]) if is_inside.any() else change[0]
    beyond_noise = np.square(
        np.square(change / (2 * levels[int(_NOISE_QUANTILE * len(levels))] + 1))
    )
    weights = is_inside * beyond_noise / (1 + beyond_noise) / np.float32(len(before))
    return in_field(coarse_flow(before, after)) * weights[..., None]
