"""Decides which rows and moments no metric may count as wrong, since nobody labelled them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.partial import is_partly_labelled, stretches_within, united
from bsn_jax.data.annotations.videos import Unlabelled, Video, classes_of
from bsn_jax.data.results.result import Result
from bsn_jax.metrics.matching import overlapping


@dataclasses.dataclass(frozen=True)
class Unjudged:
    """Holds the stretches of one video in which results cannot be judged."""

    stretches: Sequence[Unlabelled] = ()
    classes: Sequence[str] = ("",)
    """These are the annotated classes of all videos. Without classes, the one label is blank."""

    def spans(self, label: str) -> Float[np.ndarray, "n 2"]:
        return united(stretch[:2] for stretch in self.stretches if stretch.label in ("", label))

    def rows(self, found: Result) -> Bool[np.ndarray, "rows"]:
        """Marks the rows that lie mostly where their class was not labelled."""
        marks = np.zeros(len(found.scores), bool)
        if self.stretches:
            labels = np.array(found.labels or ("",) * len(marks), object)
            for label in set(labels):
                rows = labels == label
                marks[rows] = self.mostly_inside(found.segments[rows], label)
        return marks

    def mostly_inside(
        self, segments: Float[np.ndarray, "n 2"], label: str
    ) -> Bool[np.ndarray, "n"]:
        if not len(spans := self.spans(label)):
            return np.zeros(len(segments), bool)
        edges = spans.clip(max=segments.max(initial=0) + 1).ravel()
        seconds_before = np.append(0, np.repeat(np.diff(edges)[::2].cumsum(), 2)[:-1])
        inside = np.diff(np.interp(segments, edges, seconds_before))[:, 0]
        lengths = np.diff(segments)[:, 0]
        has_start_inside = edges.searchsorted(segments[:, 0], "right") % 2 == 1
        return np.where(lengths > 0, inside > lengths / 2 + 1e-9, has_start_inside)


def unjudged_by_video(
    videos: Sequence[Video], results: Mapping[str, Result], labelled: bool
) -> dict[str, Unjudged]:
    """Finds each video's stretches.

    Unless `labelled`, a row may be of any class, so every stretch holds for it.
    """
    found = dict.fromkeys((video.id for video in videos), Unjudged())
    if partial := list(filter(is_partly_labelled, videos)):
        classes = classes_of(label for video in videos for label in video.labels)
    for video in partial:
        if labelled:
            given = (video.id in results and results[video.id].labels) or ()
            stretches = stretches_within(video, classes_of([*classes, *given]), math.inf)
            found[video.id] = Unjudged(stretches, classes or ("",))
        else:
            found[video.id] = Unjudged(
                [s._replace(label="") for s in video.unlabelled_among(classes)]
            )
    return found


def without_unjudged(
    videos: Sequence[Video], results: Mapping[str, Result], labelled: bool, least_iou: float
) -> dict[str, Result]:
    """Drops the rows that cannot be judged and lie on no instance, so that they take no rank."""
    kept, unjudged = dict(results), unjudged_by_video(videos, results, labelled)
    for video in videos:
        if video.id in results and (is_out := unjudged[video.id].rows(results[video.id])).any():
            is_out[overlapping(results[video.id].segments, video.segments, least_iou).rows] = False
            kept[video.id] = results[video.id].at(~is_out)
    return kept
