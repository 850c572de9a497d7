"""Reads many videos from a source, and gathers all that is wrong with them."""

import collections
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bsn_jax.data.bad_videos import BadVideos, Mapper
from bsn_jax.data.features.provenance import ENDING, checksum
from bsn_jax.data.features.sources import FeatureSequence, Source, Stored
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError, some_of
from bsn_jax.progress import Progress
from bsn_jax.threads import map_ahead


class InputSummary(NamedTuple):
    """What is known about a video's input without its values."""

    snippets: int
    channels: int
    timeline: Timeline
    past_the_end: int
    """How many snippets of the file lie after the video's end. They are left out."""
    encoder: str
    checksum: int = 0

    @property
    def span(self) -> tuple[int, Timeline]:
        return self.snippets + self.past_the_end, self.timeline


class Reader:
    """Reads the videos of `timings`. Those that it cannot read end up in `bad`."""

    def __init__(
        self, source: Source, timings: Mapping[str, Timing], skip_bad: bool = False
    ) -> None:
        self.source, self.timings, self.bad = source, timings, BadVideos(len(timings), skip_bad)
        self.streamed: dict[str, InputSummary] = {}
        self.stored_ids = match_ids(timings, source.ids)
        self.names = [name for name in timings if name in self.stored_ids]
        if missing := [name for name in timings if name not in self.stored_ids]:
            unused = sorted(set(source.ids) - set(self.stored_ids.values()))
            hint = f" It has others, such as {unused[0]!r}." if unused else ""
            what = "" if source.is_video else f"the {source.kind} of "
            self.bad.problems |= dict.fromkeys(
                missing,
                f"{source.name} lacks {what}{len(missing)} of the {len(timings)} videos: "
                f"{some_of(missing)}.{hint}",
            )

    def stream(
        self, names: Iterable[str], channels: int, encoder: str
    ) -> Iterator[FeatureSequence]:
        """Yields those of the videos that a model of so many channels, and this encoder, takes."""
        for name, (values, summary) in self.bad.map(self._load, list(names), self.source.threads):
            if self._fits(name, summary, channels, encoder, "the model"):
                self.streamed[name] = summary
                yield FeatureSequence(name, values, summary.timeline)

    def scan(
        self, memory: float = math.inf, mapper: Mapper = map_ahead
    ) -> tuple[dict[str, FeatureSequence], dict[str, InputSummary]]:
        """Reads every video once. If they take over `memory` bytes, their values stay on disk."""
        held: dict[str, np.ndarray] = {}
        summaries, total = {}, 0

        def inspect(name: str) -> InputSummary:
            nonlocal total
            values, summary = self._load(name)
            held[name], total = values, total + values.nbytes
            if total > memory and self.source.read_rows:
                held.clear()
            return summary._replace(checksum=checksum(values))

        with Progress("Reading", len(self.names), "videos") as progress:
            for name, summary in self.bad.map(inspect, self.names, self.source.threads, mapper):
                summaries[name] = summary
                progress.update(len(summaries))
        summaries = self._like_the_others(summaries) if summaries else {}
        return {n: self._sequence(n, s, held.get(n)) for n, s in summaries.items()}, summaries

    def _load(self, name: str) -> tuple[np.ndarray, InputSummary]:
        values, timeline, encoder = self.source.load(self.stored_ids[name], self.timings[name])
        inside = np.ascontiguousarray(values[: timeline.snippets_inside()])
        rest = timeline, len(values) - len(inside), sys.intern(encoder)
        return inside, InputSummary(len(inside), inside.shape[1], *rest)

    def _like_the_others(self, summaries: dict[str, InputSummary]) -> dict[str, InputSummary]:
        """Those with the usual encoder, and the width that is usual for it."""
        [(encoder, _)] = collections.Counter(s.encoder for s in summaries.values()).most_common(1)
        widths = collections.Counter(s.channels for s in summaries.values() if s.encoder == encoder)
        [(channels, count)] = widths.most_common(1)
        lengths = {summary.span[0] for summary in summaries.values()}
        if len(lengths) == 1 and count <= len(summaries) / 2 and len(widths) > 2:
            self.bad.problems |= dict.fromkeys(
                summaries,
                f"The files of {self.source.name} all have {lengths.pop()} rows, but differ in "
                "their columns, so they look transposed. Save them as snippets × channels.",
            )
            return {}
        usual = channels, encoder, "the other videos"
        return {name: s for name, s in summaries.items() if self._fits(name, s, *usual)}

    def _fits(self, name: str, own: InputSummary, channels: int, encoder: str, owner: str) -> bool:
        if own.encoder != encoder:
            problem = f"is from another encoder than that of {owner}. " + (
                "`bsn extract --model=RUN` uses a run's encoder."
                if own.encoder
                else f"Features from `bsn extract` need the {ENDING} file that it put beside them."
            )
        elif own.channels != channels:
            problem = f"has {own.channels} channels, not the {channels} of {owner}. " + (
                "It looks transposed: save it as snippets × channels."
                if own.span[0] == channels
                else "All features must come from one encoder."
            )
        else:
            return True
        self.bad.problems[name] = f"{self.source.origin(self.stored_ids[name])} {problem}"
        return False

    def _sequence(
        self, name: str, summary: InputSummary, values: np.ndarray | None
    ) -> FeatureSequence:
        if values is None and not self.source.read_rows:
            values = self._load(name)[0]  # Another host has read it.
        stored = Stored((summary.snippets, summary.channels), self._reread, name)
        return FeatureSequence(name, stored if values is None else values, summary.timeline)

    def _reread(self, name: str, rows: slice) -> np.ndarray:
        assert self.source.read_rows
        values = self.source.read_rows(stored := self.stored_ids[name], rows)
        if len(values) != rows.stop - rows.start:
            raise InputError(f"{self.source.origin(stored)} changed while it was in use.")
        return values
