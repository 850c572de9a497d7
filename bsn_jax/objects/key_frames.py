"""Chooses the frames that stand for a shot, by dynamic programming."""

import itertools
import math

import numpy as np
from jaxtyping import Float, Num

_MAX_FRAMES, _MAX_KEYS = 2500, 50
"""The exact choice takes keys × frames² steps, so longer shots go in blocks of this size."""


def key_frames(descriptors: Num[np.ndarray, "frames features"], count: int) -> list[int]:
    """Chooses `count` key frames, of which the first is frame 0.

    They minimise the sum of the distances from each frame to the key frame before it.
    """
    frames = len(descriptors)
    blocks = min(max(math.ceil(frames / _MAX_FRAMES), math.ceil(count / _MAX_KEYS)), count)
    keys = []
    for done, due in itertools.pairwise(count * block // blocks for block in range(blocks + 1)):
        first, end = frames * done // count, frames * due // count
        # With very few key frames, a block is too long to compare all of its frames.
        step = math.ceil((end - first) / _MAX_FRAMES)
        chosen = _cheapest_keys(_span_costs(descriptors[first:end:step]), due - done)
        keys += [first + step * key for key in chosen]
    return keys


def _span_costs(descriptors: Num[np.ndarray, "n features"]) -> Float[np.ndarray, "n n"]:
    """Returns, at [last, key], the cost of that key frame standing for all frames up to `last`."""
    points = descriptors.astype(np.float64)
    norms = (points**2).sum(axis=1)
    distances = np.sqrt(np.maximum(norms[:, None] + norms[None] - 2 * points @ points.T, 0))
    return np.where(np.tri(len(points), dtype=bool), np.tril(distances, -1).cumsum(axis=0), np.inf)


def _cheapest_keys(costs: Float[np.ndarray, "n n"], count: int) -> list[int]:
    """Finds the `count` key frames whose spans cost the least together."""
    best, choices = costs[:, 0], []
    for _ in range(count - 1):
        totals = costs + np.append(np.inf, best[:-1])[None]
        choices.append(totals.argmin(axis=1))
        best = totals[np.arange(len(costs)), choices[-1]]
    keys = [len(costs)]
    for choice in reversed(choices):
        keys.append(int(choice[keys[-1] - 1]))
    return [0, *reversed(keys[1:])]
