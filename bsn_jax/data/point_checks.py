"""What a check says about points: how far apart they lie, and where they mix with segments."""

import collections
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from bsn_jax.data.annotations.points import are_points, point_classes, times_by_label
from bsn_jax.data.annotations.videos import NO_LABEL, Video
from bsn_jax.errors import some_of


def describe_points(videos: list[Video]) -> list[str]:
    """Names the point classes, with the seconds between two points of each."""
    gaps, lines = _gaps(videos, point_classes(videos), {}), []
    for label, seconds in sorted(gaps.items()):
        apart = "no two in a video"
        if seconds:
            apart = f"usually {np.median(seconds):.4g} s apart, and at least {min(seconds):.4g}"
        lines.append(f"{label or NO_LABEL}: {apart}")
    return ["These classes are points:\n  " + some_of(lines, 24, "\n  ")] if lines else []


def on_mixed_kinds(videos: list[Video], points: Collection[str]) -> list[str]:
    """Says what training does with the instances that are not of their class's kind."""
    totals = collections.Counter(label for video in videos for label in video.labels)
    odd = collections.defaultdict(list)
    for video in videos:
        for row, is_point in enumerate(are_points(video.segments).tolist()):
            if is_point != (video.labels[row] in points):
                odd[video.labels[row]].append(f"{video.id} at {video.segments[row, 0]:g} s")
    notes = []
    for are_of_points, text in (
        (True, "In classes of points, {} instances have a length, and are taken at their middle"),
        (False, "In classes of segments, {} instances have no length, and are left out"),
    ):
        places = {k: found for k, found in sorted(odd.items()) if (k in points) == are_of_points}
        named = (
            f"{label or NO_LABEL} ({len(found)} of {totals[label]}, as in {found[0]})"
            for label, found in places.items()
        )
        if count := sum(map(len, places.values())):
            notes.append(f"{text.format(count)} in training: {some_of(named)}.")
    return notes


def usual_gap(
    videos: list[Video], points: Collection[str], snippet_seconds: Mapping[str, float]
) -> float:
    """Returns the median snippets between two points of a class, or infinity for want of any."""
    gaps = _gaps((v for v in videos if v.id in snippet_seconds), points, snippet_seconds)
    return float(np.median([gap for of_class in gaps.values() for gap in of_class] or [np.inf]))


def _gaps(
    videos: Iterable[Video], points: Collection[str], units: Mapping[str, float]
) -> dict[str, list[float]]:
    """Lists each class's gaps between successive points, in seconds or in their video's unit."""
    gaps: dict[str, list[float]] = {label: [] for label in points}
    for video in videos:
        for label, times in times_by_label(video.segments, video.labels).items():
            if label in points:
                gaps[label] += (np.diff(np.unique(times)) / units.get(video.id, 1)).tolist()
    return gaps
