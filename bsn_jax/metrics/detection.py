"""Mean average precision (mAP): from annotations and labelled results to named figures."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.results.reading import Result
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.precision import precision_curve
from bsn_jax.metrics.proposals import Protocol

THRESHOLDS = {"activitynet": np.linspace(0.5, 0.95, 10), "thumos14": np.linspace(0.3, 0.7, 5)}


@dataclasses.dataclass(frozen=True, eq=False)
class DetectionScores:
    classes: tuple[str, ...]
    thresholds: Float[np.ndarray, "thresholds"]
    precision: Float[np.ndarray, "classes thresholds"]
    unknown_labels: list[str]
    """Those of the results that are no class of the subset. Their rows are not scored."""

    def metrics(self) -> dict[str, float]:
        """In percent, at each threshold and over all."""
        means = 100 * self.precision.mean(axis=0)
        figures = {f"mAP@{t:g}": float(m) for t, m in zip(self.thresholds, means, strict=True)}
        return figures | {"mAP": float(means.mean())}

    def by_class(self) -> dict[str, float]:
        means = 100 * self.precision.mean(axis=1)
        return {f"AP/{name}": float(m) for name, m in zip(self.classes, means, strict=True)}


def evaluate_detections(
    videos: Sequence[Video], results: Mapping[str, Result], protocol: Protocol = "activitynet"
) -> DetectionScores:
    """Scores every class of the videos. A row for any other video is a false positive."""
    classes = classes_of(label for video in videos for label in video.labels)
    labels = [label for result in results.values() for label in _labels(result)]
    if not set(labels) & set(classes):
        raise InputError(
            f"The results' labels ({some_of(dict.fromkeys(labels), 3)}) are none of the annotated "
            f"classes ({some_of(classes, 3) or 'there are none'}). Use the same names in both."
        )
    number_of = {name: number for number, name in enumerate(results)}
    truths: dict[str, dict[int, np.ndarray]] = collections.defaultdict(dict)
    for video in videos:
        number = number_of.setdefault(video.id, len(number_of))
        for name in set(video.labels):
            truths[name][number] = video.segments[[label == name for label in video.labels]]
    rows_of = collections.defaultdict(list)
    for row, label in enumerate(labels):
        rows_of[label].append(row)
    columns = (
        np.repeat(np.arange(len(results)), [len(result.scores) for result in results.values()]),
        np.concatenate([result.segments for result in results.values()]),
        np.concatenate([result.scores for result in results.values()]),
    )
    thresholds = THRESHOLDS[protocol]
    precision = []
    for name in classes:
        numbers, segments, scores = (column[rows_of[name]] for column in columns)
        precision.append(
            precision_curve(truths[name], numbers, segments, scores, thresholds).area()
        )
    return DetectionScores(classes, thresholds, np.array(precision), sorted({*labels} - {*classes}))


def _labels(result: Result) -> tuple[str, ...]:
    return result.labels or ("",) * len(result.scores)
