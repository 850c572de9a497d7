"""Appearance: the backbone's features of the frame at each snippet's centre."""

import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Array, Float

from bsn_jax.encoders.backbones.backbone import Backbone, Params, Variables, normalise
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.streams.network import Images, NetworkStream, Program, embedded
from bsn_jax.encoders.streams.stream import Features, Picture, Reader, Sample
from bsn_jax.encoders.views import View

_SCRAMBLING = 0.3, 1.0
"""Unrelated footage lacks what is typical of the videos. Another day's has it, as views do."""


class Appearance(NetworkStream):
    """The paper's spatial stream. A frame that several snippets show is described only once."""

    name, version, weights_key = "appearance", 1, "spatial"

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.streams != "temporal" and not config.chosen().framing

    @property
    def reach(self) -> float:
        return 0.0

    @property
    def depth(self) -> int:
        return 3

    def reader(self) -> Reader:
        return _CentreFrames(self.settings.size)

    @staticmethod
    def network_input(images: Images) -> Float[Array, "n size size 3"]:
        return normalise(images)

    def params_to_tune(self) -> Params:
        return self.parts.params

    def untuned(self) -> tuple[Program, Params]:
        config, backbone, params, _ = self.parts
        if config.flows:  # Frames are then pooled as the stacks of flow are.
            return Program(embedded, (backbone, normalise)), params
        return Program(_pooled, (backbone,)), params


class SubjectAppearance(Appearance):
    """The same of the subject's square. The backbone hardly tells a mirrored one from it."""

    name, version = "subject_appearance", 1

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.streams != "temporal" and config.chosen().framing

    @property
    def reach(self) -> float:
        return self.settings.framing_seconds

    def reader(self) -> Reader:
        return _CentreSquares(self.settings.size)

    def untuned(self) -> tuple[Program, Params]:
        return Program(_pooled_subject, (self.parts.backbone,)), self.parts.params

    def viewed(self, rows: Features, view: View) -> Features:
        """Adds to each channel some of the difference of two others, as another day shifts all."""
        if self.parts.config.fine_tune:
            return rows
        rng = np.random.default_rng(view.seed)
        first, second = (rng.permutation(rows, axis=1) for _ in range(2))
        return rows + np.float32(view.restyling) * (first - second)

    def scrambled(self, rows: Features, rng: np.random.Generator) -> Features:
        """Moves each channel's mean some way towards another's. Scores of classes stay."""
        if self.parts.config.fine_tune:
            return rows
        means = rows.mean(axis=0, keepdims=True)
        return rows + rng.uniform(*_SCRAMBLING) * (rng.permutation(means, axis=1) - means)


class _CentreFrames(Reader):
    def __init__(self, size: int) -> None:
        self._size = size

    def samples(self, picture: Picture) -> Iterator[Sample]:
        if picture.span.snippets:
            yield Sample(picture.span, functools.partial(picture.square, self._size))


class _CentreSquares(_CentreFrames):
    def samples(self, picture: Picture) -> Iterator[Sample]:
        if picture.span.snippets:
            yield Sample(picture.span, functools.partial(picture.framed.rgb, self._size))


def _pooled(backbone: Backbone, variables: Variables, images: Images) -> Float[Array, "n channels"]:
    return backbone.pooled(variables, images)


def _pooled_subject(
    backbone: Backbone, variables: Variables, images: Images
) -> Float[Array, "n channels"]:
    return backbone.pooled_subject(variables, images)
