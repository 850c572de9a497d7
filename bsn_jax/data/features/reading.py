"""Reads many videos from a source, and gathers all that is wrong with them."""

import collections
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bsn_jax.data.bad_videos import BadVideos, Mapper
from bsn_jax.data.features.pose_description import OF_ANIMAL, is_described
from bsn_jax.data.features.provenance import ENDING, checksum
from bsn_jax.data.features.sources import (
    NOTHING_EXPECTED,
    Expected,
    FeatureSequence,
    Source,
    Stored,
    rows_between,
)
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError, some_of
from bsn_jax.progress import Progress
from bsn_jax.threads import map_ahead

_R = TypeVar("_R")


class InputSummary(NamedTuple):
    """Holds what is known about a video's input without its values."""

    snippets: int
    channels: int
    timeline: Timeline
    past_the_end: int
    """This many snippets of the file lie after the video's end. They are left out."""
    encoder: str
    names: tuple[str, ...] = ()
    """These are the names of the channels, if they have any."""
    checksum: int = 0
    missing: tuple[tuple[str, float], ...] = ()
    """For poses, this has each animal with the share of its positions that are missing."""

    @property
    def span(self) -> tuple[int, Timeline]:
        return self.snippets + self.past_the_end, self.timeline


class Reader:
    """Reads the videos of `timings`. Videos that it cannot read end up in `bad`."""

    def __init__(
        self,
        source: Source,
        timings: Mapping[str, Timing],
        skip_bad: bool = False,
        expected: Expected = NOTHING_EXPECTED,
    ) -> None:
        self.source, self.timings, self.bad = source, timings, BadVideos(len(timings), skip_bad)
        self.expected = expected
        self.streamed: dict[str, InputSummary] = {}
        self._with_poses: set[str] = set()
        """Their rows are described from the whole recording, and cannot be read by themselves."""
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

    def groups(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Gathers the regions of each video, under its id. Any other name is a group by itself."""
        groups: dict[str, list[str]] = {}
        for name in names:
            stored = self.stored_ids[name]
            groups.setdefault(self.source.video_of_region.get(stored, stored), []).append(name)
        return groups

    def stream(self, names: Iterable[str]) -> Iterator[FeatureSequence]:
        """Yields the videos that are as the model expects."""
        for name, (values, summary) in self._map(self._load, names):
            if self._fits(name, summary, self.expected, "the model"):
                self.streamed[name] = summary
                values = in_order(values, summary.names, self.expected.names)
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
            for name, summary in self._map(inspect, self.names, mapper):
                summaries[name] = summary
                progress.update(len(summaries))
        if not (summaries := {name: summaries[name] for name in self.names if name in summaries}):
            return {}, {}
        self._with_poses |= {name for name, summary in summaries.items() if summary.missing}
        usual = self._usual(list(summaries.values()))
        good = {n: s for n, s in summaries.items() if self._fits(n, s, usual, "the other videos")}
        sequences = {n: self._sequence(n, s, usual, held.pop(n, None)) for n, s in good.items()}
        return sequences, {
            name: summary._replace(channels=sequences[name].values.shape[1], names=usual.names)
            for name, summary in good.items()
        }

    def _map(
        self, function: Callable[[str], _R], names: Iterable[str], mapper: Mapper = map_ahead
    ) -> Iterator[tuple[str, _R]]:
        """Works as `BadVideos.map`, but hands the mapper whole groups."""
        groups = self.groups(names)

        def by_group(attempt: Callable[[str], Any], _: object, threads: int) -> Iterator[Any]:
            def attempt_all(video: str) -> list[Any]:
                with self.source.together([self.stored_ids[name] for name in groups[video]]):
                    return list(map(attempt, groups[video]))

            return itertools.chain.from_iterable(mapper(attempt_all, list(groups), threads))

        ordered = [name for group in groups.values() for name in group]
        return self.bad.map(function, ordered, self.source.threads, by_group)

    def _load(self, name: str) -> tuple[Any, InputSummary]:
        loaded = self.source.load(self.stored_ids[name], self.timings[name], self.expected)
        loaded = loaded.as_expected(self.expected)
        inside = rows_between(loaded.values, 0, loaded.timeline.snippets_inside())
        rest = len(loaded.values) - len(inside), sys.intern(loaded.encoder), _shared(loaded.names)
        missing = tuple(loaded.poses.missing().items()) if loaded.poses else ()
        return inside, InputSummary(
            len(inside), inside.shape[1], loaded.timeline, *rest, 0, missing
        )

    def _usual(self, summaries: list[InputSummary]) -> Expected:
        """Returns the commonest encoder, its commonest width, and the commonest names for that."""
        [(encoder, _)] = collections.Counter(s.encoder for s in summaries).most_common(1)
        widths = collections.Counter(s.channels for s in summaries if s.encoder == encoder)
        [(channels, _)] = widths.most_common(1)
        named = collections.Counter(s.names for s in summaries if len(s.names) == channels)
        names = named.most_common(1)[0][0] if named else ()
        if is_described(names):  # Recordings may differ in their animals' number and names.
            shared = set(names).intersection(*(s.names for s in summaries if is_described(s.names)))
            names = tuple(
                name for name in names if name in shared or not name.startswith(OF_ANIMAL)
            )
            channels = len(names)
        if self.expected.names and (names or channels == len(self.expected.names)):
            names, channels = self.expected.names, len(self.expected.names)
        return Expected(channels=channels, names=names, encoder=encoder)

    def _fits(self, name: str, summary: InputSummary, expected: Expected, owner: str) -> bool:
        if problem := misfit(summary, expected, owner):
            self.bad.problems[name] = f"{self.source.origin(self.stored_ids[name])} {problem}"
        return not problem

    def _sequence(
        self, name: str, summary: InputSummary, usual: Expected, values: np.ndarray | None
    ) -> FeatureSequence:
        if values is None and not self.source.read_rows:
            values = self._load(name)[0]  # Another host has read it.
        if values is not None:
            return FeatureSequence(
                name, in_order(values, summary.names, usual.names), summary.timeline
            )
        shape, key = (summary.snippets, usual.channels or 0), (name, summary.names, usual.names)
        return FeatureSequence(name, Stored(shape, self._reread, key), summary.timeline)

    def _reread(self, key: tuple[str, tuple[str, ...], tuple[str, ...]], rows: slice) -> np.ndarray:
        assert self.source.read_rows
        stored, is_whole = self.stored_ids[key[0]], key[0] in self._with_poses
        values = self._load(key[0])[0][rows] if is_whole else self.source.read_rows(stored, rows)
        if len(values) != rows.stop - rows.start:
            raise InputError(f"{self.source.origin(stored)} changed while it was in use.")
        return in_order(values, *key[1:])


def misfit(summary: InputSummary, expected: Expected, owner: str) -> str | None:
    """Says what is wrong with an input, as the end of a sentence about it."""
    if summary.encoder != expected.encoder:
        return f"is from another encoder than that of {owner}. " + (
            "`bsn extract --model=RUN` uses a run's encoder."
            if summary.encoder
            else f"Features from `bsn extract` need the {ENDING} file that it put beside them."
        )
    if (
        is_described(expected.names)
        and not is_described(summary.names)
        and (summary.names or summary.channels != expected.channels)
    ):
        return f"has no tracked points, but those of {owner} are poses."
    if summary.names and expected.names:
        missing = some_of(sorted(set(expected.names) - set(summary.names)))
        found = f"It has: {some_of(summary.names)}."
        return f"lacks these columns of {owner}: {missing}. {found}" if missing else None
    if summary.channels != expected.channels:
        return f"has {summary.channels} channels, not the {expected.channels} of {owner}. " + (
            "It looks transposed: save it as snippets × channels."
            if summary.span[0] == expected.channels
            else "All features must come from one encoder."
        )
    return None


def in_order(values: Any, names: tuple[str, ...], wanted: tuple[str, ...]) -> Any:
    """Returns the wanted channels in their order. Without names on both sides, positions count."""
    if not names or not wanted or names == wanted:
        return values
    places = {name: place for place, name in enumerate(names)}
    return np.ascontiguousarray(values[:, [places[name] for name in wanted]])


@functools.lru_cache(16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns one copy of the names for all the videos to share."""
    return names
