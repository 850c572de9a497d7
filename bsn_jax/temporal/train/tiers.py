"""What the default recipe's crops are taken from: TEM's inputs for each video, in each tier."""

import dataclasses

import numpy as np

from bsn_jax.data.features.sources import Stored
from bsn_jax.temporal.grid.scorer import GridScorer, TemInputs
from bsn_jax.temporal.inputs import Rows, change_reach
from bsn_jax.temporal.scorer import Params
from bsn_jax.temporal.train.corpus import reader_of
from bsn_jax.temporal.train.examples import Example

_SHORTEST_SEEN = 4
"""In a pooled tier, an instance of fewer steps is a part of the background."""


def in_tiers(examples: list[Example], scorer: GridScorer, params: Params) -> list[Example]:
    """Turns videos in steps into TEM's inputs, side by side. A video's tiers follow each other."""
    width, factor = scorer.change_width, scorer.levels[-1].stride

    def finest(steps: np.ndarray) -> np.ndarray:
        return np.hstack(scorer.tem_inputs(params, steps, len(steps)))

    def pooled(rows: np.ndarray) -> np.ndarray:
        return np.hstack(scorer.zoomed_out(split_inputs(rows, width), len(rows))[0])

    read_finest = reader_of(finest, margin=change_reach(scorer.config.change_lags))
    read_pooled, sequences = reader_of(pooled, factor), []
    for example in examples:
        shape = len(example.values), example.values.shape[1] + width
        sequence = dataclasses.replace(example, values=Stored(shape, read_finest, example.values))
        sequences.append(sequence)
        for index, tier in enumerate(scorer.tiers[1:], 1):
            if (shape := (-(-shape[0] // factor), shape[1]))[0] <= tier.low:
                break
            sequence = sequence.in_steps(Stored(shape, read_pooled, sequence.values), factor)
            is_seen = np.diff(sequence.instances)[:, 0] >= _SHORTEST_SEEN
            sequence = dataclasses.replace(sequence.with_rows(np.flatnonzero(is_seen)), tier=index)
            sequences.append(sequence)
    return sequences


def split_inputs(rows: Rows, change_width: int) -> TemInputs:
    return TemInputs(rows[:, :-change_width], rows[:, -change_width:])
