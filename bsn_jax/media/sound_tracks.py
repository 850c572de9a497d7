"""Decodes a track of sound into pieces of floats, and puts them on a player's clock."""

from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from bsn_jax.errors import InputError
from bsn_jax.media.damage import TOLERATED_SECONDS, DamageLedger, decoded
from bsn_jax.media.sound import JITTER_SECONDS, Piece, Sound, Tape

PIECE_SECONDS, _LIVE_PIECE_SECONDS = 4.0, 0.05
"""A codec's frames are so short that handling each by itself would take longer than decoding."""
_GAPLESS_FORMATS = ("flac", "ogg")
"""Their readers skip damage with no other sign than a jump in time."""


class Gatherer:
    """Joins a track's frames into pieces, all with the rate and the channels of its header."""

    def __init__(self, stream: Any, is_live: bool) -> None:
        codec = stream.codec_context
        # A live stream may not have shown its sound yet.
        self._rate: int = codec.sample_rate or 48_000
        self._layout = codec.layout if codec.layout.nb_channels else av.AudioLayout("stereo")
        self._tick = float(stream.time_base)
        self._length = _LIVE_PIECE_SECONDS if is_live else PIECE_SECONDS
        self._kind: tuple[str, int, int] | None = None
        self._fifo, self._resampler = av.AudioFifo(), av.AudioResampler()
        self._start = self._end = 0.0

    def tape(self) -> Tape:
        """Returns an empty tape for these pieces."""
        return Tape(self._rate, self._layout.nb_channels)

    def add(self, frame: av.AudioFrame) -> Iterator[Piece]:
        """Takes the next frame, and yields the pieces that are complete."""
        time = self._end if frame.pts is None else frame.pts * self._tick
        kind = frame.format.name, frame.sample_rate, frame.layout.nb_channels
        if kind != self._kind or abs(time - self._end) > JITTER_SECONDS:
            yield from self.flush()
            self._start = self._end = time
        if kind != self._kind:
            layout = None if kind[2] == self._layout.nb_channels else self._layout
            self._resampler = av.AudioResampler("flt", layout, self._rate)
            self._kind, self._fifo = kind, av.AudioFifo()
        frame.pts = None  # The queue would refuse any jitter.
        self._fifo.write(frame)
        self._end += frame.samples / frame.sample_rate
        if self._end - self._start >= self._length:
            yield from self.flush()

    def flush(self) -> Iterator[Piece]:
        """Yields what has been gathered."""
        if gathered := self._fifo.read():
            gathered.pts = None
            parts = [frame.to_ndarray() for frame in self._resampler.resample(gathered)]
            if parts:
                samples = np.hstack(parts).reshape(-1, self._layout.nb_channels)
                if not np.isfinite(samples).all():  # A file of floats may hold anything.
                    samples = np.nan_to_num(samples, posinf=0, neginf=0)
                yield Piece(self._start, Sound(samples, self._rate))
        self._start = self._end


class SoundTrack:
    """Reads the sound of an open file or live stream, and refuses a file that is damaged.

    Attributes:
        tape: An empty tape for its pieces.
        is_live: Whether it is a live stream, whose damage is only a gap.
    """

    def __init__(self, path: object, container: Any, stream: Any, is_live: bool = False) -> None:
        self._path, self._container, self._stream, self.is_live = path, container, stream, is_live
        self._gatherer = Gatherer(stream, is_live)
        self.tape = self._gatherer.tape()

    def pieces(self) -> Iterator[Piece]:
        """Yields the pieces on a player's clock, of which there is at least one."""
        last, origin = None, 0.0
        ledger = DamageLedger(self._path, self._container, self._stream)
        for time, sound in self._as_stored(ledger):
            if not last:
                origin = self._origin(time)
            else:
                if (step := time - origin - last.time) < last.sound.seconds - TOLERATED_SECONDS:
                    # Recordings that were joined start again.
                    origin, step = origin + step - last.sound.seconds, last.sound.seconds
                if self.is_live:
                    ledger.take_faults()
                elif (gap := step - last.sound.seconds) > JITTER_SECONDS:
                    is_lost = self._container.format.name in _GAPLESS_FORMATS
                    ledger.add_frame(time - gap, gap * is_lost, gap, is_corrupt=is_lost)
            yield (last := Piece(time - origin, sound))
        if not last:
            raise InputError(f"{self._path} has no sound that can be decoded.")
        if not self.is_live:
            ledger.close(origin + last.time + last.sound.seconds)

    def _origin(self, first_sample: float) -> float:
        """A video starts with its first track, and sound alone after its encoder's delay."""
        start, cover_art = self._container.start_time, av.stream.Disposition.attached_pic
        is_video = any(not s.disposition & cover_art for s in self._container.streams.video)
        return float(start / av.time_base) if is_video and start is not None else first_sample

    def _as_stored(self, ledger: DamageLedger) -> Iterator[Piece]:
        for frame in decoded(self._container, self._stream, ledger):
            yield from self._gatherer.add(frame)
        yield from self._gatherer.flush()
