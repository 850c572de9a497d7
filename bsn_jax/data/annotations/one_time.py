"""Tells what a table with one column of times holds: a label for each frame, or points."""

import itertools
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data import times

BACKGROUND = ("", "background", "sil", "bg", "none", "null", "nan", "na")
_FEWEST_STEPS = 3
"""Fewer steps than this are too often equal by chance."""


def meaning_of_rows(
    marks: times.Times, labels: Sequence[str], videos: Collection[list[int]]
) -> Literal["frames", "points", "either"]:
    """Judges a table by its times and its labels. `videos` has the rows of each video.

    Frames follow each other in equal steps, and their labels come in runs or name a background.
    Heartbeats may be nearly as even, so rows with only some of these signs may be either.
    """
    is_timed = np.isfinite(marks.values)
    names = {label.casefold() for label in itertools.compress(labels, is_timed)}
    if names & set(BACKGROUND) - {""}:
        return "frames"
    timed = [kept for rows in videos if len(kept := [row for row in rows if is_timed[row]]) > 1]
    if not timed:
        return "points"
    series = [marks.values[rows] for rows in timed]
    next_frames = sum((np.diff(values) == 1).sum() for values in series)
    if marks.unit == "frames" and 2 * next_frames >= is_timed.sum():
        return "frames"
    is_equal = np.concatenate([_equal_steps(values) for values in series])
    is_even = all(times.spacing(values)[1].all() for values in series)
    if is_even and "" in names and len(names) > 1:
        return "frames"
    if max(map(len, timed)) <= _FEWEST_STEPS:
        return "points"
    runs = sum(1 for rows in timed for _ in itertools.groupby(labels[row] for row in rows))
    has_runs = len(names) > 1 and 2 * runs <= sum(map(len, timed))
    if is_equal.all():
        return "frames" if has_runs else "either"
    # Frames may have been lost, or have come from a clock that jitters.
    are_most_equal = is_equal.sum() >= max(_FEWEST_STEPS, (len(is_equal) + 1) / 2)
    return "either" if are_most_equal or (is_even and has_runs) else "points"


def _equal_steps(values: Float[np.ndarray, "rows"]) -> Bool[np.ndarray, "steps"]:
    """Marks the steps that are the usual one, but for the rounding of the times' last decimal."""
    decimals = next((n for n in range(3) if np.allclose(values, values.round(n), 0, 1e-9)), 3)
    steps, rounding = np.diff(values), 10.0**-decimals if decimals else 0
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    return np.asarray((np.abs(steps - usual) <= rounding + 1e-9) & (steps > 0))
