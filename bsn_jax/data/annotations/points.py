"""Point events, which are instants: which classes have them, and how far apart they lie."""

import collections
import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.videos import Video

USUAL_TOLERANCE = 0.25
"""A point is right within this many seconds of a true one, unless the user says otherwise."""
_SHORT_GAPS = 0.05
"""A few gaps may be shorter than any real one, as where a key was pressed twice."""


def are_points(segments: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, "n"]:
    return np.asarray(segments[:, 0] == segments[:, 1])


def point_classes(videos: Iterable[Video]) -> frozenset[str]:
    """Finds the labels, the blank one too, of which over half the instances have no length."""
    votes = collections.Counter[str]()
    for video in videos:
        for label, is_point in zip(video.labels, are_points(video.segments).tolist(), strict=True):
            votes[label] += 1 if is_point else -1
    return frozenset(label for label, vote in votes.items() if vote > 0)


def times_by_label(
    segments: Float[np.ndarray, "n 2"], labels: Sequence[str]
) -> dict[str, Float[np.ndarray, "_"]]:
    """Sorts the middles of one video's rows by their labels."""
    middles, names = segments.mean(axis=1), np.array(labels, object)
    return {label: middles[names == label] for label in dict.fromkeys(labels)}


def short_gap(series: Iterable[Float[np.ndarray, "_"]]) -> float:
    """Finds a short gap between the times in one series. It is infinite if nearly all are alone."""
    gaps = np.concatenate([[], *(np.diff(np.sort(times), append=np.inf) for times in series)])
    return float(np.quantile(gaps, _SHORT_GAPS, method="lower")) if len(gaps) else math.inf


def at_middles(
    segments: Float[np.ndarray, "n 2"], labels: Sequence[str], points: Collection[str]
) -> Float[np.ndarray, "n 2"]:
    """Turns each row of these point classes into the point at its middle."""
    if not points:
        return segments
    is_point = np.array([label in points for label in labels], bool)
    return np.where(is_point[:, None], segments.mean(axis=1, keepdims=True), segments)


def with_points(video: Video, points: Collection[str]) -> Video:
    """Returns the video with all instances of these point classes as points."""
    return dataclasses.replace(video, segments=at_middles(video.segments, video.labels, points))


def segments_alone(video: Video, points: Collection[str]) -> Video:
    """Returns the video without the instances of these point classes."""
    if not points:
        return video
    return video.at([row for row, label in enumerate(video.labels) if label not in points])
