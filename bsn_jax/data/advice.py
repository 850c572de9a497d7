"""Finds flaws that don't stop a training, but make its model worse."""

import collections
import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.early_ends import with_early_ends
from bsn_jax.data.annotations.overlaps import happen_at_once, overlapping_rows
from bsn_jax.data.annotations.partial import is_partly_labelled, stretches_within
from bsn_jax.data.annotations.points import are_points, point_classes, segments_alone
from bsn_jax.data.annotations.videos import Video, classes_of, respelled
from bsn_jax.data.checks import clean
from bsn_jax.data.features.reading import InputSummary
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.timing import Timeline
from bsn_jax.errors import some_of

_FEWEST_INSTANCES, _FEWEST_SNIPPETS = 5, 1.5
OTHER_RATE = 3
"""Strides that differ by more than this factor usually come from a duration in the wrong unit."""
_SAME_SNIPPETS = 0.9
"""A channel of zeros and ones is a class's if the two share this part of their snippets."""
_OUTLYING = 100
"""A value is an outlier beyond this multiple of its channel's 10th to 90th percentile range."""


def on_labels(
    training: list[Video], others: list[Video], summaries: Mapping[str, InputSummary]
) -> list[str]:
    counts = collections.Counter(label for video in training for label in video.labels)
    notes, classes = [], classes_of(label for v in training + others for label in v.labels)
    if blank := [video.id for video in training + others if classes and "" in video.labels]:
        notes.append(
            f"Some instances have a blank label, so they belong to no class. They are in "
            f"{len(blank)} videos: {some_of(blank, 4)}."
        )
    if rare := [f"{name} ({counts[name]})" for name in classes if counts[name] < _FEWEST_INSTANCES]:
        notes.append(
            f"These classes are too rare to learn well, with under {_FEWEST_INSTANCES} instances "
            f"for training: {some_of(rare)}."
        )
    lengths, points = collections.defaultdict(list), point_classes(training + others)
    of_segments = [segments_alone(video, points) for video in training]
    for video in of_segments:
        if summary := summaries.get(video.id):
            for start, end, label in video.rows():
                lengths[label].append((end - start) / summary.timeline.snippet_seconds)
    medians = {name: np.median(lengths[name]) for name in classes if lengths[name]}
    if short := [f"{name} ({n:.2g})" for name, n in medians.items() if n < _FEWEST_SNIPPETS]:
        notes.append(
            f"These classes are too short to learn well, with a median of under {_FEWEST_SNIPPETS} "
            f"snippets: {some_of(short)}."
        )
    names = {
        name for video in training if video.id in summaries for name in summaries[video.id].names
    }
    notes += _on_given_away(
        {label.casefold() for label in classes} & names, "have the name of a class"
    )
    notes += _on_unlabelled(training + others, summaries)
    return notes + _on_slips(of_segments) + _on_rates(summaries) + _on_tracks(summaries)


def _on_given_away(channels: Iterable[str], evidence: str) -> list[str]:
    if not (named := some_of(sorted(channels))):
        return []
    return [
        f"These channels {evidence}: {named}. If they hold the labels, a model only copies them, "
        "and fails on recordings that have none. Remove them from the features."
    ]


def _on_tracks(summaries: Mapping[str, InputSummary]) -> list[str]:
    """Says how much of each animal's track is missing, and where an animal is never found."""
    shares: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for name, summary in summaries.items():
        for animal, share in summary.missing:
            shares[animal or "the animal"][name] = share
    lines, notes = [], []
    for animal, by_video in shares.items():
        worst = max(by_video, key=by_video.__getitem__)
        mean = statistics.mean(by_video.values())
        lines.append(f"{animal}: {mean:.0%}, and at most {by_video[worst]:.0%}, in {worst}")
        if absent := [name for name, share in by_video.items() if share == 1]:
            notes.append(f"Never found: {animal}, in {len(absent)} videos: {some_of(absent)}.")
    heading = "These shares of the tracks' positions are missing or unsure:\n  "
    return [heading + some_of(lines, 12, "\n  "), *notes[:12]] if lines else []


def _on_rates(summaries: Mapping[str, InputSummary]) -> list[str]:
    """Names the videos whose stride is far from the usual one, unless all have one length."""
    if len({summary.snippets for summary in summaries.values()}) < 2:
        return []
    strides = {name: summary.timeline.snippet_seconds for name, summary in summaries.items()}
    usual = statistics.median_low(strides.values())
    odd = [f"{n} ({s:.3g} s)" for n, s in strides.items() if max(s / usual, usual / s) > OTHER_RATE]
    if not odd:
        return []
    return [
        f"Snippets are usually {usual:.3g} s apart, but not in {len(odd)} videos: "
        f"{some_of(odd, 4)}. Check that their durations are seconds."
    ]


def on_early_ends(training: list[Video], summaries: Mapping[str, InputSummary]) -> list[str]:
    """Says what training will leave out, since the labels stop early. Training says so itself."""
    return with_early_ends(training, _ends(training, summaries))[1]


def _ends(videos: list[Video], summaries: Mapping[str, InputSummary]) -> dict[str, float]:
    """Returns the second at which each video's input ends, or else its duration if it has one."""
    ends = {video.id: video.timing.duration for video in videos if video.timing.duration}
    return ends | {name: s.timeline.span(s.snippets)[1] for name, s in summaries.items()}


