"""Pieces of the training videos in which a sensor drops out, freezes, or gives only noise.

Nothing happens in such a stretch. A model that never saw one could take it for any class.
"""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Float, Int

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
        length = min(snippets * rng.uniform(0.1, 3), snippets, lengths[index])
        shares = np.sort([0, 1, *rng.random(_CUT_COUNTS[number % len(_CUT_COUNTS)])])
        wanted = rng.uniform(0, lengths[index] - length) + length * shares
        cuts = np.unique(_between_instances(wanted, examples[index], snippets / 2))
        if len(cuts) < 2:
            continue
        piece = examples[index].piece(int(cuts[0]), int(cuts[-1]))
        parts = list(itertools.pairwise((cuts - cuts[0]).tolist()))
        is_first_kept = int(len(parts) > 1 and rng.random() < 0.7)
        key = piece.values, parts[is_first_kept::2], kind, [seed, 3, number]
        kept = _within(piece, parts[1 - is_first_kept :: 2])
        pieces.append(dataclasses.replace(kept, values=Stored(piece.values.shape, _read, key)))
    return pieces


def _between_instances(
    cuts: Float[np.ndarray, "n"], example: Example, reach: float
) -> Int[np.ndarray, "n"]:
    """Moves cuts out of instances. Their remains would teach that an event may end anywhere."""
    starts, ends = example.instances.T
    for index, cut in enumerate(cuts):
        edges = example.instances[(starts < cut) & (cut < ends)].ravel()
        if len(edges) and abs((nearest := edges[np.abs(edges - cut).argmin()]) - cut) < reach:
            cuts[index] = nearest
    return cuts.round().astype(int)


def _within(piece: Example, stretches: list[tuple[int, int]]) -> Example:
    """Keeps the parts of the instances that lie in these stretches."""
    parts = np.reshape([piece.instances.clip(*stretch) for stretch in stretches], (-1, 2))
    clipped = dataclasses.replace(piece, instances=parts, labels=len(stretches) * piece.labels)
    return clipped.with_rows(np.flatnonzero(parts[:, 1] > parts[:, 0] + 0.5))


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
