"""The times of a table's rows, which may be uneven and have gaps."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.timing import Timeline, Timing, resolve_timing

_GAP_STEPS = 4
"""Up to this many usual steps between two rows are filled in. A longer wait is a gap."""
_JITTER = 0.1
"""Rows that are all within this share of a step from an even grid stay as they are."""
_EPOCH = 1e8
"""Times from here on count from 1970, and not from the start of the recording."""


class Clock(NamedTuple):
    """Describes the times of evenly spaced rows, in the units of the column."""

    first: float
    step: float
    gaps: tuple[tuple[float, float], ...]
    """Each gap is the row that follows it, and its length in steps."""
    seconds_in_unit: float | None
    """This is None if the header names no unit."""
    counts_frames: bool = False

    def timeline(self, rows: int, given: Timing, remembered: Timing) -> Timeline:
        """Returns the times of the rows.

        A stride that the user gave wins over the table's times. Frame numbers count only for their
        gaps.
        """
        steps = rows + sum(length for _, length in self.gaps)
        timing = resolve_timing(given, remembered=remembered) if self.counts_frames else given
        if self.counts_frames and timing.fps and not (timing.duration or timing.stride().given()):
            timing = timing.filled_from(Timing(snippet_frames=self.step))
        if self.counts_frames:
            even = timing.of_even_snippets(round(steps))
        else:
            even = self._of_times(steps, timing)
        step = even.snippet_seconds
        gaps = tuple((even.offset + row * step, length * step) for row, length in self.gaps)
        return dataclasses.replace(even, gaps=gaps)

    def _of_times(self, steps: float, given: Timing) -> Timeline:
        unit = self.seconds_in_unit or self._likely_unit(steps, given.duration)
        first, step = self.first * unit, self.step * unit
        if given.snippet_seconds or given.snippet_frames:
            theirs = given.of_even_snippets(math.ceil(steps))
            if not math.isclose(theirs.snippet_seconds, step, rel_tol=0.01):
                return theirs
        # A device's clock may have been running long before the recording began.
        spare = given.duration - steps * step if given.duration else _EPOCH
        offset = 0.0 if abs(spare) < abs(spare - first) or first >= _EPOCH else first
        if given.offset_seconds is not None or given.offset_frames is not None:
            offset = given.filled_from(Timing(snippet_seconds=step)).of_even_snippets(1).offset
        return Timeline(step, given.duration or max(offset + steps * step, step), offset)

    def _likely_unit(self, steps: float, duration: float | None) -> float:
        """Guesses the unit: seconds, unless only milli-, micro- or nanoseconds make sense."""
        if self.first >= 1000 * _EPOCH:
            return 1000.0 ** -round(math.log(self.first / 1.7e9, 1000))
        ratio = steps * self.step / duration if duration else 1.0
        return next((unit for unit in (1e-3, 1e-6, 1e-9) if 0.5 < ratio * unit < 1.5), 1.0)


def evened(
    values: Float[np.ndarray, "rows channels"], times: Float[np.ndarray, "rows"]
) -> tuple[Float[np.ndarray, "even channels"], Clock]:
    """Interpolates rows at their usual step. The times must not fall, and not all be the same."""
    first, times = float(times[0]), _without_ties(times - times[0])
    steps = np.diff(times)
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    # The mean of the ordinary steps is exact even where each time is rounded.
    step = float(steps[np.abs(steps - usual) <= usual / 2 * 1.01].mean())
    lost = np.where(steps > _GAP_STEPS * step, steps / step - 1, 0)
    places = times / step - np.append(0, np.cumsum(lost))
    gaps = tuple((float(places[row + 1]), float(lost[row])) for row in np.flatnonzero(lost))
    rounding = 0.5 if abs(places[-1] - len(steps)) < 0.5 and np.ptp(steps[lost == 0]) < usual else 0
    if np.abs(places - np.arange(len(places))).max() > max(_JITTER, rounding):
        grid = np.arange(round(places[-1]) + 1)
        values = np.stack([np.interp(grid, places, column) for column in values.T], axis=1)
    return values, Clock(first, step, gaps, None)


def _without_ties(times: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"]:
    """Spreads rows to which a coarse clock gave the same time evenly until its next tick."""
    ticks, firsts = np.unique(times, return_index=True)
    if len(ticks) == len(times):
        return times
    last = ticks[-1] + (len(times) - firsts[-1]) * np.median(np.diff(ticks) / np.diff(firsts))
    return np.interp(np.arange(len(times)), [*firsts, len(times)], [*ticks, last])
