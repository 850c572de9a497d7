"""Finds mistakes of units and timing, which would otherwise end in a model that learns nothing."""

import collections
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.points import are_points, point_classes, segments_alone, with_points
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.features.pose_description import is_described
from bsn_jax.data.features.reading import InputSummary
from bsn_jax.data.point_checks import describe_points, on_mixed_kinds, usual_gap
from bsn_jax.data.timing import Timeline
from bsn_jax.errors import some_of

_FAR_BEYOND = 4
"""Even an unclipped window does not usually end at this many times its video's duration."""
_FLAWS = {
    "outside": "lie outside their video, and are left out",
    "repeated": "repeat another, and are left out",
    "clipped": "reach beyond their video, and are clipped",
}


class Findings(NamedTuple):
    """Holds what a check of the data found, as sentences.

    Attributes:
        errors: Problems that stop a training.
        notes: What was understood, and the flaws that training works around.
    """

    errors: list[str]
    notes: list[str]


class Cleaned(NamedTuple):
    """Holds a video's segments as training takes them."""

    segments: Float[np.ndarray, "n 2"]
    keep: Bool[np.ndarray, "n"]
    flaws: dict[str, int]


def clean(
    video: Video, points: Collection[str], timeline: Timeline | None = None, snippets: int = 0
) -> Cleaned:
    """Clips the segments to the input, or to the duration, and marks the ones to learn from.

    The instances of the classes in `points` become points.
    """
    video = with_points(video, points)
    span = timeline.span(snippets) if timeline else (0.0, video.timing.duration or np.inf)
    segments = video.segments.clip(*span)
    is_point = np.array([label in points for label in video.labels], bool)
    has_length = is_point | ~are_points(video.segments)
    # A segment in a gap of the recording has seconds, but no snippets.
    inside = np.diff(timeline.to_snippets(segments) if timeline else segments)[:, 0] > 1e-9
    # The last snippet may end just before the last frame does.
    slack = timeline.snippet_seconds if timeline else 1e-6
    inside |= is_point & (np.abs(segments - video.segments)[:, 0] <= slack)
    rows = list(zip(video.rows(), video.details or video.labels, strict=True))
    first_of = {row: index for index, row in reversed(list(enumerate(rows)))}
    keep = inside & np.isin(np.arange(len(rows)), list(first_of.values()))
    clipped = keep & ~is_point & (np.abs(segments - video.segments) > 1e-6).any(axis=1)
    flags = has_length & ~inside, inside & ~keep, clipped
    return Cleaned(segments, keep, {n: int(f.sum()) for n, f in zip(_FLAWS, flags, strict=True)})


def examine(
    videos: list[Video], summaries: Mapping[str, InputSummary], for_training: bool = True
) -> Findings:
    """Checks the annotations against each video's duration, and against its input if known."""
    flaws: collections.Counter[str] = collections.Counter()
    usable, in_snippets, points = 0, [], point_classes(videos)
    for video in videos:
        summary = summaries.get(video.id)
        cleaned = clean(video, points, *((summary.timeline, summary.snippets) if summary else ()))
        flaws.update(cleaned.flaws)
        usable += int(cleaned.keep.sum())
        if summary:
            lengths = np.diff(segments_alone(video, points).segments)[:, 0]
            in_snippets.append(lengths / summary.timeline.snippet_seconds)
    notes = on_mixed_kinds(videos, points) + [
        f"{flaws[name]} instances {text} in training."
        for name, text in _FLAWS.items()
        if flaws[name]
    ]
    if padded := [v.id for v in videos if v.id in summaries and summaries[v.id].past_the_end > 1]:
        notes.append(
            f"Snippets past the end are left out of {len(padded)} videos: {some_of(padded, 4)}."
        )
    spans = [summaries[video.id].span for video in videos if video.id in summaries]
    if any(timeline.is_spread for _, timeline in spans):
        notes.append(
            "No stride is given, so a video's snippets are spread over its duration. If that is "
            "only the labelled part, give `snippet_seconds=`."
        )
    ends = {video.id: _duration(video, summaries.get(video.id)) for video in videos}
    errors = wrong_stride(spans) or wrong_unit({v.id: v.segments for v in videos}, ends)
    if for_training and videos and not (errors or usable):
        errors.append(
            f"All {count} instances of the training subset lie outside their videos. "
            "Check the subset, and that times are in seconds."
            if (count := sum(len(video.labels) for video in videos))
            else "The training subset has no annotated segments. Choose another subset."
        )
    durations = np.concatenate([[], *in_snippets])
    usual_length = np.median(durations[durations > 0]) if (durations > 0).any() else np.inf
    strides = {name: summary.timeline.snippet_seconds for name, summary in summaries.items()}
    for usual, problem in (
        (usual_length, "actions are shorter"),
        (usual_gap(videos, points, strides), "points of a class are closer together"),
    ):
        if not errors and usual < 1:
            (errors if usual < 0.5 else notes).append(
                f"Most {problem} than a snippet ({usual:.2g} of one), so they can hardly be "
                "found. Check that times are seconds, not minutes or fractions of the video; or "
                "extract features more densely."
            )
    return Findings(errors, notes)


