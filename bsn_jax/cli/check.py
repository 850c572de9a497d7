"""Says what it understands of the annotations and features, and lists all their problems."""

import collections
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.checks import examine
from bsn_jax.data.features.reading import InputSummary, Reader
from bsn_jax.data.features.sequences import FeatureSequence
from bsn_jax.data.features.sources import Source
from bsn_jax.errors import InputError, some_of

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    inputs.define_data_flags(values, __name__)
    flags.DEFINE_string("subset", None, "Only these videos of the annotations.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    data = inputs.Data.from_flags(values)
    videos = data.timed(data.required_annotations().subset(values.subset))
    summaries: dict[str, InputSummary] = {}
    errors: list[str] = []
    skipped: list[str] = []
    if data.source:
        reader = Reader(data.source, {video.id: video.timing for video in videos})
        _, summaries = reader.scan(memory=0)
        (skipped if values.skip_bad and summaries else errors).extend(reader.messages())
    findings = examine(videos, summaries)
    print("\n".join(_describe(videos, summaries) + skipped + findings.notes))
    if errors := errors + findings.errors:
        raise InputError(some_of(errors, 100, "\n"))
    print("Nothing stands in the way of training." if data.source else "No features were checked.")


def read_checked(
    source: Source,
    videos: list[Video],
    skip_bad: bool,
    memory: float,
    spread: Callable[..., Iterable[Any]] | None = None,
    scored: Iterable[Video] = (),
) -> tuple[dict[str, FeatureSequence], dict[str, InputSummary]]:
    """The inputs of the videos to train and to score on, after the checks of `bsn check`."""
    parts = videos, list(scored)
    reader = Reader(source, {video.id: video.timing for part in parts for video in part})
    sequences, summaries = reader.scan(memory, spread)
    findings, others = (
        examine([v for v in part if v.id in summaries], summaries) for part in parts
    )
    if errors := findings.errors or others.errors:
        raise InputError(some_of(errors + reader.messages(), separator="\n"))
    reader.settle(skip_bad)
    for note in findings.notes:
        log.info("%s", note)
    return sequences, summaries


def _describe(videos: list[Video], summaries: Mapping[str, InputSummary]) -> list[str]:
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
    spreads = {
        "Seconds in a video": [o.timeline.duration for o in summaries.values()]
        or [video.timing.duration for video in videos if video.timing.duration],
        "Seconds in an instance": np.diff(np.concatenate([v.segments for v in videos]))[
            :, 0
        ].tolist(),
        "Snippets in a video": [summary.snippets for summary in summaries.values()],
        "Snippets a second": [
            1 / summary.timeline.snippet_seconds for summary in summaries.values()
        ],
    }
    for name, numbers in spreads.items():
        if numbers:
            low, middle, high = (f"{round(n, 3):,.7g}" for n in np.quantile(numbers, [0, 0.5, 1]))
            lines.append(f"{name}: {low} to {high}, median {middle}")
    return lines + [f"{summary.channels} channels" for summary in list(summaries.values())[:1]]
