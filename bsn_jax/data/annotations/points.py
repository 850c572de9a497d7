"""Point events, which are instants: which classes have them, and how far apart they lie."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.videos import Video

USUAL_TOLERANCE = 0.25
"""A point is right within this many seconds of a true one, unless the user says otherwise."""


def are_points(segments: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, "n"]:
    return np.asarray(segments[:, 0] == segments[:, 1])


def point_classes(videos: Iterable[Video]) -> frozenset[str]:
    """Finds the labels, the blank one too, of which over half the instances have no length."""
    votes = collections.Counter[str]()
    for video in videos:
        for label, is_point in zip(video.labels, are_points(video.segments).tolist(), strict=True):
            votes[label] += 1 if is_point else -1
    return frozenset(label for label, vote in votes.items() if vote > 0)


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
