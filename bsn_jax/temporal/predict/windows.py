"""Long recordings go through a model in windows that overlap, and their results are joined."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.points import are_points
from bsn_jax.data.features.sources import FeatureSequence, rows_between
from bsn_jax.data.results.result import Result
from bsn_jax.metrics.events import same_label_pairs
from bsn_jax.metrics.matching import partners
from bsn_jax.ops.overlap import intersection
from bsn_jax.temporal.config import power_of_two, resolved
from bsn_jax.temporal.inputs import snippets_per_step, step_count
from bsn_jax.temporal.metadata import TrainingFacts
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.scorer import SAME_EVENT_IOU

WINDOW_STEPS = 2**14
TOO_LONG = 1.5
"""A model of clips takes a video in windows from this multiple of the longest one in training."""
NO_EVENTS = Result(np.empty((0, 2)), np.empty(0, np.float32), ())


class Margins(NamedTuple):
    """What a window needs, in snippets, to give the same events as the whole recording."""

    before: int
    after: int
    """These are around an event's end."""
    edge: int
    """Within this of a cut, the networks' outputs are off."""
    alignment: int
    """Windows begin at multiples of this, so that their grids coincide."""


def margins_of(network: Network, facts: TrainingFacts, snippet_seconds: float) -> Margins:
    if longest := facts.longest_video:
        quarter = math.ceil(longest / snippet_seconds / 6)
        return Margins(quarter, quarter, quarter // 4, 1)
    return Margins(*(resolved(network.config.downsample) * n for n in _margins_in_steps(network)))


def _margins_in_steps(network: Network) -> Margins:
    reach, longest_event, widest_stride, _ = network.scorer.extent()
    return Margins(reach + 2 * longest_event, reach + longest_event, reach, widest_stride)


def window_steps(network: Network) -> int:
    """Finds the length of a window. It is longer than usual only for very long events."""
    return max(WINDOW_STEPS, power_of_two(4 * _margins_in_steps(network).before))


def windows_of(
    network: Network, facts: TrainingFacts, video: FeatureSequence
) -> list[FeatureSequence]:
    """Cuts up a video that is too long for a model of clips, or for constant memory."""
    length, stride, config = len(video.values), video.timeline.snippet_seconds, network.config
    if facts.longest_video:
        if length * stride <= TOO_LONG * facts.longest_video:
            return [video]
    elif config.rescale_to or network.custom_tem or step_count(config, length) <= WINDOW_STEPS:
        return [video]  # Nothing is known of how far a user's TEM sees.
    margins = margins_of(network, facts, stride)
    if facts.longest_video:
        size = 2 * (margins.before + margins.after)
    else:
        size = window_steps(network) * resolved(config.downsample)
    if length <= size:
        return [video]
    unit = margins.alignment
    hop, last = (size - margins.before - margins.after) // unit, -((size - length) // unit)
    firsts = unit * np.linspace(0, last, math.ceil(last / hop) + 1).round().astype(int)
    return [window_at(video, first, min(first + size, length)) for first in firsts.tolist()]


def window_at(video: FeatureSequence, first: int, end: int) -> FeatureSequence:
    offset = video.timeline.offset + first * video.timeline.snippet_seconds
    timeline = dataclasses.replace(video.timeline, offset=offset)
    return FeatureSequence(video.id, rows_between(video.values, first, end), timeline)


def borders(spans: Float[np.ndarray, "windows 2"]) -> list[float]:
    """Finds the middles of the overlaps, between −∞ and ∞."""
    return [-np.inf, *(spans[:-1, 1] + spans[1:, 0]) / 2, np.inf]


def joined_list(windows: Sequence[FeatureSequence], parts: Sequence[Result]) -> Result:
    """Takes from each window the rows that are nearer to its middle than to another's."""
    spans, kept = np.array([window.timeline.span(len(window.values)) for window in windows]), []
    for part, (low, high) in zip(parts, itertools.pairwise(borders(spans)), strict=True):
        centres = part.segments.mean(axis=1)
        kept.append(part.at((low <= centres) & (centres < high)))
    return Result.joined(kept)


def joined_events(
    network: Network,
    facts: TrainingFacts,
    windows: Sequence[FeatureSequence],
    parts: Sequence[Result],
) -> Result:
    margins = margins_of(network, facts, windows[0].timeline.snippet_seconds)
    joiner, waits = EventJoiner(network, margins), [margins.after] * (len(windows) - 1)
    final = [joiner.add(*job) for job in zip(windows, parts, [*waits, None], strict=True)]
    return Result.joined(final).in_order_of_time()


class EventJoiner:
    """Is given one window's events after another's, and passes on each event once."""

    def __init__(self, network: Network, margins: Margins) -> None:
        self._is_exclusive = network.scorer.events_exclude_each_other
        self._network, self._edge = network, margins.edge
        self._first_begin = np.inf
        """The recording begins here. That is no cut, so the starts near it can be trusted."""
        self._horizon = -np.inf
        """The events that end by this second have been passed on."""
        self._passed = self._unfinished = NO_EVENTS

    def add(self, window: FeatureSequence, events: Result, wait: int | None) -> Result:
        """Returns the events that end `wait` snippets before the window, or without it, all."""
        timeline = window.timeline
        places = np.array([0.0, self._edge, len(window.values) - (wait or 0)])
        begin, trusted, horizon = timeline.to_seconds(places).tolist()
        self._first_begin = min(self._first_begin, begin)
        trusted = begin if begin == self._first_begin else trusted
        horizon = np.inf if wait is None else max(horizon, self._horizon)
        # An end that was just after the last horizon may lie just before it now.
        since = self._horizon - self._edge * timeline.snippet_seconds
        self._passed = self._passed.at(self._passed.segments[:, 1] >= begin)
        is_point = are_points(events.segments)
        segments = self._new_segments(self._with_earlier_starts(events.at(~is_point), trusted))
        events = Result.joined([segments, self._new_points(events.at(is_point), window)])
        events = events.at(events.segments[:, 1] > since)
        is_final = events.segments[:, 1] <= horizon
        self._horizon, self._unfinished, final = horizon, events.at(~is_final), events.at(is_final)
        self._passed = Result.joined([self._passed, final])
        return final

    def _with_earlier_starts(self, events: Result, trusted: float) -> Result:
        """Gives an event that began before this window the start that an earlier one saw."""
        earlier, segments = self._unfinished, events.segments.copy()
        shared = intersection(segments, earlier.segments) * _same_labels(events, earlier)
        for row in np.flatnonzero((segments[:, 0] < trusted) & shared.any(axis=1)):
            segments[row, 0] = earlier.segments[shared[row].argmax(), 0]
        return events._replace(segments=segments)

    def _new_points(self, points: Result, window: FeatureSequence) -> Result:
        if not len(points.scores):
            return points
        config, gap = self._network.config, self._network.scorer.extent().point_gap
        step = window.timeline.snippet_seconds * snippets_per_step(config, len(window.values))
        found, passed = points, self._passed
        if self._network.scorer.points_exclude_each_other:  # Only the label may have changed.
            found, passed = (x._replace(labels=("",) * len(x.scores)) for x in (found, passed))
        return points.at(~_are_repeats(found, passed, tolerance=step * gap / 4))

    def _new_segments(self, events: Result) -> Result:
        passed = self._passed.at(~are_points(self._passed.segments))
        if not len(passed.scores):
            return events
        if self._is_exclusive:
            (starts, ends), reached = events.segments.T, passed.segments[:, 1].max()
            segments = np.column_stack([np.maximum(starts, reached), ends])
            return events._replace(segments=segments).at(starts + ends > 2 * reached)
        return events.at(~_are_repeats(events, passed))


def _are_repeats(events: Result, passed: Result, tolerance: float = 0.0) -> Bool[np.ndarray, "n"]:
    """Lets each event that was passed on account for the row that is most like it."""
    pairs = same_label_pairs(events, passed, SAME_EVENT_IOU, tolerance)
    repeats = partners(pairs, len(passed.scores), np.array([SAME_EVENT_IOU]))
    return np.isin(np.arange(len(events.scores)), repeats)


def _same_labels(one: Result, other: Result) -> np.ndarray:
    return np.array(one.labels, object)[:, None] == np.array(other.labels, object)[None]
