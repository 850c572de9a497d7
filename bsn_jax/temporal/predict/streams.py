"""`Stream`: the events of a recording whose features are still coming."""

import dataclasses
import math
from typing import Any

import numpy as np

from bsn_jax.data.features.arrays import as_rows
from bsn_jax.data.features.pose_description import is_described
from bsn_jax.data.features.reading import in_order
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.features.tables import channel_names
from bsn_jax.data.results.result import Result
from bsn_jax.data.timing import Timeline, Timing, resolve_timing
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.predictor import Predictor, Query
from bsn_jax.temporal.predict.rates import known_stride, resampled
from bsn_jax.temporal.predict.windows import NO_EVENTS, EventJoiner, margins_of

_DELAY_STEPS = 32


class Stream:
    """Takes rows of features as they come, and gives each event once, when it is final.

    Make one with `Model.stream`. Its memory does not grow with the recording.

    Attributes:
        delay_seconds: An event is final once the recording has gone on this long after its end.
    """

    def __init__(
        self,
        network: Network,
        metadata: Metadata,
        timing: Timing,
        delay_seconds: float | None = None,
        min_score: float | None = None,
    ) -> None:
        timing, facts = resolve_timing(timing, remembered=metadata.stride), metadata.facts
        if not (timing.snippet_seconds or timing.snippet_frames):
            raise InputError(
                "A stream needs its stride: `snippet_seconds=`, or `snippet_frames=` and `fps=`."
            )
        if not takes_streams(network, metadata):
            raise InputError("This model rescales each whole video, so it cannot take a stream.")
        if not (delay_seconds is None or delay_seconds >= 0):
            raise InputError(f"`delay_seconds=` must be at least 0, not {delay_seconds}.")
        given, self._step = timing.of_even_snippets(1), resolved(network.config.downsample)
        stride = known_stride(facts, given)
        self._scale = stride / given.snippet_seconds
        self._timeline = Timeline(stride, math.inf, given.offset)
        self._margins = margins = margins_of(network, facts, stride)
        wait = _DELAY_STEPS * self._step if delay_seconds is None else delay_seconds / stride
        self._wait = math.ceil(min(wait, margins.after) - 1e-9)
        self.delay_seconds = self._wait * stride
        self._predictor = Predictor(network, metadata, [Query("events", min_score=min_score)])
        self._size = 2 * (margins.before + margins.after)
        if not facts.longest_video:
            # The smallest program of `detect` in which a window still gets on by a third.
            steps = math.ceil(0.75 * self._size / self._step)
            self._size = self._step * self._predictor.padded_steps(steps)
        self._joiner, self._is_closed = EventJoiner(network, margins), False
        self._given = np.empty((0, network.channels), np.float32)
        """The rows that are still needed, from number `_first` on."""
        self._first = self._seen = self._settled = 0
        """The other two count rows at the model's stride, which it has run on and is done with."""

    def push(self, rows: Any) -> Result:
        """Takes the next `rows`, snippets × channels, and gives the events that are now final."""
        if self._is_closed:
            raise InputError("This stream is closed.")
        if not len(rows):
            return NO_EVENTS
        known = self._predictor.metadata.facts.channel_names
        if is_described(known) and np.shape(rows)[1:] != (len(known),):
            raise InputError(
                "Poses are measured against their whole recording, so a stream takes the rows of "
                "`model.features_of`. For live tracks, train with `poses=False`."
            )
        values = as_rows(np.asarray(rows), "The array of rows")
        names = channel_names(getattr(rows, "columns", ()))
        if names and (missing := sorted(set(known) - set(names))):
            raise InputError(f"These rows lack the model's column {missing[0]!r}.")
        self._predictor.network.check_width((values := in_order(values, names, known)).shape[1])
        self._given = np.concatenate([self._given, values])
        # A resampled row reads a snippet beyond its own.
        complete = (self._first + len(self._given) - (self._scale != 1)) / self._scale
        return self._advance(int(complete) // self._step * self._step)

    def close(self) -> Result:
        """Ends the recording, and gives the rest of its events."""
        if self._is_closed or not (total := self._first + len(self._given)):
            self._is_closed = True
            return NO_EVENTS
        self._is_closed = True
        return self._advance(max(round(total / self._scale), 1))

    def _advance(self, total: int) -> Result:
        margins, parts = self._margins, [NO_EVENTS]
        is_due = self._is_closed or total > max(self._seen, self._wait)
        while is_due:
            start = max(self._settled - margins.before, 0) // margins.alignment * margins.alignment
            end = min(start + self._size, total)
            wait = margins.after if end < total else None if self._is_closed else self._wait
            parts.append(self._events_in(start, end, wait))
            self._seen, self._settled = end, max(self._settled, end - (wait or 0))
            is_due, needed = end < total, max(math.floor(start * self._scale) - 1, self._first)
            self._given, self._first = self._given[needed - self._first :], needed
        return Result.joined(parts).in_order_of_time()

    def _events_in(self, start: int, end: int, wait: int | None) -> Result:
        if self._scale == 1:
            values = self._given[start - self._first : end - self._first]
        else:
            values = resampled(self._given, self._scale, range(start, end), self._first)
        offset = self._timeline.offset + start * self._timeline.snippet_seconds
        window = FeatureSequence("", values, dataclasses.replace(self._timeline, offset=offset))
        [found] = self._predictor.predict_window(window, self._size)
        return self._joiner.add(window, found, wait)


def takes_streams(network: Network, metadata: Metadata) -> bool:
    """Says whether the model can do without the whole recording."""
    return not network.config.rescale_to or bool(metadata.facts.longest_video)
