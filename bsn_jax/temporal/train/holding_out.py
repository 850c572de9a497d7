"""Chooses the part of the training videos that the validation run leaves out."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bsn_jax.temporal.train.examples import Example, cut_by_time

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
    is_lone = len({e.recording for e in examples if e.labels}) < _FEWEST_TO_HOLD_OUT
    if share and is_lone:
        examples = [piece for example in examples for piece in _pieces(example)]
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.id if is_lone else example.recording, []).append(example)
    eventful = [name for name, group in groups.items() if any(e.labels for e in group)]
    if not share or len(eventful) < _FEWEST_TO_HOLD_OUT:
        return Split(examples, [])
    count, rng = max(round(share * len(eventful)), 1), np.random.default_rng(seed)
    unseen = {name for name, group in groups.items() if group[0].recording not in seen}
    is_unseen = len(unseen.intersection(eventful)) >= max(count, _FEWEST_TO_HOLD_OUT)
    empty, chosen = sorted(groups.keys() - eventful), set[str]()
    for names in (eventful, empty):
        free = [name for name in names if name in unseen or not is_unseen]
        wanted = round(count * len(names) / len(eventful))
        chosen.update(free[index] for index in rng.permutation(len(free))[:wanted])
    training, held_out = (
        [e for name, group in groups.items() if (name in chosen) == is_held for e in group]
        for is_held in (False, True)
    )
    return Split(training, held_out, is_unseen)


def _pieces(example: Example) -> list[Example]:
    """Cuts up a lone recording, if it has enough instances to hold some out."""
    count = min(len(example.instances) // _INSTANCES_PER_PIECE, _MAX_PIECES)
    return cut_by_time(example, count) if count > 1 else [example]
