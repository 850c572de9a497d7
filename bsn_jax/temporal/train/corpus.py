"""The training videos with their instances."""

import dataclasses
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.checks import clean
from bsn_jax.data.features.sources import FeatureSequence, Stored, rows_between
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.inputs import in_steps, snippets_per_step, step_count
from bsn_jax.training.row_tables import JoinedRows

log = logging.getLogger(__name__)

PIECE_MARK = " from row "
"""It follows the recording's id in that of a piece."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Example(FeatureSequence):
    """A video with the instances that lie inside it, in units of its rows."""

    instances: Float[np.ndarray, "n 2"]
    labels: tuple[str, ...]
    snippets_per_step: float = 1.0

    def in_steps(
        self, values: Float[np.ndarray, "steps channels"] | Stored, scale: float
    ) -> "Example":
        """Returns the same video, with rows that each stand for `scale` snippets."""
        step = self.timeline.snippet_seconds * scale
        timeline = dataclasses.replace(self.timeline, snippet_seconds=step)
        return Example(self.id, values, timeline, self.instances / scale, self.labels, scale)

    def as_video(self) -> Video:
        """Returns its annotations in seconds, to score on."""
        segments = self.timeline.to_seconds(self.instances)
        return Video(self.id, None, Timing(self.timeline.duration), segments, self.labels)


class Truth(NamedTuple):
    """Each video's instances, for the device."""

    instances: Float[np.ndarray | Array, "videos slots 2"]
    valid: Bool[np.ndarray | Array, "videos slots"]
    snippets_per_step: Float[np.ndarray | Array, "videos"]
    labels: Int[np.ndarray | Array, "videos slots"]
    """Indices into the examples' classes, or −1 for an instance without one."""


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """All videos end to end, so that none is padded to the longest."""

    examples: list[Example]
    table: np.ndarray | JoinedRows
    firsts: Int[np.ndarray, "videos"]
    lengths: Int[np.ndarray, "videos"]
    truth: Truth

    @classmethod
    def of(cls, examples: list[Example], memory: float = np.inf) -> "Corpus":
        """Holds the rows if they take at most `memory` bytes."""
        lengths = np.array([len(example.values) for example in examples])
        firsts = np.cumsum(lengths) - lengths
        table: np.ndarray | JoinedRows = JoinedRows(
            [example.values for example in examples], firsts
        )
        if 4 * np.prod(table.shape, dtype=float) <= memory:
            table = np.empty(table.shape, np.float32)
            for example, first, length in zip(examples, firsts, lengths, strict=True):
                table[first : first + length] = example.values[:]
            parts = zip(examples, np.split(table, firsts[1:]), strict=True)
            examples = [dataclasses.replace(example, values=rows) for example, rows in parts]
        counts = np.array([len(example.instances) for example in examples])
        valid = np.arange(max(counts.max(), 1)) < counts[:, None]
        instances = np.zeros((*valid.shape, 2), np.float32)
        instances[valid] = np.concatenate([example.instances for example in examples])
        scales = np.array([example.snippets_per_step for example in examples], np.float32)
        names = [name for example in examples for name in example.labels]
        index_of = {name: index for index, name in enumerate(classes_of(names))}
        labels = np.full(valid.shape, -1, np.int32)
        labels[valid] = [index_of.get(name, -1) for name in names]
        return cls(examples, table, firsts, lengths, Truth(instances, valid, scales, labels))

    def rows(
        self, videos: Int[np.ndarray, "n"], offsets: Int[np.ndarray, "n window"]
    ) -> Int[np.ndarray, "n window"]:
        """Finds these rows of each video in the table. A video's end rows extend outward."""
        return self.firsts[videos, None] + offsets.clip(0, self.lengths[videos, None] - 1)


def make_examples(videos: Iterable[Video], sequences: Iterable[FeatureSequence]) -> list[Example]:
    """Joins annotations to inputs, with the instances that can be learned from."""
    by_id = {sequence.id: sequence for sequence in sequences}
    examples = []
    for video in videos:
        sequence = by_id[video.id]
        seconds, keep, _ = clean(video, sequence.timeline, len(sequence.values))
        instances = sequence.timeline.to_snippets(seconds[keep]).clip(0, len(sequence.values))
        # The same segments give the same model, in whatever order the file lists them.
        labels = [label for label, kept in zip(video.labels, keep, strict=True) if kept]
        order = sorted(range(len(labels)), key=lambda i: (*instances[i].tolist(), labels[i]))
        parts = (
            sequence.values,
            sequence.timeline,
            instances[order],
            tuple(labels[i] for i in order),
        )
        examples.append(Example(video.id, *parts))
    total = sum(len(example.instances) for example in examples)
    log.info("Training on %d videos with %d instances.", len(examples), total)
    return sorted(examples, key=lambda example: example.id)


def fingerprint(examples: list[Example], checksums: Mapping[str, int]) -> str:
    """Returns a digest of all the data that training reads, wherever that is stored."""
    digest = hashlib.sha256()
    for e in examples:
        facts = e.id, e.values.shape, checksums[e.id], e.instances.round(4).tolist(), e.labels
        digest.update(json.dumps(facts).encode())
    return digest.hexdigest()


def examples_in_steps(examples: list[Example], config: Config) -> list[Example]:
    """Returns the videos as the networks see them. Rows are converted as they are read."""
    read = functools.partial(_steps_of, config)

    def convert(example: Example) -> Example:
        if (scale := snippets_per_step(config, length := len(example.values))) == 1:
            return example
        shape = step_count(config, length), example.values.shape[1]
        return example.in_steps(Stored(shape, read, example.values), scale)

    return [convert(example) for example in examples]


def _steps_of(config: Config, values: np.ndarray | Stored, steps: slice) -> np.ndarray:
    if config.rescale_to:
        return np.asarray(in_steps(config, values[:], len(values)).values[steps])
    factor = resolved(config.downsample)
    snippets = values[factor * steps.start : factor * steps.stop]
    return np.asarray(in_steps(config, snippets, len(snippets)).values)


def cut_by_time(example: Example, count: int) -> list[Example]:
    """Cuts a recording between its instances, into up to `count` pieces with a like share each."""
    starts, ends = example.instances.T
    reached = np.maximum.accumulate(ends)
    [gaps] = np.nonzero(reached[:-1] <= starts[1:] + 0.5)
    if len(gaps):
        wanted = np.arange(1, count) * len(starts) / count - 1
        gaps = gaps[np.abs(gaps[None] - wanted[:, None]).argmin(axis=1)]
    cuts = ((reached[gaps] + starts[gaps + 1]) / 2).round().astype(int)
    edges, pieces = np.unique([0, *cuts, len(example.values)]).tolist(), []
    for first, end in itertools.pairwise(edges):
        [inside] = np.nonzero((first <= (starts + ends) / 2) & ((starts + ends) / 2 < end))
        values = rows_between(example.values, first, end)
        timeline = Timeline(seconds := example.timeline.snippet_seconds, seconds * (end - first))
        instances = (example.instances[inside] - first).clip(0, end - first)
        labels = tuple(example.labels[index] for index in inside)
        pieces.append(
            Example(f"{example.id}{PIECE_MARK}{first}", values, timeline, instances, labels)
        )
    return pieces
