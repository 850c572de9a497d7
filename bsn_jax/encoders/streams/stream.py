"""The interface of a stream, which gives each snippet of a video some of its channels.

A stream works in three steps. Its `Reader` sees the frames or the sound, and asks for samples.
Its `describer` turns batches of samples into vectors, in any order and in any thread. The `Reader`
then gets the vectors in order, and turns them into one row for each snippet.
"""

import abc
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones.backbone import Backbone, Params
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.views import View
from bsn_jax.media.sound import Sound

if TYPE_CHECKING:  # An encoder can be loaded without the `video` extra.
    import bsn_jax.media.framing

Features = Float[np.ndarray, "_snippets _channels"]


class Parts(NamedTuple):
    """What an encoder gives each of its streams. The fields are those of `Encoder`."""

    config: EncoderConfig
    backbone: Backbone
    params: Params
    classes: tuple[str, ...] = ()


class Span(NamedTuple):
    """The time that a picture or a sample stands for, in seconds and in snippets."""

    start: float
    end: float
    snippets: range = range(0)


Describer = Callable[[Sequence[Span], list[np.ndarray]], np.ndarray | Array]
"""Gives a vector for each loaded sample. It may add rows of padding, and need not wait for them."""


class Picture:
    """A decoded frame, which is scaled only on demand. Streams and threads share it.

    Attributes:
        span: When the frame is shown, and the snippets whose centres lie in that time.
    """

    def __init__(
        self,
        span: Span,
        scale: Callable[[tuple[int, int]], np.ndarray],
        framed: "bsn_jax.media.framing.Framed | None" = None,
    ) -> None:
        self.span, self._scale, self._framed = span, scale, framed
        self._by_side: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    @property
    def framed(self) -> "bsn_jax.media.framing.Framed":
        """The frame with its subject's square, if the encoder has `framing`."""
        assert self._framed
        return self._framed

    def square(self, side: int) -> UInt8[np.ndarray, "{side} {side} 3"]:
        """Returns the whole frame in RGB, squashed to a square."""
        with self._lock:
            if side not in self._by_side:
                self._by_side[side] = self._scale((side, side))
            return self._by_side[side]


class Sample(NamedTuple):
    """Something that a stream wants described, such as a picture or a pair of them."""

    span: Span
    load: Callable[[], np.ndarray]
    """Scales the pictures. It is called in any thread, or not at all if nobody needs the sample."""


class Reader:
    """Holds one stream's state while one video is read."""

    def samples(self, picture: Picture) -> Iterable[Sample]:
        """Takes the next frame, and returns the samples that it completes."""
        return ()

    def sound_samples(self, span: Span, sound: Sound) -> Iterable[Sample]:
        """Does the same for the next stretch of sound, which follows the last without a gap."""
        return ()

    def last_samples(self) -> Iterable[Sample]:
        """Returns the samples that were waiting for more frames when the video ended."""
        return ()

    def rows(self, spans: Sequence[Span], vectors: Float[np.ndarray, "samples width"]) -> Features:
        """Takes the next samples' vectors, and returns the rows that they complete.

        By default, a sample's vector is the row of each snippet in its span.
        """
        return np.repeat(vectors, [len(span.snippets) for span in spans], axis=0)

    def last_rows(self, count: int) -> Features:
        """Returns the rows that are missing at the end. It is called only if some are."""
        raise NotImplementedError(f"{type(self).__name__} left {count} snippets without a row.")


class Stream(abc.ABC):
    """Computes some channels of an encoder's features.

    Attributes:
        name: Stored encoders list their streams by this name.
        version: It is a part of the encoder's identity. Raise it whenever the stream's output
            changes, so that old features are never mixed with new ones.
        hears: Whether it reads the sound, and not the pictures.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    hears: ClassVar[bool] = False

    def __init__(self, parts: Parts) -> None:
        self.parts, self.settings = parts, parts.config.chosen()

    @staticmethod
    @abc.abstractmethod
    def is_wanted(config: EncoderConfig) -> bool:
        """Says whether a new encoder with these settings, and with its input, has this stream."""

    @property
    @abc.abstractmethod
    def channels(self) -> int:
        """The width of its rows."""

    @property
    @abc.abstractmethod
    def reach(self) -> float:
        """How many seconds past a snippet's centre its row looks, give or take a frame."""

    def viewed(self, rows: Features, view: View) -> Features:
        """Returns about the rows that the video would give in this view. By default, the same."""
        return rows

    def scrambled(self, rows: Features, rng: np.random.Generator) -> Features:
        """Returns rows like those of unrelated footage. By default, they are the same."""
        return rows

    @abc.abstractmethod
    def reader(self) -> Reader:
        """Returns a new reader, for one video."""

    @abc.abstractmethod
    def describer(self, batch_size: int) -> Describer:
        """Returns the function for batches of at most this size. It must not keep any state."""
