"""Decodes a live stream. It cannot be read again, so this goes on where a file would be refused."""

import logging
from collections.abc import Iterator
from typing import Any

import av

from bsn_jax.data.files import AnyPath
from bsn_jax.media.damage import DamageLedger, decoded
from bsn_jax.media.gaps import Arrival, GapFinder, Shown
from bsn_jax.media.pipes import Pipe

log = logging.getLogger(__name__)

_MPEG_PERIOD, _NEAR_WRAP = 2**33, 3600 * 90_000
"""MPEG's clock of 90 kHz starts again every 26.5 hours. That is no jump, even in an hour's gap."""
_LONGEST_TRAILER = 2**17
"""This many bytes after the last picture may be an index, or the end of the sound."""


def intact_pictures(
    path: AnyPath, pipe: Pipe, container: Any, stream: Any, step: float, is_raw: bool
) -> Iterator[Shown | None]:
    """Yields what a `GapFinder` passes on. If reading fails, the error comes after all of that."""
    ledger = DamageLedger(path, container, stream)
    name = "The stream" if str(path) == "-" else path
    gaps = GapFinder(name, (container.start_time or 0) / av.time_base, step)
    tick, time = float(stream.time_base), -step
    pictures = _pictures_past_errors(pipe, container, stream, ledger)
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
    pipe: Pipe, container: Any, stream: Any, ledger: DamageLedger
) -> Iterator[av.VideoFrame]:
    """Decodes on after each of FFmpeg's errors, unless it has stopped getting anywhere."""
    position = None
    while True:
        try:
            for picture in decoded(container, stream, ledger):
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
