"""Average precision (AP) of one class of segments or boxes, and its mean (mAP) for segments."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.data.annotations.points import point_classes
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.matching import Pairs, overlapping, partners
from bsn_jax.metrics.recall import Protocol
from bsn_jax.metrics.unlabelled import Unjudged, unjudged_by_video
from bsn_jax.ops.overlap import iou

THRESHOLDS = {"activitynet": np.linspace(0.5, 0.95, 10), "thumos14": np.linspace(0.3, 0.7, 5)}


class PrecisionCurve(NamedTuple):
    """Has a row for each prediction, best first."""

    hits: Bool[np.ndarray, "n thresholds"]
    envelope: Float[np.ndarray, "n thresholds"]
    """This is the highest precision from this row on."""
    instances: int
    ignored: Bool[np.ndarray, "n thresholds"]
    """An ignored prediction, such as one on a difficult instance, is neither right nor wrong."""

    def area(self) -> Float[np.ndarray, "thresholds"]:
        return (self.envelope * self.hits).sum(axis=0) / self.instances

    def sampled(self, points: int) -> Float[np.ndarray, "thresholds"]:
        """Returns the mean precision at evenly spaced recalls: VOC2007 takes 11, and COCO 101."""
        # Recalls are compared in whole numbers, since 3 / 10 falls short of 3 × 0.1.
        reached = self.hits.cumsum(axis=0) * (points - 1)
        wanted = np.arange(points) * self.instances
        columns = zip(reached.T, self.envelope.T, strict=True)
        return np.array([np.append(p, 0)[r.searchsorted(wanted)].mean() for r, p in columns])


def precision_curve(
    truths: Mapping[int, Float[np.ndarray, "_ corners"]],
    videos: Int[np.ndarray, "n"],
    predictions: Float[np.ndarray, "n corners"],
    scores: Float[np.ndarray, "n"],
    thresholds: Float[np.ndarray, "thresholds"],
    difficult: Mapping[int, Bool[np.ndarray, "_"]] | None = None,
    excused: Bool[np.ndarray, "n"] | None = None,
    match: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> PrecisionCurve:
    """Computes one class's curve. `truths` holds the instances by number of video or image.

    The rule is ActivityNet's; or with `difficult`, VOC's; or `match`, which takes a video's
    predictions and instances, and marks the hits. Equal scores keep their order. An `excused`
    prediction is ignored unless it is right.
    """
    order = np.argsort(-scores, kind="stable")
    rows_of = collections.defaultdict(list)
    for row, video in enumerate(videos[order].tolist()):
        rows_of[video].append(row)
    hits, ignored = np.zeros((2, len(order), len(thresholds)), bool)
    for video in truths.keys() & rows_of.keys():
        rows = rows_of[video]
        if match:
            hits[rows] = match(predictions[order[rows]], truths[video])
            continue
        if difficult is None:
            pairs = overlapping(predictions[order[rows]], truths[video], thresholds.min())
        else:
            overlap = iou(predictions[order[rows]], truths[video])
            # A prediction may claim only its nearest instance, and a difficult one excuses it.
            nearest = np.arange(overlap.shape[1]) == overlap.argmax(axis=1)[:, None]
            ignored[rows] = (overlap * nearest * difficult[video]).max(axis=1)[
                :, None
            ] >= thresholds
            pairs = Pairs.of(overlap * nearest * ~difficult[video], thresholds.min())
        hits[rows] = partners(pairs, len(rows), thresholds) >= 0
    if excused is not None:
        ignored |= excused[order, None] & ~hits
    precision = hits.cumsum(axis=0) / np.maximum((~ignored).cumsum(axis=0), 1)
    envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    optional = sum(int(flags.sum()) for flags in (difficult or {}).values())
    return PrecisionCurve(hits, envelope, sum(map(len, truths.values())) - optional, ignored)


@dataclasses.dataclass(frozen=True, eq=False)
class DetectionScores:
    classes: tuple[str, ...]
    thresholds: Float[np.ndarray, "thresholds"]
    precision: Float[np.ndarray, "classes thresholds"]
    unit: str = ""
    """Tolerances are in seconds, "s", or in frames, "f". A threshold of tIoU has no unit."""
    weights: Float[np.ndarray, "thresholds"] | None = None
    """The thresholds' weights in a class's mean, if they differ."""

    def metrics(self) -> dict[str, float]:
        """Returns the mAP in percent, at each threshold and over all."""
        means = 100 * self.precision.mean(axis=0)
        names = (f"mAP@{threshold:g}{self.unit}" for threshold in self.thresholds)
        figures = dict(zip(names, means.tolist(), strict=True))
        return figures | {"mAP": float(np.average(means, weights=self.weights))}

    def by_class(self) -> dict[str, float]:
        means = 100 * np.average(self.precision, axis=1, weights=self.weights)
        return {f"AP/{name}": float(m) for name, m in zip(self.classes, means, strict=True)}


class ClassRows(NamedTuple):
    """Holds one class's instances and predictions, as `precision_curve` takes them."""

    truths: dict[int, Float[np.ndarray, "_ 2"]]
    videos: Int[np.ndarray, "n"]
    segments: Float[np.ndarray, "n 2"]
    scores: Float[np.ndarray, "n"]
    excused: Bool[np.ndarray, "n"]


