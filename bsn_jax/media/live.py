"""Decodes a live stream. It cannot be read again, so this goes on where a file would be refused."""

import collections
import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import av

from bsn_jax.data.files import AnyPath
from bsn_jax.media.damage import DamageLedger, decoded
from bsn_jax.media.gaps import Arrival, GapFinder, Shown
from bsn_jax.media.pipes import Pipe
from bsn_jax.media.sound import Sound
from bsn_jax.media.sound_tracks import Gatherer

log = logging.getLogger(__name__)

_MPEG_PERIOD, _NEAR_WRAP = 2**33, 3600 * 90_000
"""MPEG's clock of 90 kHz starts again every 26.5 hours. That is no jump, even in an hour's gap."""
_LONGEST_TRAILER = 2**17
"""This many bytes after the last picture may be an index, or the end of the sound."""
_MOST_WAITING = 64
"""This many pictures wait for their sound. What has not come by then is silent."""


class LiveSound:
    """Keeps the sound that comes between a live stream's pictures, and hands it out with them."""

    def __init__(self, container: Any, pictures: Any, stream: Any) -> None:
        self._stream, self._tick = stream, float(pictures.time_base)
        self._gatherer = Gatherer(stream, is_live=True)
        self._tape = self._gatherer.tape()
        self._origin = (container.start_time or 0) / av.time_base

    def take(self, packet: av.Packet) -> None:
        """Takes a packet of any track. Sound that is damaged becomes silence."""
        if packet.stream_index == self._stream.index:
            with contextlib.suppress(av.FFmpegError):
                for frame in self._stream.decode(packet):
                    for piece in self._gatherer.add(frame):
                        self._tape.add(piece)

    def along(self, pictures: Iterator[Shown | None]) -> Iterator[tuple[Shown, Sound] | None]:
        """Yields the pictures with their sound, and each None that ends a stretch."""
        waiting: collections.deque[tuple[Shown, float]] = collections.deque()
        for shown in pictures:
            if shown:
                waiting.append((shown, self._origin_of(shown)))
            else:
                for piece in self._gatherer.flush():
                    self._tape.add(piece)
            while waiting:
                first, origin = waiting[0]
                is_early = self._tape.reached < origin + first.end
                if shown and is_early and len(waiting) < _MOST_WAITING:
                    break
                waiting.popleft()
                yield first, self._tape.cut(first.start, first.end, origin)
            if not shown:
                yield None

    def _origin_of(self, shown: Shown) -> float:
        """Finds the time on the stream's clock that the picture's times count from."""
        # The first picture is shown from 0, even where the sound starts before it.
        if shown.start and (stamp := shown.picture.best_effort_timestamp) is not None:
            origin = stamp * self._tick - shown.start
            self._origin = origin if abs(origin - self._origin) > 1e-3 else self._origin
        return self._origin


def intact_pictures(
    path: AnyPath,
    pipe: Pipe,
    container: Any,
    stream: Any,
    step: float,
    is_raw: bool,
    take_other: Callable[[av.Packet], None] | None = None,
) -> Iterator[Shown | None]:
    """Yields what a `GapFinder` passes on. If reading fails, the error comes after all of that."""
    ledger = DamageLedger(path, container, stream)
    name = "The stream" if str(path) == "-" else path
    gaps = GapFinder(name, (container.start_time or 0) / av.time_base, step)
    tick, time = float(stream.time_base), -step
    pictures = _pictures_past_errors(pipe, container, stream, ledger, take_other)
    try:
        for picture, stamp in _stamped(pictures, container.format.name in ("mpeg", "mpegts")):
            before, time = time, time + step if is_raw or stamp is None else stamp * tick
            length = picture.duration * tick if picture.duration and not is_raw else step
            yield from gaps.add(Arrival(picture, time, length, time - before, ledger.take_faults()))
    except Exception:
        yield from gaps.close()
        raise
    yield from gaps.close()
    if problem := ledger.cut_off():
        log.warning("%s", problem)
    elif ledger.last_byte and (unused := pipe.position - ledger.last_byte) > _LONGEST_TRAILER:
        log.warning(
            "%s ends with %d kB that hold no picture. After damage, FFmpeg finds its way again in "
            "MPEG-TS and Matroska, but not always in other formats.",
            name,
            unused // 1000,
        )


def _pictures_past_errors(
    pipe: Pipe,
    container: Any,
    stream: Any,
    ledger: DamageLedger,
    take_other: Callable[[av.Packet], None] | None,
) -> Iterator[av.VideoFrame]:
    """Decodes on after each of FFmpeg's errors, unless it has stopped getting anywhere."""
    position = None
    while True:
        try:
            for picture in decoded(container, stream, ledger, take_other):
                position = None
                yield picture
            return
        except av.FFmpegError:
            if position == pipe.position:
                raise
            position = pipe.position
            ledger.add_fault()


def _stamped(
    pictures: Iterator[av.VideoFrame], is_mpeg: bool
) -> Iterator[tuple[av.VideoFrame, int | None]]:
    """Gives each picture its timestamp, on a clock that does not wrap around."""
    last = None
    for picture in pictures:
        stamp = picture.best_effort_timestamp
        if is_mpeg and stamp is not None:
            # FFmpeg undoes only the first wrap, and takes a clock that was set back for one.
            if last is not None:
                change = stamp % _MPEG_PERIOD - last % _MPEG_PERIOD
                if abs(change) > _MPEG_PERIOD - _NEAR_WRAP:
                    change -= _MPEG_PERIOD if change > 0 else -_MPEG_PERIOD
                stamp = last + change
            last = stamp
        yield picture, stamp
