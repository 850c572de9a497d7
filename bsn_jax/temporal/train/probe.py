"""A quick linear model of the classes, which shows whether a change to the features merges any."""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bsn_jax.ops.overlap import intersection
from bsn_jax.temporal.train.examples import Example

_MAX_INSTANCES, _PARTS, _FOLDS = 160, 2, 4
_RIDGE = 1.0
_POINT_REACH = 2
"""A point stands for this many rows on either side."""
_LEARNED, _KEPT = 0.2, 0.6
"""A class is confused if `_LEARNED` of its variance was explained, and under `_KEPT` of that is."""


class Probe(NamedTuple):
    """Stretches of the videos, in folds that share no video, or no part of a lone one."""

    rows: Float[np.ndarray, "n channels"]
    """Each stretch's mean."""
    targets: Float[np.ndarray, "n classes"]
    """The share of it that each class covers."""
    folds: Int[np.ndarray, "n"]
    classes: list[str]

    @classmethod
    def of(cls, examples: list[Example], seed: int) -> "Probe":
        """Takes the parts of some instances of each class, and as long a stretch near each."""
        rng, by_class = np.random.default_rng(seed), collections.defaultdict(list)
        examples = [example.widened(_POINT_REACH, _POINT_REACH) for example in examples]
        for example in examples:
            for segment, label in zip(example.instances, example.labels, strict=True):
                by_class[label].append((example, segment))
        classes, rows, targets, folds = sorted(by_class), [], [], []
        recordings = {name: n for n, name in enumerate({e.recording: 0 for e in examples})}
        for instances in by_class.values():
            for index in rng.permutation(len(instances))[: -(-_MAX_INSTANCES // len(classes))]:
                example, (start, end) = instances[index]
                length, total = max(round((end - start) / _PARTS), 1), len(example.values)
                in_time = int(3 * _FOLDS * start / total) * (len(recordings) < _FOLDS)
                for first in [*(start + length * np.arange(_PARTS)), rng.uniform(0, total)]:
                    first = max(min(round(first), total - length), 0)
                    inside = intersection(
                        np.array([[first, first + length]], float), example.instances
                    )
                    targets.append(inside[0] @ np.equal.outer(example.labels, classes) / length)
                    rows.append(example.values[first : first + length].mean(axis=0))
                    folds.append((recordings[example.recording] + in_time) % _FOLDS)
        return cls(np.array(rows), np.minimum(targets, 1), np.array(folds), classes)

    def classes_confused_by(self, changed: Float[np.ndarray, "n channels"]) -> list[str]:
        """Names the classes that are told far worse once the changed rows are learned too."""
        return self._lost(self._explained([self.rows]), self._explained([self.rows, changed]))

    def classes_helped_by(self, extra: Float[np.ndarray, "n more"]) -> list[str]:
        """Names the classes that are told far worse without these further channels."""
        if not extra.size:
            return []
        return self._lost(
            *(self._explained([x]) for x in (np.hstack([self.rows, extra]), self.rows))
        )

    def _lost(self, before: np.ndarray, after: np.ndarray) -> list[str]:
        is_lost = (before > _LEARNED) & (after < _KEPT * before)
        return [self.classes[index] for index in np.flatnonzero(is_lost)]

    def _explained(self, copies: list[np.ndarray]) -> Float[np.ndarray, "classes"]:
        """Cross-validates ridge regression that learns all copies, and is scored on the first."""
        x, y = np.concatenate(copies), np.tile(self.targets, (len(copies), 1))
        x, y = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-6), y - y.mean(axis=0)
        # As in training, channels count by how much they say about the classes.
        relevance = np.square(x.T @ (y / (y.std(axis=0) + 1e-6))).sum(axis=1)
        kernel = (x * (relevance / (relevance.sum() + 1e-6))) @ x.T
        folds, errors = np.tile(self.folds, len(copies)), np.zeros(y.shape[1])
        for fold in np.unique(folds):
            known, held_out = folds != fold, np.flatnonzero(self.folds == fold)
            ridge = _RIDGE * len(copies) * np.eye(known.sum())
            weights = np.linalg.solve(kernel[known][:, known] + ridge, y[known])
            errors += np.square(kernel[held_out][:, known] @ weights - y[held_out]).sum(axis=0)
        return 1 - errors / (np.square(y).sum(axis=0) / len(copies) + 1e-9)