def evaluate_detections(
    videos: Sequence[Video],
    results: Mapping[str, Result],
    protocol: Protocol = "activitynet",
    ious: Sequence[float] = (),
) -> DetectionScores:
    """Scores every class of segments. A row for any other video is a false positive."""
    thresholds = np.array(sorted(set(ious))) if ious else THRESHOLDS[protocol]
    points = point_classes(videos)
    classes = {k: rows for k, rows in rows_by_class(videos, results).items() if k not in points}
    curves = (
        precision_curve(*rows[:4], thresholds, None, rows.excused) for rows in classes.values()
    )
    return DetectionScores(tuple(classes), thresholds, np.array([c.area() for c in curves]))


def rows_by_class(videos: Sequence[Video], results: Mapping[str, Result]) -> dict[str, ClassRows]:
    """Sorts the instances and the results by the annotated classes."""
    classes = classes_of(label for video in videos for label in video.labels)
    labels = [label for result in results.values() for label in _labels(result)]
    if labels and not set(labels) & set(classes):
        raise InputError(
            f"The results' labels ({some_of(dict.fromkeys(labels), 3)}) are none of the annotated "
            f"classes ({some_of(classes, 3) or 'there are none'}). Use the same names in both."
        )
    number_of = {name: number for number, name in enumerate(results)}
    truths: dict[str, dict[int, np.ndarray]] = collections.defaultdict(dict)
    for video in videos:
        number = number_of.setdefault(video.id, len(number_of))
        for name, rows in _rows_by_label(video.labels).items():
            truths[name][number] = video.segments[rows]
    rows_of, unjudged = _rows_by_label(labels), unjudged_by_video(videos, results, labelled=True)
    columns = (
        np.repeat(np.arange(len(results)), [len(result.scores) for result in results.values()]),
        np.concatenate([result.segments for result in results.values()]),
        np.concatenate([result.scores for result in results.values()]),
        np.concatenate([unjudged.get(k, Unjudged()).rows(result) for k, result in results.items()]),
    )
    return {k: ClassRows(truths[k], *(column[rows_of[k]] for column in columns)) for k in classes}


def _rows_by_label(labels: Sequence[str]) -> dict[str, list[int]]:
    rows = collections.defaultdict(list)
    for row, label in enumerate(labels):
        rows[label].append(row)
    return rows


def _labels(result: Result) -> tuple[str, ...]:
    return result.labels or ("",) * len(result.scores)
