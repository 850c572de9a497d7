"""The subject's motion: optical flow in its square, without the camera's motion or the noise."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8

from bsn_jax.encoders.config import ChosenSettings, EncoderConfig
from bsn_jax.encoders.streams.flow_histograms import (
    DIRECTIONS,
    KINDS,
    RANKS,
    FlowAverager,
    in_cells,
    kinds_in_order,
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
_VOTES, _STRONGEST, _VECTORS = _CELLS**2 * DIRECTIONS, KINDS * RANKS, _CELLS**2 * 2
_NOISE_QUANTILE = 0.4
"""The pixels' change at this quantile is taken for noise. Flow counts where it is twice that."""
_FAR = 1 / 8
"""A cell's travel saturates at this share of the square's side in one snippet."""
_BEFORE, _AFTER = 16, 8
"""A snippet's travel is compared with that of this many snippets around it."""
_FAINT_TRAVEL, _FAINT_OFFSET = 0.01, 0.02
"""Motion that is weaker than this all around is not magnified, since it may be noise."""


class SubjectMotion(Stream):
    """Has the votes for directions by cell, the strongest motion of each kind, and three vectors.

    A cell's vectors are its travel in the snippet, that over the usual travel nearby, and its
    relative offset from its mean position. The last two give a repetition's phase at any size.
    """

    name, version, channels = "subject_motion", 1, _VOTES + _STRONGEST + 3 * _VECTORS

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.streams != "spatial" and config.chosen().framing

    @property
    def reach(self) -> float:
        settings = self.settings
        flows = (_AFTER + 0.5) * settings.snippet_seconds + settings.flow_seconds
        return settings.framing_seconds + flows

    def reader(self) -> Reader:
        return _SteadiedPairs(self.settings)

    def describer(self, batch_size: int) -> Describer:
        return _describe

    def viewed(self, rows: Features, view: View) -> Features:
        by_cell, by_kind, vectors = _parts(rows)
        directions = view.directions(DIRECTIONS)
        return view.subject.zoom**0.5 * _joined(
            np.sqrt(view.grid(by_cell[..., directions] ** 2, view.subject)),
            by_kind[:, kinds_in_order(directions, view.is_mirrored)],
            view.grid(view.vectors(vectors.reshape(-1, *vectors.shape[2:])), view.subject),
        )


def _parts(rows: Features) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    by_cell, by_kind, vectors = np.split(rows, [_VOTES, _VOTES + _STRONGEST], axis=1)
    return (
        by_cell.reshape(-1, _CELLS, _CELLS, DIRECTIONS),
        by_kind.reshape(-1, KINDS, RANKS),
        vectors.reshape(-1, 3, _CELLS, _CELLS, 2),
    )


def _joined(*parts: np.ndarray) -> Features:
    return np.hstack([part.reshape(len(parts[0]), -1) for part in parts])


class _SteadiedPairs(Reader):
    """Averages the flows by snippet, and holds each row until those after it are known."""

    def __init__(self, settings: ChosenSettings) -> None:
        self._stride = np.float32(settings.snippet_seconds)
        self._averager = FlowAverager(settings.snippet_seconds, _VOTES + _STRONGEST + _VECTORS)
        self._before: Picture | None = None
        self._means, self._given = self._averager.take(0), 0
        """The snippets that are still needed, of which the first `_given` have had their rows."""

    def samples(self, picture: Picture) -> Iterator[Sample]:
        if picture.framed.is_looked_at:
            before, self._before = self._before, picture
            if before:
                span = Span(before.span.start, picture.span.start)
                yield Sample(span, functools.partial(_pair, before, picture))

    def rows(self, spans: Sequence[Span], vectors: Float[np.ndarray, "samples width"]) -> Features:
        self._means = np.concatenate([self._means, self._averager.add(spans, vectors)])
        return self._next_rows(max(len(self._means) - self._given - _AFTER, 0))

    def last_rows(self, count: int) -> Features:
        missing = max(count + self._given - len(self._means), 0)
        self._means = np.concatenate([self._means, self._averager.take(missing)])
        return self._next_rows(count)

    def _next_rows(self, count: int) -> Features:
        first, end = self._given, self._given + count
        travel = np.tanh(self._means[:, -_VECTORS:] * self._stride / _FAR)
        histograms = np.sqrt(self._means[first:end, :-_VECTORS])
        rows = np.hstack([histograms, travel[first:end], *_relative(travel, np.arange(first, end))])
        self._means, self._given = self._means[max(end - _BEFORE, 0) :], min(end, _BEFORE)
        return rows


def _relative(
    travel: Float[np.ndarray, "snippets width"], rows: Int[np.ndarray, "n"]
) -> Iterator[Float[np.ndarray, "n width"]]:
    """Yields these rows' travel and their offset, each over its root mean square nearby."""
    nearby = rows[:, None] + np.arange(-_BEFORE, _AFTER + 1)[None]
    exists = ((nearby >= 0) & (nearby < len(travel)))[..., None].astype(np.float32)
    weights = exists / exists.sum(axis=1, keepdims=True)
    steps = exists * travel[nearby.clip(0, len(travel) - 1)]
    places = steps.cumsum(axis=1)
    offsets = places - (weights * places).sum(axis=1, keepdims=True)
    for values, faint in (steps, _FAINT_TRAVEL), (offsets, _FAINT_OFFSET):
        usual = np.sqrt((weights * values**2).sum(axis=1).mean(axis=1, keepdims=True))
        yield np.arcsinh(2 * values[:, _BEFORE] / (usual + faint))


def _pair(before: Picture, after: Picture) -> UInt8[np.ndarray, "3 side side"]:
    """Returns both squares, with their edges repeated beyond the picture, and a mask of that."""
    import cv2

    first, second, (x0, y0, x1, y1) = after.framed.steadied_pair(
        before.framed.pixels, _PICTURE_SIDE
    )
    margins = y0, _PICTURE_SIDE - y1, x0, _PICTURE_SIDE - x1
    first = second if after.framed.look.is_new_shot else first  # Nothing moves across a cut.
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
