"""Runs a model over a video while it comes. Each intact stretch counts as a recording by itself."""

import contextlib
import math
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.result import Result
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.media.clips import Clip
from bsn_jax.stopping import deferred_stop
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.curves import TimedCurves
from bsn_jax.temporal.predict.predictor import Predictor, Query
from bsn_jax.temporal.predict.streams import Stream, takes_streams

Rows = Float[np.ndarray, "snippets channels"]
_HELD_SNIPPETS = 2**14
_MOST_PARTS = 1024


class LivePass:
    """One pass over a video that may have gaps, and no end.

    If reading or encoding fails, all that was found comes first, and the error after it.

    Attributes:
        seconds: How far the video has come.
        curves: TEM's curves of each stretch, if they were asked for.
    """

    def __init__(self, network: Network, metadata: Metadata, clip: Clip) -> None:
        self._network, self._metadata, self._clip = network, metadata, clip
        self._encoder = metadata.encoder.load()
        self._stride = resolved(self._encoder.config.snippet_seconds)
        self.seconds = 0.0
        self.curves: list[TimedCurves] = []
        self._kept: list[Result] = []

    def prompt_events(self, **options: float | None) -> Iterator[Result]:
        """Yields the events that have become final, whenever there are any."""
        self._stream_from(0, **options)  # A mistake is known before the first picture comes.
        for start, blocks in self._stretches(is_live=True):
            found = self._streamed(self._stream_from(start, **options), blocks)
            yield from (events for events in found if len(events.scores))

    def results(self, query: Query, with_curves: bool = False) -> Iterator[Result]:
        """Yields the parts of the answer that whole recordings get, in no hurry.

        The features of a stretch are held, unless its events can be found in windows.
        """
        network, metadata = self._network, self._metadata
        predictor = Predictor(network, metadata, [query], with_curves)
        has_windows = query.kind == "events" and takes_streams(network, metadata)
        size = _HELD_SNIPPETS if has_windows and not network.custom_tem else math.inf
        for start, parts in self._stretches(is_live=False):
            stream = None
            for block in _in_blocks(parts, size):
                if stream or len(block) >= size:
                    stream = stream or self._stream_from(start, math.inf, query.min_score)
                    yield self._clipped(stream.push(block))
                    continue
                video = FeatureSequence("", block, Timeline(self._stride, self.seconds, start))
                [(_, [result], curves)] = predictor.predict([video], 1)
                self.curves += [curves] if curves else []
                yield result
            if stream:
                yield self._clipped(stream.close())

    def keep(self, part: Result) -> None:
        """Adds a part to `kept`."""
        self._kept.append(part)
        if len(self._kept) > _MOST_PARTS:  # A part takes far more memory than its few rows.
            self._kept = [Result.joined(self._kept)]

    def kept(self, query: Query) -> Result:
        """Joins the parts into one answer."""
        labels = None if query.kind == "proposals" else ()
        whole = Result.joined([Result(np.empty((0, 2)), np.empty(0, "f"), labels), *self._kept])
        return (
            whole.in_order_of_time() if query.kind == "events" else whole.best(query.max_proposals)
        )

    def _stretches(self, is_live: bool) -> Iterator[tuple[float, Iterator[Rows]]]:
        errors: list[Exception] = []

        def rows_of(start: float, parts: Iterable[tuple[Rows, float]]) -> Iterator[Rows]:
            try:
                for rows, seconds in parts:
                    self.seconds = start + seconds
                    yield rows
            except Exception as error:
                errors.append(error)

        for start, parts in self._encoder.encode_stretches(self._clip, is_live):
            yield start, rows_of(start, parts)
            if errors:
                raise errors[0]

    def _stream_from(
        self, start: float, delay_seconds: float | None = None, min_score: float | None = None
    ) -> Stream:
        timing = Timing(snippet_seconds=self._stride, offset_seconds=start)
        return Stream(self._network, self._metadata, timing, delay_seconds, min_score)

    def _streamed(self, stream: Stream, blocks: Iterable[Rows]) -> Iterator[Result]:
        for rows in blocks:
            yield self._clipped(stream.push(rows))
        yield self._clipped(stream.close())

    def _clipped(self, events: Result) -> Result:
        """Cuts the events off where the pictures end, which may be within the last snippet."""
        segments = events.segments.clip(max=self.seconds)
        return events._replace(segments=segments).at(segments[:, 1] > segments[:, 0])


def events_in_video(
    network: Network, metadata: Metadata, clip: Clip, **options: float | None
) -> Iterator[Result]:
    """Yields the events as they become final. A live stream's last ones come before any stop."""
    with deferred_stop() if clip.is_piped else contextlib.nullcontext():
        yield from LivePass(network, metadata, clip).prompt_events(**options)


def live_result(network: Network, metadata: Metadata, clip: Clip, query: Query) -> Result:
    """Answers a query once a live stream has ended."""
    live = LivePass(network, metadata, clip)
    for part in live.results(query):
        live.keep(part)
    return live.kept(query)


def _in_blocks(parts: Iterable[Rows], size: float) -> Iterator[Rows]:
    """Joins rows into blocks of at least this size. The last one may be smaller."""
    held, count = [], 0
    for rows in parts:
        held.append(rows)
        if (count := count + len(rows)) >= size:
            yield np.concatenate(held)
            held, count = [], 0
    if count:
        yield np.concatenate(held)
