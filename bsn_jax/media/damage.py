"""Notices the damage that FFmpeg conceals, and tells it from a picture that merely stands still."""

import bisect
import contextlib
import logging
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av

from bsn_jax.errors import InputError

log = logging.getLogger(__name__)

TOLERATED_SECONDS = 1.0
"""If more of a video than this is lost or spoiled, it is refused."""
_SKIPPING_FORMATS = ("matroska", "flv", "avi")
"""Their readers skip what they cannot parse, with no other sign than a jump in the file."""
_SKIPPED_BYTES, _NEAR_SECONDS = 1024, 1.0
_LONGEST_UNCONFIRMED_GAP = 3600
_UNKNOWN_WAV_BYTES = 0x7F00_0000
"""A program that writes to a pipe declares a size above this."""


class DamageLedger:
    """Adds up the damage in one video's packets and frames. Times are on the file's clock.

    Attributes:
        last_byte: Where the track's latest packet ends, if the format says so.
    """

    def __init__(self, origin: object, container: Any, stream: Any) -> None:
        self._origin, self._container, self._stream = origin, container, stream
        self._may_skip = container.format.name.startswith(_SKIPPING_FORMATS)
        self._begin = (container.start_time or 0) / av.time_base
        self._next_byte: int | None = None
        self.last_byte: int | None = None
        self._reached = self._now = 0.0
        self._faults: list[float] = []
        self._spoiled: list[tuple[float, float]] = []
        """The start and the length of each frame that the decoder marked as corrupt."""
        self._gaps: list[tuple[float, float]] = []
        """The start and the length of each time without frames. It is damage only near a fault."""

    def add_packet(self, packet: Any) -> None:
        """Notes how far the file has come, and whether bytes were skipped before this packet."""
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            # Sound has so many packets that sums of fractions would take longer than decoding.
            numerator, denominator = (tick := packet.time_base).numerator, tick.denominator
            self._now = stamp * numerator / denominator
            length = (packet.duration or 0) * numerator / denominator
            self._reached = max(self._reached, self._now + length)
        if self._may_skip and packet.pos is not None:
            if packet.pos > (self._next_byte or packet.pos) + _SKIPPED_BYTES:
                self.add_fault()
            self._next_byte = max(packet.pos, self._next_byte or 0) + packet.size
        if packet.stream is self._stream and packet.pos is not None:
            self.last_byte = packet.pos + packet.size
        if packet.is_corrupt and packet.stream is self._stream:
            self.add_fault()

    def add_fault(self) -> None:
        """Notes a fault at the time of the latest packet."""
        self._faults.append(self._now)

    def take_faults(self) -> bool:
        """Says whether there were faults since the last call, and forgets them."""
        faults, self._faults = self._faults, []
        return bool(faults)

    def add_frame(self, time: float, length: float, shown_for: float, is_corrupt: bool) -> None:
        """Notes a frame. The file gives its `length`, and the next comes after `shown_for`."""
        if is_corrupt:
            self._faults.append(time)
            self._spoiled.append((time, length))
        if shown_for > 1.5 * length:
            self._gaps.append((time + length, shown_for - length))
        # A long still picture is within the header's duration, unless that is only an estimate.
        is_estimate = self._container.format.flags & av.format.Flags.ts_discont.value
        if shown_for > _LONGEST_UNCONFIRMED_GAP and (is_estimate or shown_for > self._promised()):
            raise InputError(f"{self._origin} is damaged: its times jump by over an hour.")

    def close(self, end: float) -> None:
        """Warns of slight damage and refuses more, once the last frame has ended at `end`."""
        if problem := self.cut_off():
            raise InputError(f"{problem} Copy it again.")
        faults = sorted(self._faults)
        tail = [(end, faults[-1] - end)] if faults and faults[-1] > end else []
        lost = self._spoiled + [gap for gap in self._gaps + tail if _has_fault(faults, *gap)]
        if not lost:
            return
        seconds, first = sum(length for _, length in lost), max(min(lost)[0] - self._begin, 0)
        problem = (
            f"{self._origin} is damaged: {seconds:.1f} s are lost or spoiled, from {first:.1f} s."
        )
        if seconds > TOLERATED_SECONDS:
            raise InputError(f"{problem} Copy it again, or encode it anew to accept that.")
        log.warning("%s", problem)

    def cut_off(self) -> str | None:
        """Says by how much the packets fall short of the header's duration, if they do."""
        # Some formats count their duration from 0, and others from their start.
        reached, promised = max(self._reached, self._reached - self._begin), self._promised()
        if not 0 < reached < promised - TOLERATED_SECONDS:
            return None
        return (
            f"{self._origin} is cut off or damaged: it has {reached:.1f} of its {promised:.1f} s."
        )

    def _promised(self) -> float:
        """Returns the duration that the file's header declares."""
        if self._container.format.name == "avi":  # FFmpeg shortens its duration to fit the file.
            return float(self._stream.frames * self._stream.time_base)
        return declared_seconds(self._container) * self._declared_over_present_bytes()

    def _declared_over_present_bytes(self) -> float:
        """FFmpeg shortens the duration of a WAV to fit the file too, but its header has a size."""
        path = self._origin
        if self._container.format.name != "wav" or not (isinstance(path, Path) and path.is_file()):
            return 1.0
        with path.open("rb") as file:
            mark, size = struct.unpack("<4sI", file.read(8))
        is_known = mark == b"RIFF" and size < _UNKNOWN_WAV_BYTES
        return max(size / self._container.size, 1.0) if is_known else 1.0


def declared_seconds(container: Any) -> float:
    """Returns the duration in a file's header, or 0 if FFmpeg only guesses it from a bit rate."""
    # An MP3 has its length in the same tag as its encoder's delay.
    name = container.format.name
    is_guess = name in ("aac", "ac3") or (name == "mp3" and not container.start_time)
    return 0.0 if is_guess else float(max(container.duration or 0, 0) / av.time_base)


def decoded(
    container: Any,
    stream: Any,
    ledger: DamageLedger,
    take_other: Callable[[av.Packet], None] | None = None,
) -> Iterator[Any]:
    """Yields a track's frames, and tells the ledger of each packet and fault.

    The packets of the other tracks go to `take_other`.
    """
    for packet in _packets(container):
        ledger.add_packet(packet)
        if packet.stream is stream:
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                ledger.add_fault()
        elif take_other:
            take_other(packet)


def _packets(container: Any) -> Iterator[av.Packet]:
    # Damage may add a track. PyAV can fail on that one at the very end, when it flushes them all.
    with contextlib.suppress(IndexError):
        yield from container.demux()


def _has_fault(faults: list[float], start: float, seconds: float) -> bool:
    index = bisect.bisect_left(faults, start - _NEAR_SECONDS)
    return index < len(faults) and faults[index] <= start + seconds + _NEAR_SECONDS
