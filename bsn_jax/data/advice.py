"""Finds flaws that don't stop a training, but make its model worse."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.features.reading import InputSummary
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.errors import some_of

_FEWEST_INSTANCES, _FEWEST_SNIPPETS = 5, 1.5
_EARLY, _ENOUGH_TO_TELL = 0.7, 8
"""If events could be anywhere, 8 of them would rarely all end in the first 70% of their videos."""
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
    lengths = collections.defaultdict(list)
    for video in training:
        if summary := summaries.get(video.id):
            for start, end, label in video.rows():
                lengths[label].append((end - start) / summary.timeline.snippet_seconds)
    medians = {name: np.median(lengths[name]) for name in classes if lengths[name]}
    if short := [f"{name} ({n:.2g})" for name, n in medians.items() if n < _FEWEST_SNIPPETS]:
        notes.append(
            f"These classes are too short to learn well, with a median of under {_FEWEST_SNIPPETS} "
            f"snippets: {some_of(short)}."
        )
    return notes + _on_early_ends(training, summaries)


def _on_early_ends(videos: list[Video], summaries: Mapping[str, InputSummary]) -> list[str]:
    shares, instances = [], 0
    for video in videos:
        summary = summaries.get(video.id)
        duration = summary.timeline.duration if summary else video.timing.duration
        if duration and video.labels:
            shares.append(video.segments.max() / duration)
            instances += len(video.labels)
    if instances < _ENOUGH_TO_TELL or max(shares) > _EARLY:
        return []
    return [
        f"The annotations stop early: in every recording, by {max(shares):.0%} of its length. "
        "Training takes the rest to be without events. If it is only not labelled, cut it off."
    ]


def on_values(sequences: Iterable[FeatureSequence]) -> list[str]:
    """Names values such as −9999, which a sensor or a tracker gives for a missing one."""
    found = []
    for sequence in sequences:
        if not (values := sequence.values[:].astype(np.float64)).size:
            continue
        low, middle, high = np.quantile(values[:: len(values) // 4096 + 1], [0.1, 0.5, 0.9], axis=0)
        # A channel that hardly varies may be a sparse one, so it is measured by the others.
        ranges = high - low
        ranges = np.where(ranges < 0.1 * (usual := np.quantile(ranges, 0.9)), usual, ranges)
        distances = np.abs(values - middle) / np.where(ranges > 0, ranges, np.inf)
        row, channel = np.unravel_index(distances.argmax(), distances.shape)
        if distances[row, channel] > _OUTLYING:
            found.append(f"{sequence.id} ({values[row, channel]:g} in snippet {row})")
    if not found:
        return []
    return [f"{len(found)} videos have outlying values: {some_of(found, 4)}."]
