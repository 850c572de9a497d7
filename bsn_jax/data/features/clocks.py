"""The times of a table's rows, which may be uneven and have gaps."""

import dataclasses
import math
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.times import EPOCH, spacing
from bsn_jax.data.timing import Timeline, Timing, resolve_timing
from bsn_jax.errors import InputError

_GAP_STEPS = 4
"""Up to this many usual steps between two rows are filled in. A longer wait is a gap."""
_JITTER = 0.1
"""Rows that are all within this share of a step from an even grid stay as they are."""

Unit = Literal["seconds", "frames", "rows"] | None
"""This is None for times whose header names no unit."""


class Clock(NamedTuple):
    """Describes the times of evenly spaced rows, in the units of the column."""

    first: float
    step: float
    gaps: tuple[tuple[float, float], ...]
    """Each gap is the row that follows it, and its length in steps."""
    unit: Unit
    empty_rows_after: int = 0

    @property
    def counts(self) -> bool:
        """Tells whether the clock counts frames or rows, and so has no seconds of itself."""
        return self.unit in ("frames", "rows")

    def timeline(self, rows: int, given: Timing, remembered: Timing) -> Timeline:
        """Returns the times of the rows. A stride or offset that the user gave wins over them."""
        steps = rows + sum(length for _, length in self.gaps)
        if self.unit == "rows":
            even = self._of_rows(round(steps), resolve_timing(given, remembered=remembered))
        elif self.unit == "frames":
            even = self._of_frames(round(steps), given, remembered)
        else:
            even = self._of_times(steps, given)
        step = even.snippet_seconds
        gaps = tuple((even.offset + row * step, length * step) for row, length in self.gaps)
        return dataclasses.replace(even, gaps=gaps)

    def _of_rows(self, steps: int, timing: Timing) -> Timeline:
        if self.empty_rows_after and not timing.stride().given():
            raise InputError(
                f"it ends in {self.empty_rows_after} empty rows, which may or may not be a part "
                "of the video. Remove them, or give the stride: `snippet_seconds=`."
            )
        even = timing.of_even_snippets(round(self.first) + steps + self.empty_rows_after)
        return dataclasses.replace(even, offset=even.offset + self.first * even.snippet_seconds)

    def _of_frames(self, steps: int, given: Timing, remembered: Timing) -> Timeline:
        timing = resolve_timing(given, remembered=remembered)
        # Frames may be counted from 1, and a row may be named by the last of its frames.
        is_late = self.first > self.step and not _has_offset(given)
        # A duration that was given wins over the rate of a run, if it is enough.
        if timing.fps and (given.fps or is_late or not timing.duration):
            timing = timing.filled_from(Timing(snippet_frames=self.step))
        if is_late and timing.duration and not timing.stride().given():
            raise InputError(
                f"its first frame is {self.first:g}, so the frame rate is needed. Give `fps=`, or "
                "`offset_seconds=0` if the video begins with that frame."
            )
        even = timing.of_even_snippets(steps)
        if not is_late:
            return even
        step = even.snippet_seconds
        first = self.first / timing.fps if timing.fps else self.first / self.step * step
        return _beginning_at(first, step, steps, timing.duration)

    def _of_times(self, steps: float, given: Timing) -> Timeline:
        unit = 1.0 if self.unit else self._unit_that_fits(steps, given.duration)
        first, step = self.first * unit, self.step * unit
        if given.snippet_seconds or given.snippet_frames:
            theirs = given.of_even_snippets(math.ceil(steps))
            if not math.isclose(theirs.snippet_seconds, step, rel_tol=0.01):
                return theirs
        if not _has_offset(given):
            return _beginning_at(first, step, steps, given.duration)
        offset = given.filled_from(Timing(snippet_seconds=step)).of_even_snippets(1).offset
        return Timeline(step, given.duration or max(offset + steps * step, step), offset)

    def _unit_that_fits(self, steps: float, duration: float | None) -> float:
        """Returns seconds, unless the rows span the duration in milli-, micro- or nanoseconds."""
        ratio = steps * self.step / duration if duration else 1.0
        return next((unit for unit in (1e-3, 1e-6, 1e-9) if 0.5 < ratio * unit < 1.5), 1.0)


def _has_offset(timing: Timing) -> bool:
    return timing.offset_seconds is not None or timing.offset_frames is not None


def _beginning_at(first: float, step: float, steps: float, duration: float | None) -> Timeline:
    # A device's clock may have been running long before the recording began.
    spare = duration - steps * step if duration else EPOCH
    offset = 0.0 if abs(spare) < abs(spare - first) or first >= EPOCH else first
    return Timeline(step, duration or max(offset + steps * step, step), offset)


def evened(
    values: Float[np.ndarray, "rows channels"],
    times: Float[np.ndarray, "rows"],
    unit: Unit,
    step: float | None = None,
) -> tuple[Float[np.ndarray, "even channels"], Clock]:
    """Interpolates rows at `step`, or at their usual one. The times must not fall."""
    first, times = float(times[0]), _without_ties(times - times[0])
    steps, step = np.diff(times), step or spacing(times)[0]
    lost = np.where(steps > _GAP_STEPS * step, steps / step - 1, 0)
    places = times / step - np.append(0, np.cumsum(lost))
    gaps = tuple((float(places[row + 1]), float(lost[row])) for row in np.flatnonzero(lost))
    kept = steps[lost == 0]
    is_rounded = abs(places[-1] - len(steps)) < 0.5 and len(kept) and np.ptp(kept) < step
    if np.abs(places - np.arange(len(places))).max() > (0.5 if is_rounded else _JITTER):
        grid = np.arange(round(places[-1]) + 1)
        values = np.stack([np.interp(grid, places, column) for column in values.T], axis=1)
    return values, Clock(first, step, gaps, unit)


def _without_ties(times: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"]:
    """Spreads rows to which a coarse clock gave the same time evenly until its next tick."""
    ticks, firsts = np.unique(times, return_index=True)
    if len(ticks) == len(times):
        return times
    last = ticks[-1] + (len(times) - firsts[-1]) * np.median(np.diff(ticks) / np.diff(firsts))
    return np.interp(np.arange(len(times)), [*firsts, len(times)], [*ticks, last])
