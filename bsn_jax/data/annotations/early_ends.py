"""Finds recordings whose labels stop long before they end, as when someone ran out of time."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from bsn_jax.data.annotations.videos import Unlabelled, Video
from bsn_jax.errors import some_of

_UNLIKELY = 0.03
"""Events that could lie anywhere would all end as early with at most this chance."""
_HABIT = 0.25
"""If this share of the recordings stops early, so do those with too few events to tell."""
_LONGER_THAN_ANY_WAIT = 3
"""The rest is also this many times as long as nearly any wait for an event, in any recording."""


def with_early_ends(
    videos: list[Video], durations: Mapping[str, float]
) -> tuple[list[Video], list[str]]:
    """Marks the rest of such recordings as unlabelled, and returns a note if there are any.

    A recording that says which stretches were labelled is left as it is.
    """
    judged = [v for v in videos if v.unlabelled is None and v.labels and v.id in durations]
    if not judged:
        return videos, []
    longest_wait = np.quantile(np.concatenate([_waits(video) for video in judged]), 0.99)
    ends, unlikely = {}, set()
    for video in judged:
        end, duration = float(video.segments.max()), durations[video.id]
        if duration - end > _LONGER_THAN_ANY_WAIT * longest_wait:
            # A point is learned from what lies on both sides of it.
            is_point = video.segments[:, 0].max() == end
            ends[video.id] = end + is_point * float(np.median(_waits(video))) / 2
            if (end / duration) ** len(video.labels) < _UNLIKELY:
                unlikely.add(video.id)
    if len(unlikely) < max(_HABIT * len(judged), 2):
        ends = {name: end for name, end in ends.items() if name in unlikely}
    if not ends:
        return videos, []
    places = (f"{name} (after {end:g} of {durations[name]:g} s)" for name, end in ends.items())
    note = (
        f"The labels of {len(ends)} recordings stop long before they end, so training leaves the "
        f"rest out: {some_of(places, 4)}. If nothing happens there, give the whole recording as "
        '"labelled" in JSON or, in a table, in a row with the label "labelled".'
    )
    return [
        dataclasses.replace(v, unlabelled=(Unlabelled(ends[v.id], math.inf),))
        if v.id in ends
        else v
        for v in videos
    ], [note]


def _waits(video: Video) -> np.ndarray:
    """Measures the time without any event before each instance."""
    starts, ends = video.segments[np.argsort(video.segments[:, 0])].T
    return (starts - np.append(0, np.maximum.accumulate(ends)[:-1])).clip(min=0)