def _duration(video: Video, summary: InputSummary | None) -> float | None:
    return video.timing.duration or (summary and summary.timeline.span(summary.snippets)[1])


def describe(videos: list[Video], summaries: Mapping[str, InputSummary]) -> list[str]:
    """Describes the subsets, classes and lengths, for users to compare with what they expect."""
    subsets = collections.defaultdict(list)
    for video in videos:
        subsets[video.subset].append(len(video.segments))
    lines = [f"{len(videos):,} videos"] + [
        f"  {name or 'no subset'}: {len(counts):,} videos, {sum(counts):,} instances"
        + (f", {counts.count(0):,} videos without any" if 0 in counts else "")
        for name, counts in subsets.items()
    ]
    labels = collections.Counter(label for video in videos for label in video.labels)
    classes = [f"{name} ({labels[name]:,})" for name in classes_of(labels)]
    lines.append(f"{len(classes)} classes" + (f": {some_of(classes, 24)}" if classes else ""))
    lines += describe_points(videos)
    points = point_classes(videos)
    spreads = {
        "Seconds in a video": [o.timeline.duration for o in summaries.values()]
        or [video.timing.duration for video in videos if video.timing.duration],
        "Seconds in an instance": np.diff(
            np.concatenate(
                [np.empty((0, 2)), *(segments_alone(v, points).segments for v in videos)]
            )
        )[:, 0].tolist(),
        "Snippets in a video": [summary.snippets for summary in summaries.values()],
        "Snippets a second": [
            1 / summary.timeline.snippet_seconds for summary in summaries.values()
        ],
    }
    for name, numbers in spreads.items():
        if numbers:
            low, middle, high = (f"{round(n, 3):,.7g}" for n in np.quantile(numbers, [0, 0.5, 1]))
            lines.append(f"{name}: {low} to {high}, median {middle}")
    first = next(iter(summaries.values()), None)
    if first and is_described(first.names):
        lines.append("Tracked points are described by distances, speeds and angles (`poses=`).")
    elif first and first.channels:
        lines.append(
            f"{first.channels} channels{': ' * bool(first.names)}{some_of(first.names, 12)}"
        )
    return lines


def wrong_unit(
    segments: Mapping[str, Float[np.ndarray, "_ 2"]], durations: Mapping[str, float | None]
) -> list[str]:
    """Compares each video's usual segment with its duration.

    A few segments may reach far beyond it, as a ranked list's unclipped windows do.
    """
    shares = [
        times / duration
        for name, times in segments.items()
        if len(times) and (duration := durations.get(name))
    ]
    if not shares:
        return []
    start, end = np.median([np.median(times, axis=0) for times in shares], axis=0)
    if start <= 1 and end < _FAR_BEYOND:
        return []
    # The last segments come nearest to the factor between the units.
    factor = float(np.median([times.max() for times in shares]))
    return [
        f"The usual segment ends at {end:.3g} times its video's duration. The times look "
        f"like {likely_unit(factor)}. If they are seconds, check the durations and any stride."
    ]


def likely_unit(factor: float) -> str:
    """Names the likely unit of times that are `factor` times too large, and how to convert it."""
    if factor > 100:
        return (
            "milliseconds: in a table, name the columns `start (ms)` and `end (ms)`, or `time (ms)`"
        )
    return (
        "frames: in a table, name the columns start_frame and end_frame, or frame, and give the fps"
    )


def wrong_stride(spans: list[tuple[int, Timeline]]) -> list[str]:
    """Compares the snippets in each file, at their stride, with their video's duration."""
    if not spans:
        return []
    counts, timelines = zip(*spans, strict=True)
    shares = [t.end(n) / t.duration for n, t in zip(counts, timelines, strict=True)]
    # Too many snippets may be padding, which makes all files equally long.
    padded = len(set(counts)) == 1 and len({timeline.duration for timeline in timelines}) > 1
    # A few snippets more or less are usual at the ends.
    slack = 0.3 + 3 / np.median(counts)
    if 1 - slack < (usual := np.median(shares)) < (np.inf if padded else 1 + slack):
        return []
    return [
        f"At this stride, the snippets span {usual:.3g} times their video's duration. "
        "Check the stride and the fps, and that durations are seconds."
    ]