def _on_unlabelled(videos: list[Video], summaries: Mapping[str, InputSummary]) -> list[str]:
    """Says what is declared as unlabelled, and names the classes in that which have no instance."""
    if not (partial := list(filter(is_partly_labelled, videos))):
        return []
    classes, ends = classes_of(k for v in videos for k in v.labels), _ends(videos, summaries)
    places: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    for video in partial:
        for start, end, label in stretches_within(video, classes, ends.get(video.id, math.inf)):
            times = f"{start:g} to {end:g} s" if end < math.inf else f"from {start:g} s"
            places[label].setdefault(video.id, []).append(times)

    def listed(label: str, count: int) -> str:
        named = (f"{name} ({some_of(times, 3)})" for name, times in places[label].items())
        return f"{len(places[label])} videos: {some_of(named, count)}"

    notes = []
    if "" in places:
        notes.append(f"Training and scoring leave out what is unlabelled in {listed('', 4)}.")
    if lines := [f"{name} in {listed(name, 2)}" for name in classes if name in places]:
        notes.append("These classes are unlabelled in places:\n  " + some_of(lines, 12, "\n  "))
    named = {*places, *(label for video in partial for label in video.labelled_classes or ())}
    if unknown := set(respelled(named, classes)) - {"", *classes}:
        notes.append(
            "These classes are declared as labelled or unlabelled, but have no instance. Check "
            f"their spelling: {some_of(sorted(unknown))}."
        )
    return notes


def _on_slips(training: list[Video]) -> list[str]:
    """Names the instances that overlap, if there are too few for training to allow overlaps."""
    # Rows that repeat another or have no length are left out anyway.
    videos = [
        video.at(np.flatnonzero(clean(video, ()).keep).tolist())
        if overlapping_rows(video.segments).any()
        else video
        for video in training
    ]
    if happen_at_once((video.segments, video.labels) for video in videos):
        return []
    rows = [
        f"{video.id}, {start:g} to {end:g} s{label and ', '}{label}"
        for video in videos
        for start, end, label in sorted(
            itertools.compress(video.rows(), overlapping_rows(video.segments))
        )
    ]
    if not rows:
        return []
    return [
        f"Only {len(rows)} instances overlap another, so training takes events to exclude each "
        "other. These are probably slips:\n  " + some_of(rows, 20, "\n  ")
    ]


def on_values(
    videos: Iterable[Video],
    sequences: Mapping[str, FeatureSequence],
    summaries: Mapping[str, InputSummary],
) -> list[str]:
    """Names outlying values, and channels that repeat the labels. Each video is read once."""
    outliers = []
    shared: dict[tuple[str, str], np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
    for video in videos:
        if not (sequence := sequences.get(video.id)) or not (values := sequence.values[:]).size:
            continue
        if outlier := _outlier(values.astype(np.float64)):
            outliers.append(f"{video.id} ({outlier})")
        for key, counts in _overlaps(video, sequence.timeline, values, summaries[video.id].names):
            shared[key] += counts
    copies = {
        f"{channel} (as {label})"
        for (channel, label), (both, either) in shared.items()
        if both > _SAME_SNIPPETS * either and channel != label.casefold()
    }
    notes = _on_given_away(copies, "are 1 just where a class is")
    if outliers:
        notes.append(f"{len(outliers)} videos have outlying values: {some_of(outliers, 4)}.")
    return notes


def _outlier(values: Float[np.ndarray, "snippets channels"]) -> str | None:
    """Finds a value such as −9999, which a sensor or a tracker gives for a missing one."""
    low, middle, high = np.quantile(values[:: len(values) // 4096 + 1], [0.1, 0.5, 0.9], axis=0)
    # A channel that hardly varies may be a sparse one, so it is measured by the others.
    ranges = high - low
    ranges = np.where(ranges < 0.1 * (usual := np.quantile(ranges, 0.9)), usual, ranges)
    distances = np.abs(values - middle) / np.where(ranges > 0, ranges, np.inf)
    row, channel = np.unravel_index(distances.argmax(), distances.shape)
    is_outlier = distances[row, channel] > _OUTLYING
    return f"{values[row, channel]:g} in snippet {row}" if is_outlier else None


def _overlaps(
    video: Video,
    timeline: Timeline,
    values: Float[np.ndarray, "snippets channels"],
    names: tuple[str, ...],
) -> Iterator[tuple[tuple[str, str], tuple[int, int]]]:
    """Counts the snippets in both and in either of each class and each named channel of 0 and 1."""
    if not names or not len(flags := np.flatnonzero(((values == 0) | (values == 1)).all(axis=0))):
        return
    is_on, edges = values[:, flags] == 1, timeline.to_snippets(video.segments).clip(0)
    # A point has the snippet that it lies in.
    edges = np.where(
        are_points(edges)[:, None], np.floor(edges + 1e-6) + np.arange(2), edges.round()
    )
    for label in classes_of(video.labels):
        inside = np.zeros((len(values), 1), bool)
        for first, end in edges[np.array(video.labels) == label].astype(int):
            inside[first:end] = True
        counts = zip((is_on & inside).sum(axis=0), (is_on | inside).sum(axis=0), strict=True)
        yield from zip(((names[flag], label) for flag in flags), counts, strict=True)
