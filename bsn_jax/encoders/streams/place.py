"""Place: what framing takes out, such as where things are and how the camera moves."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.streams.flow_histograms import SLOW
from bsn_jax.encoders.streams.stream import Describer, Features, Picture, Reader, Sample, Stream
from bsn_jax.encoders.views import View

_CELLS, _ACTIVITY_CELLS = 8, 4
_FOREGROUND, _ACTIVITY = _CELLS**2, _ACTIVITY_CELLS**2
_REMEMBERED = 64
"""The usual scene is the median of this many snippets, up to the present one."""
_FAINT_LEVELS = 8
"""A larger difference in brightness counts by its logarithm."""


class Place(Stream):
    """Has maps of foreground and activity, the square, the light and the camera's speeds."""

    name, version, channels = "place", 1, _FOREGROUND + _ACTIVITY + 3 + 1 + 4

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.streams == "both" and config.chosen().framing

    @property
    def reach(self) -> float:
        return self.settings.framing_seconds

    def reader(self) -> Reader:
        return _Surveyor()

    def describer(self, batch_size: int) -> Describer:
        return lambda _, rows: np.stack(rows)

    def viewed(self, rows: Features, view: View) -> Features:
        edges = np.cumsum([_FOREGROUND, _ACTIVITY, 2, 1, 1])
        *maps, centre, size, light, camera = np.split(rows, edges, axis=1)
        maps = [
            view.grid(part.reshape(-1, cells, cells, 1), view.picture).reshape(part.shape)
            for part, cells in zip(maps, (_CELLS, _ACTIVITY_CELLS), strict=True)
        ]
        zoom, shift = view.picture
        centre = zoom * view.vectors(centre) + np.array([shift], np.float32)
        size = size + math.log(zoom / view.subject.zoom)
        camera = np.hstack([view.vectors(camera[:, :2]), view.vectors(camera[:, 2:])])
        light, camera = light + view.light, camera + np.array([view.drift], np.float32)
        return np.hstack([*maps, centre, size, light, camera])


class _Surveyor(Reader):
    """Describes the frame at each snippet's centre, against those before it in the same shot."""

    def __init__(self) -> None:
        self._recent, self._count = np.zeros((_FOREGROUND, _REMEMBERED), np.float32), 0
        self._camera, self._since = np.zeros(4), 0.0
        """How far the camera has moved since the last snippet's frame, and that frame's time."""

    def samples(self, picture: Picture) -> Iterator[Sample]:
        framed = picture.framed
        if framed.is_looked_at:
            self._count *= not framed.look.is_new_shot
            self._camera += framed.camera_step()
        if picture.span.snippets:
            brightness = framed.brightness_map(_CELLS).ravel()
            activity = np.sqrt(framed.activity_map(_ACTIVITY_CELLS).ravel())
            speeds = self._camera / max(picture.span.start - self._since, 1e-6)
            self._camera, self._since = np.zeros(4), picture.span.start
            rest = [*framed.square_in_picture(), math.log(framed.gain), *np.arcsinh(speeds / SLOW)]
            parts = self._foreground(brightness), activity, rest
            yield Sample(picture.span, functools.partial(np.hstack, parts, dtype=np.float32))

    def _foreground(self, brightness: Float[np.ndarray, "cells"]) -> Float[np.ndarray, "cells"]:
        # Without its median, the map is the same when all of the light changes.
        self._recent[:, self._count % _REMEMBERED] = relative = brightness - _median(brightness)
        self._count += 1
        return np.arcsinh((relative - _median(self._recent[:, : self._count])) / _FAINT_LEVELS)


def _median(values: np.ndarray) -> np.ndarray:
    """Takes the middle of the last axis, several times as fast as `np.median` at these sizes."""
    return np.sort(values)[..., values.shape[-1] // 2]
