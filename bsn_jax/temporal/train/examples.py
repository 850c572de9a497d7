"""`Example`: a training video, or a piece of one, with its instances in rows."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.early_ends import with_early_ends
from bsn_jax.data.annotations.points import are_points, point_classes
from bsn_jax.data.annotations.videos import Unlabelled, Video, classes_of, respelled
from bsn_jax.data.checks import clean
from bsn_jax.data.features.sources import FeatureSequence, Stored, rows_between
from bsn_jax.data.timing import Timeline, Timing

log = logging.getLogger(__name__)

_PIECE_MARK = " from row "
"""It follows the recording's id in that of a piece."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Example(FeatureSequence):
    """A video with the instances that lie inside it, in units of its rows."""

    instances: Float[np.ndarray, "n 2"]
    """Those without a length are the points."""
    labels: tuple[str, ...]
    unlabelled: tuple[tuple[float, float, str], ...] = ()
    """The stretches in which a class was not looked for, as start, end and class, or "" for all."""
    snippets_per_step: float = 1.0
    tier: int = 0
    is_view: bool = False
    """Whether it is another view of a video that is among the examples too."""

    @property
    def recording(self) -> str:
        """The id of the video that this is, or is a piece of."""
        return self.id.partition(_PIECE_MARK)[0]

    def in_steps(
        self, values: Float[np.ndarray, "steps channels"] | Stored, scale: float
    ) -> "Example":
        """Returns the same video, with rows that each stand for `scale` of the present ones."""
        step = self.timeline.snippet_seconds * scale
        return dataclasses.replace(
            self,
            values=values,
            timeline=dataclasses.replace(self.timeline, snippet_seconds=step),
            instances=self.instances / scale,
            unlabelled=tuple((a / scale, b / scale, label) for a, b, label in self.unlabelled),
            snippets_per_step=self.snippets_per_step * scale,
        )

    def with_rows(self, rows: np.ndarray) -> "Example":
        """Keeps only the instances at these indices."""
        labels = tuple(self.labels[row] for row in rows)
        return dataclasses.replace(self, instances=self.instances[rows], labels=labels)

    def of_kind(self, points: bool) -> "Example":
        """Keeps only the points, or only the segments."""
        return self.with_rows(np.flatnonzero(are_points(self.instances) == points))

    def widened(self, before: float, after: float) -> "Example":
        """Turns each point into a segment, for the measures that need rows inside an instance."""
        widths = are_points(self.instances)[:, None] * np.array([[-before, after]])
        return dataclasses.replace(self, instances=self.instances + widths)

    def piece(self, first: int, end: int) -> "Example":
        """Returns these rows as a video, with the parts of the instances that lie in them."""
        (starts, ends), seconds = self.instances.T, self.timeline.snippet_seconds
        # Rounding a cut to a whole row may leave a sliver of a neighbour on the wrong side.
        least = np.minimum((ends - starts) / 2, 0.5)
        has_part = ends.clip(max=end) - starts.clip(min=first) > least
        is_within = (first <= starts) & (ends < end + (end == len(self.values)))
        inside = self.with_rows(np.flatnonzero(has_part | is_within))
        return dataclasses.replace(
            inside,
            id=f"{self.id}{_PIECE_MARK}{first}",
            values=rows_between(self.values, first, end),
            timeline=Timeline(seconds, seconds * (end - first)),
            instances=(inside.instances - first).clip(0, end - first),
            unlabelled=tuple(
                (max(a, first) - first, min(b, end) - first, label)
                for a, b, label in self.unlabelled
                if a < end and b > first
            ),
        )

    def blocks(self, rows: int) -> list["Example"]:
        """Cuts the video into pieces of at most this many rows."""
        if (length := len(self.values)) <= rows:
            return [self]
        return [self.piece(first, min(first + rows, length)) for first in range(0, length, rows)]

    def as_video(self) -> Video:
        """Returns its annotations in seconds, to score on."""
        segments = self.timeline.to_seconds(self.instances)
        times = self.timeline.to_seconds(np.reshape([row[:2] for row in self.unlabelled], (-1, 2)))
        rows = zip(times.tolist(), self.unlabelled, strict=True)
        unlabelled = tuple(Unlabelled(start, end, row[2]) for (start, end), row in rows)
        timing = Timing(self.timeline.duration)
        return Video(self.id, None, timing, segments, self.labels, unlabelled=unlabelled)


