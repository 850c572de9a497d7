"""Pieces of the training videos in which a sensor drops out, freezes, or gives only noise.

Nothing happens in such a stretch. A model that never saw one could take it for any class. The rest
of a piece is only context, since the remains of instances would teach that events end anywhere.
"""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import InputKind, Stored
from bsn_jax.temporal.train.examples import Example

_COUNT = 60
_CUT_COUNTS = 0, 1, 2, 4, 6
"""A piece is cut in this many places, and every other part is overwritten."""
_WEAKEST_NOISE, _STRONGEST_NOISE = 0.4, 7.0
"""These are multiples of the features' deviation."""


def blanks(examples: list[Example], snippets: int, kind: InputKind, seed: int) -> list[Example]:
    """Makes pieces of up to this many snippets, with some stretches of each overwritten."""
    rng, pieces = np.random.default_rng([seed, 2]), []
    lengths = np.array([len(example.values) for example in examples])
    for number, index in enumerate(rng.choice(len(examples), _COUNT, p=lengths / lengths.sum())):
        length = int(np.clip(snippets * rng.uniform(0.1, 3), 1, min(snippets, lengths[index])))
        first = int(rng.integers(lengths[index] - length + 1))
        piece = examples[index].piece(first, first + length).with_rows(np.arange(0))
        cuts = np.sort(rng.integers(length, size=_CUT_COUNTS[number % len(_CUT_COUNTS)]))
        parts = list(itertools.pairwise([0, *cuts.tolist(), length]))
        is_first_kept = int(len(parts) > 1 and rng.random() < 0.7)
        key = piece.values, parts[is_first_kept::2], kind, [seed, 3, number]
        kept = tuple((start, end, "") for start, end in parts[1 - is_first_kept :: 2])
        values = Stored(piece.values.shape, _read, key)
        pieces.append(dataclasses.replace(piece, values=values, unlabelled=kept))
    return pieces


def _read(
    key: tuple[np.ndarray | Stored, list[tuple[int, int]], InputKind, list[int]], rows: slice
) -> Float[np.ndarray, "rows channels"]:
    source, stretches, kind, seed = key
    real, rng = np.asarray(source[:], np.float32), np.random.default_rng(seed)
    values = real.copy()
    for first, end in stretches:
        values[first:end] = _blank_rows(real, first, end - first, rng)
    return values[rows].clip(0, 1) if kind == "curves" else values[rows]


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
