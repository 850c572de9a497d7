"""Where crops are taken. Rare events get more, which weigh less, so the rates stay unbiased."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.temporal.train.corpus import Corpus

OVERSHOOT = 0.25
"""Crops are placed up to this share of their size past a video's ends, and then moved inside."""
_CELLS_PER_CROP = 4
_EVENT_SHARE = 0.5
"""The crops around instances, shared evenly among the classes, are at least this to all."""
_BLANK_SHARE, _BLANK_WEIGHT = 0.08, 4.0
"""Blanks are easy, so few crops are spent on them. Each weighs more, so that none slips through."""


class Places(NamedTuple):
    videos: Int[np.ndarray, "n"]
    positions: Float[np.ndarray, "n"]
    """From 0 for the first crop of a video to 1 for its last."""
    weights: Float[np.ndarray, "n"]
    """The chance of this place in an even draw, over its chance in this one."""


class CropSampler(NamedTuple):
    """A distribution over cells, which are short ranges of positions in the videos."""

    videos: Int[np.ndarray, "cells"]
    positions: Float[np.ndarray, "cells 2"]
    edges: Float[np.ndarray, "cells+1"]
    """The cumulative chances."""
    weights: Float[np.ndarray, "cells"]
    crops: int
    """How many crops it takes to cover the videos once."""

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        size: int,
        targets: Bool[np.ndarray, "videos slots"],
        videos: range,
        blanks: range = range(0),
    ) -> "CropSampler":
        """Draws from these `videos` and `blanks`. `targets` marks the instances to be scored."""
        chosen = np.array([*videos, *blanks])
        lengths = corpus.lengths[chosen]
        crops = -(-lengths // size)
        counts = np.where(lengths > size, _CELLS_PER_CROP * crops, 1)
        firsts, owners = np.cumsum(counts) - counts, np.repeat(np.arange(len(chosen)), counts)
        is_blank, total = owners >= len(videos), int(crops[: len(videos)].sum())
        even = np.where(is_blank, 0, (crops / counts)[owners] / total)

        rows, slots = np.nonzero(targets[chosen[: len(videos)]])
        truth = corpus.truth
        kinds = np.column_stack([truth.labels[chosen[rows], slots], truth.tiers[chosen[rows]]])
        _, kind, sizes = np.unique(kinds, axis=0, return_inverse=True, return_counts=True)
        # These are the cells with a crop that touches the instance.
        crop_starts = np.asarray(truth.instances)[chosen[rows], slots] - np.array([[size, 0]])
        spans = np.maximum(lengths[rows] - size, 0) + 2 * OVERSHOOT * size
        shares = (crop_starts + OVERSHOOT * size) / spans[:, None]
        low, high = (shares * counts[rows, None]).astype(int).clip(0, counts[rows, None] - 1).T
        chances, changes = (
            1 / (len(sizes) * sizes[kind] * (high + 1 - low)),
            np.zeros(len(even) + 1),
        )
        np.add.at(changes, firsts[rows] + low, chances)
        np.add.at(changes, firsts[rows] + high + 1, -chances)

        drawn = np.where(is_blank, 0, np.maximum(even, _EVENT_SHARE * changes.cumsum()[:-1]))
        drawn = np.where(is_blank, _BLANK_SHARE / max(is_blank.sum(), 1), drawn / drawn.sum())
        drawn /= drawn.sum()
        numbers = np.arange(len(owners)) - firsts[owners]
        positions = (numbers[:, None] + np.array([[0, 1]])) / counts[owners, None]
        weights = np.where(is_blank, _BLANK_WEIGHT, even / drawn)
        return cls(chosen[owners], positions, np.append(0, drawn.cumsum()), weights, total)

    def places(self, quantiles: Float[np.ndarray, "n"]) -> Places:
        """Finds the places at these quantiles. Even quantiles make a stratified sample."""
        cells = (self.edges.searchsorted(quantiles, "right") - 1).clip(0, len(self.videos) - 1)
        inside = (quantiles - self.edges[cells]) / (self.edges[cells + 1] - self.edges[cells])
        low, high = self.positions[cells].T
        return Places(self.videos[cells], low + inside * (high - low), self.weights[cells])