def make_examples(videos: Iterable[Video], sequences: Iterable[FeatureSequence]) -> list[Example]:
    """Joins annotations to inputs. A partly labelled video gives an example for each part."""
    by_id = {sequence.id: sequence for sequence in sequences}
    ends = {name: video.timeline.span(len(video.values))[1] for name, video in by_id.items()}
    videos, notes = with_early_ends(list(videos), ends)
    for note in notes:
        log.warning("%s", note)
    classes = classes_of(label for video in videos for label in video.labels)
    points = point_classes(videos)
    wholes = [_example(video, by_id[video.id], classes, points) for video in videos]
    examples = [part for whole in wholes for part in _labelled_parts(whole, classes)]
    total = sum(len(example.instances) for example in examples)
    log.info("Training on %d videos with %d instances.", len(videos), total)
    return sorted(examples, key=lambda example: example.id)


def _example(
    video: Video, sequence: FeatureSequence, classes: Sequence[str], points: Collection[str]
) -> Example:
    timeline, length = sequence.timeline, len(sequence.values)

    def in_rows(seconds: np.ndarray) -> np.ndarray:
        return timeline.to_snippets(seconds.clip(*timeline.span(length))).clip(0, length)

    seconds, keep, _ = clean(video, points, timeline, length)
    instances = in_rows(seconds[keep])
    # The same segments give the same model, in whatever order the file lists them.
    labels = [label for label, kept in zip(video.labels, keep, strict=True) if kept]
    order = sorted(range(len(labels)), key=lambda i: (*instances[i].tolist(), labels[i]))
    stretches = video.unlabelled_among(classes)
    times = in_rows(np.reshape([stretch[:2] for stretch in stretches], (-1, 2))).tolist()
    names = respelled((stretch.label for stretch in stretches), classes)
    unlabelled = sorted(
        (start, end, name)
        for (start, end), name in zip(times, names, strict=True)
        if end > start and name in ("", *classes)
    )
    rows = instances[order], tuple(labels[i] for i in order), tuple(unlabelled)
    return Example(video.id, sequence.values, timeline, *rows)


def _labelled_parts(example: Example, classes: Sequence[str]) -> list[Example]:
    """Leaves out the rows in which no class was looked for, unless an instance lies there."""
    if not example.unlabelled:
        return [example]

    def inside(stretches: Iterable[Any]) -> np.ndarray:
        marks = np.zeros(len(example.values), bool)
        for start, end, *_ in stretches:
            marks[round(start) : round(end)] = True
        return marks

    def unlabelled(name: str) -> np.ndarray:
        return inside(row for row in example.unlabelled if row[2] in ("", name))

    is_out = functools.reduce(np.logical_and, map(unlabelled, classes or [""]))
    starts, ends = example.widened(0, 1e-6).instances.T
    is_out &= ~inside(np.column_stack([np.floor(starts), np.ceil(ends)]))
    example = dataclasses.replace(example, unlabelled=tuple(r for r in example.unlabelled if r[2]))
    if not is_out.any():
        return [example]
    edges = np.flatnonzero(np.diff(is_out, prepend=True, append=True)).reshape(-1, 2)
    return [example.piece(first, end) for first, end in edges.tolist()]


def classes_by_kind(examples: list[Example]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Lists the classes of the segments, and those of the points."""
    segments, points = (
        classes_of(label for example in examples for label in example.of_kind(is_point).labels)
        for is_point in (False, True)
    )
    return segments, points


def fingerprint(examples: list[Example], checksums: Mapping[str, int]) -> str:
    """Returns a digest of all the data that training reads, wherever that is stored."""
    digest = hashlib.sha256()
    for e in examples:
        checksum = checksums[e.id if e.id in checksums else e.recording]
        facts = e.id, e.values.shape, checksum, e.instances.round(4).tolist(), e.labels
        digest.update(json.dumps([*facts, *e.unlabelled]).encode())
    return digest.hexdigest()


def by_recording(examples: list[Example]) -> list[list[Example]]:
    """Groups the pieces of each recording, which must stay on one side of a split."""
    groups = collections.defaultdict(list)
    for example in examples:
        groups[example.recording].append(example)
    return list(groups.values())


def any_events(examples: list[Example]) -> bool:
    return any(example.labels for example in examples)


def cut_by_time(example: Example, count: int) -> list[Example]:
    """Cuts a recording between its instances, into up to `count` pieces with a like share each."""
    starts, ends = example.instances.T
    reached = np.maximum.accumulate(ends)
    [gaps] = np.nonzero(reached[:-1] <= starts[1:] + 0.5)
    if len(gaps):
        wanted = np.arange(1, count) * len(starts) / count - 1
        gaps = gaps[np.abs(gaps[None] - wanted[:, None]).argmin(axis=1)]
    cuts = ((reached[gaps] + starts[gaps + 1]) / 2).round().astype(int)
    edges = np.unique([0, *cuts, len(example.values)]).tolist()
    return [example.piece(first, end) for first, end in itertools.pairwise(edges)]
