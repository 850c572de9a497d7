"""Says what it understands of the annotations and features, and lists all their problems."""

import collections
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.data.annotations import Video, classes_of
from bsn_jax.data.checks import examine
from bsn_jax.data.reading import Outline, Reader
from bsn_jax.data.sequences import Sequence
from bsn_jax.data.sources import Source
from bsn_jax.errors import InputError, some_of

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    inputs.define_data_flags(values, __name__)
    flags.DEFINE_string("subset", None, "Only these videos of the annotations.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    data = inputs.Data.from_flags(values)
    videos = data.timed(data.required_annotations().subset(values.subset))
    outlines: dict[str, Outline] = {}
    errors: list[str] = []
    skipped: list[str] = []
    if data.source:
        reader = Reader(data.source, {video.id: video.timing for video in videos})
        _, outlines = reader.survey(memory=0)
        (skipped if values.skip_bad and outlines else errors).extend(reader.messages())
    findings = examine(videos, outlines)
    print("\n".join(_describe(videos, outlines) + skipped + findings.notes))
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
) -> tuple[dict[str, Sequence], dict[str, Outline]]:
    """The inputs of the videos to train and to score on, after the checks of `bsn check`."""
    parts = videos, list(scored)
    reader = Reader(source, {video.id: video.timing for part in parts for video in part})
    sequences, outlines = reader.survey(memory, spread)
    findings, others = (examine([v for v in part if v.id in outlines], outlines) for part in parts)
    if errors := findings.errors or others.errors:
        raise InputError(some_of(errors + reader.messages(), separator="\n"))
    reader.settle(skip_bad)
    for note in findings.notes:
        log.info("%s", note)
    return sequences, outlines


def _describe(videos: list[Video], outlines: Mapping[str, Outline]) -> list[str]:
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
        "Seconds in a video": [o.timeline.duration for o in outlines.values()]
        or [video.timing.duration for video in videos if video.timing.duration],
        "Seconds in an instance": np.diff(np.concatenate([v.segments for v in videos]))[
            :, 0
        ].tolist(),
        "Snippets in a video": [outline.snippets for outline in outlines.values()],
        "Snippets a second": [
            1 / outline.timeline.snippet_seconds for outline in outlines.values()
        ],
    }
    for name, numbers in spreads.items():
        if numbers:
            low, middle, high = (f"{round(n, 3):,.7g}" for n in np.quantile(numbers, [0, 0.5, 1]))
            lines.append(f"{name}: {low} to {high}, median {middle}")
    return lines + [f"{outline.channels} channels" for outline in list(outlines.values())[:1]]
