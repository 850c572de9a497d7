"""Runs a model over a video while it comes. Each intact stretch counts as a recording by itself."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.judging import Stillness
from bsn_jax.data.results.result import Result, Results
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.media.clips import Clip, require_video_extra
from bsn_jax.stopping import deferred_stop
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.curves import TimedCurves
from bsn_jax.temporal.predict.predictor import Predictor, Query
from bsn_jax.temporal.predict.streams import Stream, takes_streams
from bsn_jax.temporal.predict.windows import NO_EVENTS

Rows = Float[np.ndarray, "snippets channels"]
_HELD_SNIPPETS = 2**14
_MOST_PARTS = 1024


class _Unhurried:
    """Works as a `Stream`, but holds a stretch's rows so that it can answer for them as a whole.

    Once there are `limit` rows, it hands them on to a stream, which finds the events in windows.
    """

    def __init__(
        self, whole: Callable[[Rows], Result], make_stream: Callable[[], Stream], limit: float
    ) -> None:
        self._whole, self._make_stream, self._limit = whole, make_stream, limit
        self._held: list[Rows] = []
        self._count = 0
        self._stream: Stream | None = None

    def push(self, rows: Rows) -> Result:
        self._held.append(rows)
        self._count += len(rows)
        if self._count < self._limit:
            return NO_EVENTS
        self._stream = self._stream or self._make_stream()
        return self._stream.push(self._taken())

    def close(self) -> Result:
        if not self._stream:
            return self._whole(self._taken()) if self._count else NO_EVENTS
        last = self._stream.push(self._taken()) if self._count else NO_EVENTS
        return Result.joined([last, self._stream.close()])

    def _taken(self) -> Rows:
        held, self._held, self._count = self._held, [], 0
        return np.concatenate(held)


class LivePass:
    """One pass over a video that may have gaps, and no end. `clips` has it or its regions, by id.

    If reading or encoding fails, all that was found comes first, and the error after it.

    Attributes:
        seconds: How far the video has come.
        curves: By id, TEM's curves of each stretch, if they were asked for.
    """

    def __init__(self, network: Network, metadata: Metadata, clips: Mapping[str, Clip]) -> None:
        self._network, self._metadata, self._names = network, metadata, list(clips)
        self._clips = [dataclasses.replace(clip, speed=metadata.speed) for clip in clips.values()]
        self._encoder = metadata.encoder.load()
        self._encoder.check_inputs(self._clips[0])
        self._stride = resolved(self._encoder.config.snippet_seconds) / metadata.speed
        self.seconds = 0.0
        self.curves: dict[str, list[TimedCurves]] = {name: [] for name in clips}
        self._kept: dict[str, list[Result]] = {name: [] for name in clips}
        self._stillness = {name: Stillness() for name in clips}

    def prompt_events(self, **options: float | None) -> Iterator[tuple[str, Result]]:
        """Yields an id and its events that have become final, whenever there are any."""
        self._stream_from(0, **options)  # A mistake is known before the first picture comes.
        found = self._found(lambda _, start: self._stream_from(start, **options), is_live=True)
        yield from (pair for pair in found if not self._stillness[pair[0]].is_still)

    def keep_all(self, query: Query, with_curves: bool = False) -> None:
        """Keeps the answer that whole recordings get, in no hurry.

        The features of a stretch are held, unless its events can be found in windows.
        """
        network, metadata = self._network, self._metadata
        predictor = Predictor(network, metadata, [query], with_curves)
        has_windows = query.kind == "events" and takes_streams(network, metadata)
        limit = _HELD_SNIPPETS if has_windows and not network.custom_tem else math.inf

        def finder(name: str, start: float) -> _Unhurried:
            def whole(rows: Rows) -> Result:
                video = FeatureSequence("", rows, Timeline(self._stride, self.seconds, start))
                [(_, [result], curves)] = predictor.predict([video], 1)
                self.curves[name] += [curves] if curves else []
                return result

            return _Unhurried(
                whole, lambda: self._stream_from(start, math.inf, query.min_score), limit
            )

        for name, part in self._found(finder, is_live=False):
            self.keep(name, part)

    def keep(self, name: str, part: Result) -> None:
        """Adds a part to `kept`."""
        (parts := self._kept[name]).append(part)
        if len(parts) > _MOST_PARTS:  # A part takes far more memory than its few rows.
            parts[:] = [Result.joined(parts)]

    def kept(self, query: Query) -> Results:
        """Joins the parts into an answer for each id, once the video has ended."""
        nothing = NO_EVENTS._replace(labels=None) if query.kind == "proposals" else NO_EVENTS
        answers = {}
        for name, parts in self._kept.items():
            whole = Result.joined([nothing, *parts])
            whole = (
                whole.in_order_of_time()
                if query.kind == "events"
                else whole.best(query.max_proposals)
            )
            answers[name] = self._stillness[name].judged(name, whole)
        return Results(answers)

    def _found(
        self, finder_for: Callable[[str, float], Stream | _Unhurried], is_live: bool
    ) -> Iterator[tuple[str, Result]]:
        """Gives each stretch of each id to a new finder, and yields their parts that have rows."""
        require_video_extra()
        from bsn_jax.media.decoding import read_stretches

        speed = self._metadata.speed
        for start, frames in read_stretches(self._clips[0].whole()):
            finders, failure = {name: finder_for(name, start / speed) for name in self._names}, None
            try:
                parts = self._encoder.encode_together(self._clips, is_live, frames)
                for index, (rows, seconds) in parts:
                    name, self.seconds = (
                        self._names[index],
                        max(self.seconds, (start + seconds) / speed),
                    )
                    self._stillness[name].watch(rows)
                    yield from self._clipped(name, finders[name].push(rows))
            except Exception as error:
                failure = error
            for name, finder in finders.items():
                yield from self._clipped(name, finder.close())
            if failure:
                raise failure

    def _stream_from(
        self, start: float, delay_seconds: float | None = None, min_score: float | None = None
    ) -> Stream:
        timing = Timing(snippet_seconds=self._stride, offset_seconds=start)
        return Stream(self._network, self._metadata, timing, delay_seconds, min_score)

    def _clipped(self, name: str, events: Result) -> list[tuple[str, Result]]:
        """Cuts the events off where the pictures end, which may be within the last snippet."""
        segments = events.segments.clip(max=self.seconds)
        events = events._replace(segments=segments).at(segments[:, 1] > segments[:, 0])
        return [(name, events)] if len(events.scores) else []


def events_in_video(
    network: Network, metadata: Metadata, clips: Mapping[str, Clip], **options: float | None
) -> Iterator[tuple[str, Result]]:
    """Yields ids and events as they become final, and last the results that say "not judged".

    A live stream's last events come before any stop.
    """
    is_piped = any(clip.is_piped for clip in clips.values())
    with deferred_stop() if is_piped else contextlib.nullcontext():
        live = LivePass(network, metadata, clips)
        yield from live.prompt_events(**options)
        yield from (pair for pair in live.kept(Query("events")).items() if pair[1].unjudged)


def live_results(
    network: Network, metadata: Metadata, clips: Mapping[str, Clip], query: Query
) -> Results:
    """Answers a query once a live stream has ended."""
    live = LivePass(network, metadata, clips)
    live.keep_all(query)
    return live.kept(query)
