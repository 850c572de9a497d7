"""Reads many videos from a source, and gathers all that is wrong with them."""

import collections
import dataclasses
import logging
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bsn_jax.data.features.provenance import ENDING, checksum
from bsn_jax.data.features.sequences import FeatureSequence, Stored
from bsn_jax.data.features.sources import Source
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError, bad_videos, some_of
from bsn_jax.threads import map_ahead

log = logging.getLogger(__name__)


class InputSummary(NamedTuple):
    """What is known about a video's input without its values."""

    snippets: int
    channels: int
    timeline: Timeline
    checksum: int
    past_the_end: int
    """Snippets in the file after the video's end, which are left out."""
    encoder: str = ""

    @property
    def span(self) -> tuple[int, Timeline]:
        return self.snippets + self.past_the_end, self.timeline


@dataclasses.dataclass
class Reader:
    source: Source
    timings: Mapping[str, Timing]
    problems: dict[str, str] = dataclasses.field(default_factory=dict)
    """By video."""
    streamed: dict[str, InputSummary] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._stored_ids = match_ids(self.timings, self.source.ids)

    def stream(
        self, names: Iterable[str], channels: int, encoder: str = ""
    ) -> Iterator[FeatureSequence]:
        """Yields those of the videos that a model of so many channels, and this encoder, takes."""
        present = [name for name in names if name in self._stored_ids]
        for name, found in zip(present, self.map(self._load, present), strict=True):
            if isinstance(found, str):
                self.problems[name] = found
            elif found[1].encoder != encoder:
                self.problems[name] = self._other_encoder(name, "the model's")
            elif found[1].channels != channels:
                self.problems[name] = self._other_width(name, found[1], channels, "the model takes")
            else:
                self.streamed[name] = found[1]
                yield FeatureSequence(name, found[0], found[1].timeline)

    def map(self, function: Callable[[str], Any], names: Iterable[str]) -> Iterator[Any]:
        threads = self.source.threads
        return map_ahead(function, names, threads) if threads > 1 else map(function, names)

    def scan(
        self, memory: float = math.inf, spread: Callable[..., Iterable[Any]] | None = None
    ) -> tuple[dict[str, FeatureSequence], dict[str, InputSummary]]:
        """The good videos. If they take over `memory` bytes, their values stay in their files.

        `spread(function, names, map)` shares the videos among several hosts.
        """
        held: dict[str, np.ndarray] = {}
        total = 0

        def inspect(name: str) -> InputSummary | str:
            nonlocal total
            if isinstance(found := self._load(name), str):
                return found
            total += found[0].nbytes
            held[name] = found[0]
            if total > memory and self.source.kind == "features":
                held.clear()
            return found[1]

        names = [name for name in self.timings if name in self._stored_ids]
        summaries = {}
        found = spread(inspect, names, self.map) if spread else self.map(inspect, names)
        for name, summary in zip(names, found, strict=True):
            if isinstance(summary, str):
                self.problems[name] = summary
            else:
                summaries[name] = summary
        summaries = self._of_usual_width(self._of_usual_encoder(summaries))
        return {n: self._sequence(n, o, held.get(n)) for n, o in summaries.items()}, summaries

    def messages(self) -> list[str]:
        """One for each kind of problem, or bad file."""
        messages = list(dict.fromkeys(self.problems.values()))
        if missing := self._missing():
            unused = sorted(set(self.source.ids) - set(self._stored_ids.values()))
            hint = f" It has others, such as {unused[0]!r}." if unused else ""
            what = "" if self.source.is_video else f"the {self.source.kind} of "
            messages.insert(
                0,
                f"{self.source.name} lacks {what}{len(missing)} of the "
                f"{len(self.timings)} videos: {some_of(missing)}.{hint}",
            )
        return messages

    def bad(self) -> list[str]:
        return [*self._missing(), *self.problems]

    def settle(self, skip_bad: bool) -> None:
        """Raises one error for all problems so far, or lists the videos that are left out."""
        if not (bad := self.bad()):
            return
        text = some_of(self.messages(), separator="\n")
        if len(bad) == len(self.timings):
            raise InputError(text)
        if not skip_bad:
            raise bad_videos(self.messages())
        log.warning("%s\nSkipped %d videos: %s", text, len(bad), ", ".join(bad))

    def _missing(self) -> list[str]:
        return [name for name in self.timings if name not in self._stored_ids]

    def _load(self, name: str) -> tuple[np.ndarray, InputSummary] | str:
        try:
            entry = self.source.entry(self._stored_ids[name])
            (values, timeline), encoder = entry.load(self.timings[name]), entry.encoder()
        except InputError as error:
            return str(error)
        inside = np.ascontiguousarray(values[: timeline.snippets_inside()])
        rest = len(values) - len(inside)
        facts = timeline, checksum(inside), rest, sys.intern(encoder)
        return inside, InputSummary(len(inside), inside.shape[1], *facts)

    def _of_usual_encoder(self, summaries: dict[str, InputSummary]) -> dict[str, InputSummary]:
        encoders = collections.Counter(summary.encoder for summary in summaries.values())
        for usual, _ in encoders.most_common(1):
            for name, summary in summaries.items():
                if summary.encoder != usual:
                    self.problems[name] = self._other_encoder(name, "the other videos'")
        return {name: summary for name, summary in summaries.items() if name not in self.problems}

    def _other_encoder(self, name: str, owner: str) -> str:
        entry = self.source.entry(self._stored_ids[name])
        cure = "`bsn extract --model=RUN` uses a run's encoder"
        if not entry.encoder():
            cure = f"Features from `bsn extract` need the {ENDING} file that it put beside them"
        return f"{entry.origin} is from another encoder than {owner}. {cure}."

    def _of_usual_width(self, summaries: dict[str, InputSummary]) -> dict[str, InputSummary]:
        widths = collections.Counter(summary.channels for summary in summaries.values())
        lengths = {summary.span[0] for summary in summaries.values()}
        if (
            len(lengths) == 1
            and widths.most_common(1)[0][1] <= len(summaries) / 2
            and len(widths) > 2
        ):
            message = (
                f"The files of {self.source.name} all have {lengths.pop()} rows, but differ in "
                "their columns, so they look transposed. Save them as snippets × channels."
            )
            self.problems |= dict.fromkeys(summaries, message)
            return {}
        for usual, _ in widths.most_common(1):
            for name, summary in summaries.items():
                if summary.channels != usual:
                    self.problems[name] = self._other_width(name, summary, usual, "the others have")
        return {name: summary for name, summary in summaries.items() if name not in self.problems}

    def _other_width(self, name: str, summary: InputSummary, channels: int, owner: str) -> str:
        cure = "All features must come from one encoder."
        if summary.span[0] == channels:
            cure = "It looks transposed: save it as snippets × channels."
        origin = self.source.entry(self._stored_ids[name]).origin
        return f"{origin} has {summary.channels} channels, but {owner} {channels}. {cure}"

    def _sequence(
        self, name: str, summary: InputSummary, values: np.ndarray | None
    ) -> FeatureSequence:
        if values is not None:
            return FeatureSequence(name, values, summary.timeline)
        stored = Stored((summary.snippets, summary.channels), self._reread, name)
        return FeatureSequence(
            name, stored[:] if self.source.kind == "curves" else stored, summary.timeline
        )

    def _reread(self, name: str, rows: slice) -> np.ndarray:
        entry = self.source.entry(self._stored_ids[name])
        values = entry.read(rows) if entry.read else entry.load(self.timings[name])[0][rows]
        if len(values) != rows.stop - rows.start:
            raise InputError(f"{entry.origin} changed while it was in use.")
        return values


def read_all(source: Source, timings: Mapping[str, Timing]) -> list[FeatureSequence]:
    reader = Reader(source, timings)
    sequences, _ = reader.scan()
    reader.settle(skip_bad=False)
    return list(sequences.values())
