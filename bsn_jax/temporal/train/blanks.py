"""Pieces of the training videos in which a sensor drops out, freezes, or gives only noise.

Nothing happens in such a stretch. A model that never saw one could take it for any class. The rest
of a piece is only context, since the remains of instances would teach that events end anywhere.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import InputKind
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.train.corpus import examples_in_steps
from bsn_jax.temporal.train.examples import Example

_COUNT = 60
_CUT_COUNTS = 0, 1, 2, 4, 6, 8
"""A piece is cut in this many places, and every other part is overwritten."""
_WEAKEST_NOISE, _STRONGEST_NOISE = 0.4, 7.0
"""These are multiples of the features' deviation."""


def blanks(examples: list[Example], config: Config, kind: InputKind, seed: int) -> list[Example]:
    """Makes pieces of up to a crop's length, with some stretches of each overwritten, in steps."""
    rng = np.random.default_rng([seed, 2])
    return [
        _in_steps(_overwritten(piece, cuts, kind, rng), config)
        for piece, cuts in zip(_pieces(examples, config, rng), itertools.cycle(_CUT_COUNTS))
    ]


def unrelated(
    examples: list[Example], config: Config, encoder: Encoder, seed: int
) -> list[Example]:
    """Makes such pieces in which things move as in the videos, but look like something else."""
    rng, pieces = np.random.default_rng([seed, 5]), []
    for piece in _pieces(examples, config, rng):
        values = encoder.scrambled(real := piece.values[:], rng)
        if not np.allclose(values, real):  # An encoder without appearance changes nothing.
            piece = dataclasses.replace(piece, values=values, unlabelled=())
            pieces.append(_in_steps(piece.with_rows(np.arange(0)), config))
    return pieces


def _pieces(examples: list[Example], config: Config, rng: np.random.Generator) -> Iterator[Example]:
    if config.rescale_to:  # Such a model expects events in every video.
        return
    snippets = resolved(config.tem.window) * resolved(config.downsample)
    lengths = np.array([len(example.values) for example in examples])
    for index in rng.choice(len(examples), _COUNT, p=lengths / lengths.sum()):
        length = int(np.clip(snippets * rng.uniform(0.1, 3), 1, min(snippets, lengths[index])))
        first = int(rng.integers(lengths[index] - length + 1))
        yield examples[index].piece(first, first + length)


def _in_steps(piece: Example, config: Config) -> Example:
    [piece] = examples_in_steps([piece], config)
    return dataclasses.replace(piece, values=piece.values[:])


def _overwritten(piece: Example, cuts: int, kind: InputKind, rng: np.random.Generator) -> Example:
    real = np.asarray(piece.values[:], np.float32)
    edges = 0, *np.sort(rng.integers(len(real), size=cuts)).tolist(), len(real)
    parts, values = list(itertools.pairwise(edges)), real.copy()
    is_first_kept = int(cuts > 0 and rng.random() < 0.7)
    for first, end in parts[is_first_kept::2]:
        values[first:end] = _blank_rows(real, first, end - first, rng)
    return dataclasses.replace(
        piece.with_rows(np.arange(0)),
        values=values.clip(0, 1) if kind == "curves" else values,
        unlabelled=tuple((first, end, "") for first, end in parts[1 - is_first_kept :: 2]),
    )


def _blank_rows(
    real: Float[np.ndarray, "time channels"], first: int, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "rows channels"]:
    """Makes zeros, a frozen row, noise, or the real rows in a random order."""
    zeros, mean = np.zeros_like(real[:1]), real.mean(axis=0, keepdims=True)
    match rng.integers(6):
        case 0 | 1:
            return zeros
        case 2:
            return real[first : first + 1]
        case 3:
            return real[rng.integers(len(real), size=count)]
    deviations = real.std(axis=0)
    deviations = deviations if rng.random() < 0.5 else deviations.mean()
    strength = np.exp(rng.uniform(np.log(_WEAKEST_NOISE), np.log(_STRONGEST_NOISE)))
    noise = strength * deviations * rng.standard_normal((count, real.shape[1]), np.float32)
    return np.asarray((zeros if rng.random() < 0.3 else mean) + noise)
