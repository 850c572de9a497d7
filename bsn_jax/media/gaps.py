"""Divides a live stream into intact stretches, at lost pictures and at jumps of its clock."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import av

from bsn_jax.media.damage import TOLERATED_SECONDS

log = logging.getLogger(__name__)

_SLOWEST_PACE = 10.0
"""A camera that is idle may slow down to one picture in this many seconds."""
_MOST_CANDIDATES = 64
_DECODER_DELAY = 32
"""A fault in a packet is noticed up to this many pictures before its own comes out."""
_LONGEST_KEY_INTERVAL = 600
"""In pictures. A stream that has no key frame among them heals in some other way."""
_LONGEST_SILENT_LOSS, _CHEAP_WAIT = 60.0, 5.0
"""Whole pictures can be lost without a fault. So a gap of up to a minute is taken for a loss, if
the key frames are so close that waiting for one costs no more than a few seconds."""


class Arrival(NamedTuple):
    """A decoded picture. Its times are in seconds, on the stream's clock."""

    picture: av.VideoFrame
    time: float
    length: float
    """How long the stream says that it is shown."""
    pace: float
    """The time since the picture before it."""
    is_after_fault: bool


class Shown(NamedTuple):
    """A picture of an intact stretch. Its times are in seconds from the stream's beginning."""

    picture: av.VideoFrame
    start: float
    end: float


class GapFinder:
    """Passes on the intact pictures of one stream, with None after each stretch, and logs the gaps.

    A picture that does not follow the last one is a candidate. A second's worth of candidates
    begins a new stretch, so a few wrong timestamps neither end a stretch nor move the clock.

    Args:
        name: The stream, for messages.
        begin: The time on the stream's clock at which its first track starts.
        step: The usual seconds from one picture to the next.
    """

    def __init__(self, name: object, begin: float, step: float) -> None:
        self._name, self._origin, self._step = name, begin, step
        self._last: Arrival | None = None
        """The latest picture of a stretch. It is passed on when its end is known."""
        self._start = self._end = 0.0
        self._is_open = False
        self._candidates: list[Arrival] = []
        self._left_out = 0
        """How many pictures have come since the last one of a stretch."""
        self._last_key = self._key_interval = 0.0
        self._since_fault = _DECODER_DELAY + _LONGEST_KEY_INTERVAL

    def add(self, arrival: Arrival) -> Iterator[Shown | None]:
        """Takes the next picture, and yields what is settled by it."""
        picture, last = arrival.picture, self._last
        self._since_fault = (
            0 if arrival.is_after_fault or picture.is_corrupt else self._since_fault + 1
        )
        is_near_fault = self._since_fault < _DECODER_DELAY + self._left_out
        if last and self._is_open and not picture.is_corrupt and self._follows(last, arrival):
            is_late = arrival.time - last.time > 1.5 * last.length
            if self._left_out or (is_late and is_near_fault):
                log.warning("%s lost a moment at %.1f s, which is bridged.", self._name, self._end)
            yield self._continued(arrival)
            return
        self._left_out += 1
        if not picture.is_corrupt:
            if self._candidates and not self._follows(self._candidates[-1], arrival):
                self._candidates.clear()
            # After a loss, pictures are built on ones that never came, until the next key frame.
            is_loss = is_near_fault or self._is_silent_loss(arrival)
            is_smeared = is_loss and self._left_out < _LONGEST_KEY_INTERVAL
            if self._candidates or picture.key_frame or not is_smeared:
                self._candidates.append(arrival)
        if self._candidates and (
            self._candidates[-1].time - self._candidates[0].time >= TOLERATED_SECONDS
            or len(self._candidates) == _MOST_CANDIDATES
        ):
            yield from self._new_stretch()
        elif self._left_out == _LONGEST_KEY_INTERVAL:
            log.warning("%s has had no intact pictures since %.1f s.", self._name, self._end)
            yield from self._end_of_stretch()

    def close(self) -> Iterator[Shown | None]:
        """Yields the rest, once the stream has ended."""
        if self._candidates and not self._last:  # The whole stream is shorter than a second.
            yield from self._new_stretch()
        elif self._left_out:
            log.warning("%s has a gap from %.1f s to its end.", self._name, self._end)
        yield from self._end_of_stretch()

    def _is_silent_loss(self, arrival: Arrival) -> bool:
        is_idle = self._left_out > 1 and arrival.pace > TOLERATED_SECONDS
        if not self._last or is_idle or not 0 < self._key_interval <= _CHEAP_WAIT:
            return False
        return 0 < arrival.time - self._last.time <= _LONGEST_SILENT_LOSS

    def _longest_wait(self, arrival: Arrival) -> float:
        return max(self._step, min(arrival.pace, _SLOWEST_PACE)) + TOLERATED_SECONDS

    def _follows(self, before: Arrival, after: Arrival) -> bool:
        return 0 <= after.time - before.time <= self._longest_wait(before)

    def _continued(self, arrival: Arrival) -> Shown:
        """Makes this the last picture, and returns the one before it."""
        assert self._last
        shown = Shown(self._last.picture, self._start, round(arrival.time - self._origin, 9))
        self._hold(arrival, shown.end)
        return shown

    def _hold(self, arrival: Arrival, start: float) -> None:
        # Some formats put a jump into the length of the picture before it.
        length = arrival.length if arrival.length < self._longest_wait(arrival) else self._step
        self._last, self._start, self._is_open = arrival, start, True
        self._end = round(arrival.time - self._origin + length, 9)
        self._candidates, self._left_out = [], 0
        if arrival.picture.key_frame:
            self._last_key, self._key_interval = start, start - self._last_key

    def _end_of_stretch(self) -> Iterator[Shown | None]:
        if self._last and self._is_open:
            self._is_open = False
            yield from (Shown(self._last.picture, self._start, self._end), None)

    def _new_stretch(self) -> Iterator[Shown | None]:
        yield from self._end_of_stretch()
        first, *rest = self._candidates
        if not self._last:
            self._origin = min(self._origin, first.time)
        start = round(first.time - self._origin, 9)
        if not self._last and start <= TOLERATED_SECONDS:
            start = 0.0  # The sound may start before the picture, and a player's clock with it.
        elif (jump := self._end - start) > 0:
            start = round(self._end + self._step * (self._left_out - len(self._candidates)), 9)
            self._origin = first.time - start
            message = "%s has a gap at %.1f s, where its clock goes back by %.1f s. Times count on."
            log.warning(message, self._name, self._end, jump)
        else:
            log.warning("%s has a gap from %.1f to %.1f s.", self._name, self._end, start)
        self._last_key, interval = start, self._key_interval
        self._hold(first, start)
        self._key_interval = interval  # The time across a gap says nothing about it.
        yield from map(self._continued, rest)
