"""Decoded sound, and a tape that lays its pieces on a clock and gives any stretch of them."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

JITTER_SECONDS = 0.02
"""Timestamps are rounded. A piece that begins this near to the end of the last one follows it."""
_KEPT_SECONDS = 30
"""A tape forgets the pieces that nobody asks for, such as those from before a jump of the clock."""


class Sound(NamedTuple):
    """Samples from −1 to 1, and how many of them make a second."""

    samples: Float[np.ndarray, "_time _channels"]
    rate: float

    @staticmethod
    def joined(parts: "Sequence[Sound]") -> "Sound":
        return Sound(np.concatenate([part.samples for part in parts]), parts[0].rate)

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def between(self, start: float, end: float) -> "Sound":
        """Returns the stretch between these seconds. What lies outside the sound is silent."""
        tape = Tape(self.rate, self.samples.shape[1])
        tape.add(Piece(0.0, self))
        return tape.cut(start, end)


class Piece(NamedTuple):
    """Sound without a gap, and the second at which it begins."""

    time: float
    sound: Sound


class Tape:
    """Takes pieces of one rate, and gives stretches in order of time. The gaps are silent."""

    def __init__(self, rate: float, channels: int) -> None:
        self._rate, self._channels = rate, channels
        self._pieces: collections.deque[tuple[int, np.ndarray]] = collections.deque()
        self._end: int | None = None
        self._held = 0

    @property
    def reached(self) -> float:
        """The second at which the latest piece ends."""
        return -np.inf if self._end is None else self._end / self._rate

    def add(self, piece: Piece) -> None:
        samples, first = piece.sound.samples, round(piece.time * self._rate)
        if self._end is not None and abs(piece.time - self.reached) <= JITTER_SECONDS:
            first = self._end
        while self._held > _KEPT_SECONDS * self._rate:
            self._drop_oldest()
        self._pieces.append((first, samples))
        self._end, self._held = first + len(samples), self._held + len(samples)

    def cut(self, start: float, end: float, origin: float = 0.0) -> Sound:
        """Returns the sound between these seconds after `origin`, and forgets all before it."""
        first, last = (round(t * self._rate) + round(origin * self._rate) for t in (start, end))
        stretch = np.zeros((max(last - first, 0), self._channels), np.float32)
        for begin, samples in self._pieces:
            if (low := max(begin, first)) < (high := min(begin + len(samples), last)):
                stretch[low - first : high - first] = samples[low - begin : high - begin]
        while self._pieces and self._pieces[0][0] + len(self._pieces[0][1]) <= last:
            self._drop_oldest()
        return Sound(stretch, self._rate)

    def _drop_oldest(self) -> None:
        self._held -= len(self._pieces.popleft()[1])
