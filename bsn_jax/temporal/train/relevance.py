"""Weights the channels of wide features by how much each says about the classes."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from bsn_jax.temporal.inputs import Scaling, standardise
from bsn_jax.temporal.train.examples import Example
from bsn_jax.training import hosts

FEWEST_CHANNELS = 1024
"""Among this many channels, a network does not find the few that matter from a few videos."""
_MAX_BLOCKS, _BLOCK_ROWS = 256, 2**12
_POINT_REACH = 3
_FLOOR = 0.1
"""A share of the mean relevance, since a channel may matter in ways that its means don't show."""


def _stretches(example: Example) -> Iterator[tuple[np.ndarray, str]]:
    """Yields the segments, and the rows just before and after each point as two classes."""
    segments, points = example.of_kind(points=False), example.of_kind(points=True)
    yield from zip(segments.instances, segments.labels, strict=True)
    for side, reach in (("<", (_POINT_REACH, 0)), (">", (0, _POINT_REACH))):
        yield from zip(
            points.widened(*reach).instances, [side + k for k in points.labels], strict=True
        )


def channel_weights(examples: Sequence[Example], scaling: Scaling) -> Float[np.ndarray, "channels"]:
    """Finds weights whose squares go by the share of a channel's variance between the classes.

    The background is one more class, and the squares have a mean of 1.
    """

    def sums(example: Example) -> dict[str | None, np.ndarray]:
        rows = np.asarray(standardise(example.values[:], scaling, "features"))
        centres, inside = np.arange(len(rows)) + 0.5, dict[str | None, np.ndarray]()
        for (start, end), label in _stretches(example):
            inside[label] = inside.get(label, False) | ((start <= centres) & (centres < end))
        inside[None] = ~np.any([np.zeros(len(rows), bool), *inside.values()], axis=0)
        return {key: np.append(mask.sum(), rows[mask].sum(axis=0)) for key, mask in inside.items()}

    totals: dict[str | None, np.ndarray] = {}
    blocks = [block for example in examples for block in example.blocks(_BLOCK_ROWS)]
    # An even sample of a long recording could pass over its few events.
    eventful, empty = ([b for b in blocks if bool(b.labels) == has] for has in (True, False))
    sample = [b for some in (eventful, empty) for b in some[:: len(some) // _MAX_BLOCKS + 1]]
    for by_class in hosts.spread(sums, sample):
        totals |= {key: totals.get(key, 0) + value for key, value in by_class.items()}
    counts, values = np.split(np.array([*totals.values()]), [1], axis=1)
    departures = values - counts * values.sum(axis=0, keepdims=True) / counts.sum()
    between = (departures**2 / np.maximum(counts, 1)).sum(axis=0) + 1e-6
    return np.sqrt((between / between.mean() + _FLOOR) / (1 + _FLOOR)).astype(np.float32)
