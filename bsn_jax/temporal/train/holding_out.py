"""Chooses the part of the training videos that the validation run leaves out."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bsn_jax.temporal.train.examples import Example, any_events, by_recording, cut_by_time

_FEWEST_TO_HOLD_OUT = 2
_INSTANCES_PER_PIECE, _MAX_PIECES = 4, 10


class Split(NamedTuple):
    training: list[Example]
    held_out: list[Example]
    is_unseen: bool = True
    """Whether the weights that training starts from have learned from no held-out video."""


def hold_out(examples: list[Example], share: float, seed: int, seen: Collection[str] = ()) -> Split:
    """Holds out a random share of the recordings with events, and the same share of the others.

    Args:
        examples: The pieces of one recording stay together, unless it alone has events.
        share: The share to hold out.
        seed: It decides which.
        seen: The recordings that the first weights have learned from, and so cannot judge.
    """
    groups = by_recording(examples)
    if share and sum(map(any_events, groups)) < _FEWEST_TO_HOLD_OUT:
        groups = [[piece] for example in examples for piece in _pieces(example)]
    numbers, has_events = np.arange(len(groups)), np.array([*map(any_events, groups)])
    if not share or has_events.sum() < _FEWEST_TO_HOLD_OUT:
        return Split(examples, [])
    count, rng = max(round(share * has_events.sum()), 1), np.random.default_rng(seed)
    is_new = np.array([group[0].recording not in seen for group in groups])
    is_unseen = bool((is_new & has_events).sum() >= max(count, _FEWEST_TO_HOLD_OUT))
    is_held = np.zeros(len(groups), bool)
    for is_of_kind in (has_events, ~has_events):
        free = rng.permutation(numbers[is_of_kind & (is_new | (not is_unseen))])
        is_held[free[: round(count * is_of_kind.sum() / has_events.sum())]] = True
    training, held_out = (
        [e for n in numbers[mask] for e in groups[n]] for mask in (~is_held, is_held)
    )
    return Split(training, held_out, is_unseen)


def _pieces(example: Example) -> list[Example]:
    """Cuts up a lone recording, if it has enough instances to hold some out."""
    count = min(len(example.instances) // _INSTANCES_PER_PIECE, _MAX_PIECES)
    return cut_by_time(example, count) if count > 1 else [example]
