"""The training videos end to end, with their instances in arrays."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.data.features.sources import Stored
from bsn_jax.ops.bands import BAND_REACH
from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.inputs import in_steps, snippets_per_step, step_count, step_width
from bsn_jax.temporal.train.examples import Example, classes_by_kind
from bsn_jax.training.row_tables import JoinedRows

_VALUES_PER_BLOCK = 2**21
"""Rows are converted about this many values at a time, which bounds the memory."""


class Truth(NamedTuple):
    """Each video's instances, for the device."""

    instances: Float[np.ndarray | Array, "videos slots 2"]
    valid: Bool[np.ndarray | Array, "videos slots"]
    snippets_per_step: Float[np.ndarray | Array, "videos"]
    labels: Int[np.ndarray | Array, "videos slots"]
    """Indices into the classes of segments and then of points, or −1 for none."""
    tiers: Int[np.ndarray | Array, "videos"]
    unlabelled: Float[np.ndarray | Array, "videos stretches 2"]
    unlabelled_classes: Int[np.ndarray | Array, "videos stretches"]
    """The stretches in which a class, or with −1 any, was not looked for. Padding is empty."""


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
        return cls(examples, table, firsts, lengths, _truth(examples))

    def rows(
        self, videos: Int[np.ndarray, "n"], offsets: Int[np.ndarray, "n window"]
    ) -> Int[np.ndarray, "n window"]:
        """Finds these rows of each video in the table. A video's end rows extend outward."""
        return self.firsts[videos, None] + offsets.clip(0, self.lengths[videos, None] - 1)


def _truth(examples: list[Example]) -> Truth:
    classes = itertools.chain(*classes_by_kind(examples))
    index_of = {name: index for index, name in enumerate(classes)}

    def in_slots(segments: Sequence[Any], labels: Sequence[Sequence[str]], least: int) -> Any:
        counts = np.array([len(names) for names in labels])
        valid = np.arange(max(counts.max(), least)) < counts[:, None]
        times, indices = np.zeros((*valid.shape, 2), np.float32), np.full(valid.shape, -1, np.int32)
        times[valid] = np.concatenate([np.reshape(part, (-1, 2)) for part in segments])
        indices[valid] = [index_of.get(name, -1) for names in labels for name in names]
        return times, valid, indices

    instances, valid, labels = in_slots(
        [e.instances for e in examples], [e.labels for e in examples], 1
    )
    stretches, _, unlabelled_classes = in_slots(
        [[row[:2] for row in e.unlabelled] for e in examples],
        [[row[2] for row in e.unlabelled] for e in examples],
        0,
    )
    scales = np.array([example.snippets_per_step for example in examples], np.float32)
    tiers = np.array([example.tier for example in examples], np.int32)
    return Truth(instances, valid, scales, labels, tiers, stretches, unlabelled_classes)


def examples_in_steps(examples: list[Example], config: Config) -> list[Example]:
    """Returns the videos in the networks' unit of time. Rows are converted as they are read."""

    def convert(snippets: np.ndarray) -> np.ndarray:
        return np.asarray(in_steps(config, snippets, len(snippets)).values)

    def rescale(values: np.ndarray | Stored, steps: slice) -> np.ndarray:
        return convert(values[:])[steps]

    margin = BAND_REACH if config.band_count else 0
    read = rescale if config.rescale_to else reader_of(convert, resolved(config.downsample), margin)

    def in_its_steps(example: Example) -> Example:
        if (scale := snippets_per_step(config, length := len(example.values))) == 1:
            return example
        shape = step_count(config, length), step_width(config, example.values.shape[1])
        return example.in_steps(Stored(shape, read, example.values), scale)

    return [in_its_steps(example) for example in examples]


def reader_of(
    convert: Callable[[np.ndarray], np.ndarray], factor: int = 1, margin: int = 0
) -> Callable[[np.ndarray | Stored, slice], np.ndarray]:
    """Makes the `read` of a `Stored` whose rows are converted from those of its key.

    Args:
        convert: Makes one row from every `factor` rows.
        factor: As above.
        margin: How many of the converted rows are wrong at a cut.
    """
    return functools.partial(_read_converted, convert, factor, margin)


def _read_converted(
    convert: Callable[[np.ndarray], np.ndarray],
    factor: int,
    margin: int,
    source: np.ndarray | Stored,
    rows: slice,
) -> np.ndarray:
    block, parts = max(_VALUES_PER_BLOCK // (factor * source.shape[1]), 16 * margin, 1), []
    for first in range(rows.start, rows.stop, block):
        end, low = min(first + block, rows.stop), max(first - margin, 0)
        parts.append(
            convert(source[factor * low : factor * (end + margin)])[first - low : end - low]
        )
    return np.concatenate(parts)
