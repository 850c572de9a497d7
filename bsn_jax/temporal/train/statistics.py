"""Measures the few figures of the training data that the settings are chosen from."""

import collections
import math

import numpy as np

from bsn_jax.data.annotations.overlaps import happen_at_once
from bsn_jax.data.annotations.points import short_gap, times_by_label
from bsn_jax.ops.interpolation import resample
from bsn_jax.ops.overlap import intersection
from bsn_jax.temporal.config import PointStatistics, Statistics, are_clips
from bsn_jax.temporal.train.examples import Example

_FEWEST_IN_A_CLASS = 3
"""A class with fewer instances may be a slip, and sets no step size."""
_NO_GAP = 0.25
"""Instances of one class look like one if their gap is under this share of the usual duration."""
_PROBED_CLIPS, _SHARES, _PROBE_FOLDS = 48, 32, 4
_RIDGES = 1.0, 10.0, 100.0


def statistics(examples: list[Example], by_class: bool = True) -> Statistics:
    """Measures them in snippets. Unless `by_class`, the model will not tell the labels apart."""
    points = _point_statistics([example.of_kind(points=True) for example in examples], by_class)
    examples = [example.of_kind(points=False) for example in examples]
    durations = np.concatenate([np.diff(example.instances).ravel() for example in examples])
    sizes = np.array([len(example.values) for example in examples], float)
    lengths = sizes.repeat([len(example.instances) for example in examples])
    least_gap = _NO_GAP * float(np.median(durations)) if len(durations) else 0.0
    stretches = [length for e in examples for length in _stretches(e, least_gap, by_class)]
    return Statistics(
        durations,
        lengths,
        briefest_class(examples),
        int(sizes.max()),
        examples[0].values.shape[1],
        happen_at_once((example.instances, example.labels) for example in examples),
        max(stretches) if len(stretches) > 0.9 * len(durations) else 0,
        linear_signal(examples) if are_clips(durations, lengths) else 1.0,
        points,
    )


def _point_statistics(examples: list[Example], by_class: bool) -> PointStatistics | None:
    if not (count := sum(len(example.labels) for example in examples)):
        return None
    of_one = short_gap(
        np.unique(t) for e in examples for t in times_by_label(e.instances, e.labels).values()
    )
    of_any = short_gap(example.instances[:, 0] for example in examples)
    rate = 1 / float(np.median([example.timeline.snippet_seconds for example in examples]))
    return PointStatistics(count, of_one if by_class else of_any, of_any, rate)


def briefest_class(examples: list[Example]) -> float:
    """Finds the shortest of the classes' median durations, in rows."""
    by_label = collections.defaultdict(list)
    for example in examples:
        for (start, end), label in zip(example.instances.tolist(), example.labels, strict=True):
            by_label[label].append(end - start)
    medians = (np.median(some) for some in by_label.values() if len(some) >= _FEWEST_IN_A_CLASS)
    return float(min(medians, default=math.inf))


def _stretches(example: Example, least_gap: float, by_class: bool) -> list[float]:
    """Measures how long each class lasts. Instances that follow without a gap count as one."""
    by_label: dict[str, list[list[float]]] = {}
    for (start, end), label in zip(example.instances.tolist(), example.labels, strict=True):
        stretches = by_label.setdefault(label if by_class else "", [])
        if stretches and start < stretches[-1][1] + least_gap:
            stretches[-1][1] = max(stretches[-1][1], end)
        else:
            stretches.append([start, end])
    return [end - start for stretches in by_label.values() for start, end in stretches]


def linear_signal(clips: list[Example]) -> float:
    """Finds the share of the labels' variance within clips that ridge regression explains.

    It reads the features and their speeds in equal shares of each clip, and is cross-validated.
    """
    clips = [clip for clip in clips if clip.labels]
    clips = clips[:: math.ceil(len(clips) / _PROBED_CLIPS)]
    if len(clips) < 2:
        return 1.0
    classes, inputs, targets = sorted({k for clip in clips for k in clip.labels}), [], []
    shares = np.arange(_SHARES)[:, None] + np.array([[0.0, 1.0]])
    for clip in clips:
        values = clip.values[:]
        rows = np.hstack([values, np.abs(np.diff(values, axis=0, prepend=values[:1]))])
        inputs.append(resample(rows, len(rows), _SHARES))
        inside = intersection(shares, clip.instances * _SHARES / len(rows))
        targets.append((inside @ np.equal.outer(clip.labels, classes)).clip(max=1))
    x, y = (np.concatenate([part - part.mean(axis=0) for part in a]) for a in (inputs, targets))
    x = x / np.maximum(x.std(axis=0), 1e-30)
    kernel, errors = x @ x.T / x.shape[1], np.zeros(len(_RIDGES))
    folds = np.arange(len(x)) // _SHARES % _PROBE_FOLDS
    for known in (folds != fold for fold in np.unique(folds)):
        for index, ridge in enumerate(_RIDGES):
            weights = np.linalg.solve(
                kernel[known][:, known] + ridge * np.eye(known.sum()), y[known]
            )
            errors[index] += np.square(kernel[~known][:, known] @ weights - y[~known]).sum()
    return float(1 - errors.min() / max(np.square(y).sum(), 1e-9))
