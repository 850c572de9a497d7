"""Partial labels in files: the rows, called markers, that say what was and was not labelled."""

import dataclasses
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.videos import Unlabelled, Video, respelled
from bsn_jax.errors import InputError

LABELLED, UNLABELLED = "labelled", "unlabelled"
MARKER = re.compile(r"(?P<negated>un)?labell?ed(?: ?: ?(?P<label>.*))?", re.IGNORECASE)
"""A row whose whole label has this form is no instance."""
_ROUNDING = 0.002
"""A gap of fewer seconds comes from times that were written in milliseconds."""

Span = tuple[float, float]
Row = tuple[float, float, str]


def marker_for(label: str) -> str:
    """Returns the label of a row in which this class, or for a blank any, was not labelled."""
    return f"{UNLABELLED}:{label}" if label else UNLABELLED


def is_partly_labelled(video: Video) -> bool:
    return bool(video.unlabelled) or video.labelled_classes is not None


def united(spans: Iterable[Sequence[float]]) -> Float[np.ndarray, "n 2"]:
    """Sorts the spans, and joins the ones that touch."""
    joined: list[list[float]] = []
    for start, end in sorted(map(tuple, spans)):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    return np.array(joined, float).reshape(-1, 2)


def _gaps(spans: Iterable[Span], duration: float | None) -> list[Span]:
    """Lists the parts of a recording outside these spans. The last may have an infinite end."""
    edges = [0.0, *united(spans).clip(min=0).ravel().tolist(), math.inf]
    pairs = zip(edges[::2], edges[1::2], strict=True)
    return [(a, b) for a, b in pairs if min(b, duration or math.inf) > a + _ROUNDING]


def labelled_only_in(video: Video, spans: Iterable[Span]) -> Video:
    """Declares all that lies outside these spans as unlabelled."""
    rest = (Unlabelled(*gap) for gap in _gaps(spans, video.timing.duration))
    return dataclasses.replace(video, unlabelled=tuple(sorted({*(video.unlabelled or ()), *rest})))


def with_markers_read(video: Video) -> Video:
    """Takes the markers out of a video's instances, and declares what they say."""
    markers = {label: match for label in set(video.labels) if (match := MARKER.fullmatch(label))}
    if not markers:
        return video
    labelled, unlabelled = [], set(video.unlabelled or ())
    for start, end, label in video.rows():
        if not (marker := markers.get(label)):
            continue
        if marker["negated"]:
            unlabelled.add(Unlabelled(start, end, marker["label"] or ""))
        elif marker["label"]:
            raise InputError(
                f"The video {video.id!r} has a row {label!r}. To say where one class was labelled, "
                f"give the stretches where it was not, as {marker_for(marker['label'])!r}."
            )
        else:
            labelled.append((start, end))
    video = video.at([row for row, label in enumerate(video.labels) if label not in markers])
    stretches = tuple(sorted(stretch for stretch in unlabelled if stretch.end > stretch.start))
    video = dataclasses.replace(video, unlabelled=stretches)
    return labelled_only_in(video, labelled) if labelled else video


def in_place_of(video: Video, earlier: Video) -> Video:
    """Keeps what an earlier version declared, except for stretches that have instances now."""
    if video.unlabelled is not None or video.labelled_classes is not None:
        return video
    labels = np.array([label.casefold() for label in video.labels], object)
    middles = video.segments.mean(axis=1)

    def is_still_empty(stretch: Unlabelled) -> bool:
        times = middles[labels == stretch.label.casefold()] if stretch.label else middles
        return not ((stretch.start < times) & (times < stretch.end)).any()

    kept = earlier.unlabelled and (tuple(filter(is_still_empty, earlier.unlabelled)) or None)
    return dataclasses.replace(video, unlabelled=kept, labelled_classes=earlier.labelled_classes)


def labelled_spans(video: Video) -> list[Span] | None:
    """Lists the stretches that are declared as labelled, or None if their end is not known."""
    if video.unlabelled is None:
        return None
    duration = video.timing.duration
    gaps = _gaps(((a, b) for a, b, label in video.unlabelled if not label), duration)
    spans = [(start, min(end, duration or math.inf)) for start, end in gaps]
    return None if spans and spans[-1][1] == math.inf else spans


def markers_beside(video: Video, spans: list[Span] | None, classes: Iterable[str]) -> list[Row]:
    """Returns the markers for all that these labelled spans leave unsaid, among these classes."""
    end = video.timing.duration or (math.inf if spans is None else max([(0, 0), *spans])[1])
    rows = [
        (start, min(stop, end), marker_for(label))
        for start, stop, label in video.unlabelled_among(classes)
        if start < end and (label or spans is None)
    ]
    if any(row[1] == math.inf for row in rows):
        raise InputError(
            f"Some classes were not labelled in {video.id!r}. This form says so in rows that span "
            "the recording, whose duration is unknown. Give it in the annotations, or give "
            "`videos=`, or write a .json file."
        )
    # A marker of no length still says that nothing else is unlabelled.
    return rows or [(0.0, 0.0, UNLABELLED)] * (spans is None and video.unlabelled is not None)


def with_markers_written(video: Video, classes: Sequence[str]) -> Video:
    """Adds markers to the instances, for a form that has nothing but rows."""
    if video.unlabelled is None and video.labelled_classes is None:
        return video
    spans, duration = labelled_spans(video), video.timing.duration
    # Only the labelled stretches can say that all is labelled, or that an open end is not.
    if spans is None or (duration and spans != [(0, duration)]):
        rows = markers_beside(video, None, classes)
    else:
        rows = [(start, end, LABELLED) for start, end in spans or [(0.0, 0.0)]]
        rows += markers_beside(video, spans, classes)
    segments = np.reshape([row[:2] for row in rows], (-1, 2))
    return dataclasses.replace(
        video,
        segments=np.concatenate([video.segments, segments]),
        labels=(*video.labels, *(row[2] for row in rows)),
        scores=None if video.scores is None else np.append(video.scores, [np.nan] * len(rows)),
        details=video.details and video.details + ("",) * len(rows),
    )


def stretches_within(video: Video, classes: Sequence[str], end: float) -> list[Unlabelled]:
    """Lists the unlabelled stretches in order of time, cut off at `end`, in these spellings."""
    stretches = video.unlabelled_among(classes)
    labels = respelled((stretch.label for stretch in stretches), classes) if stretches else ()
    return sorted(
        Unlabelled(start, min(stop, end), label)
        for (start, stop, _), label in zip(stretches, labels, strict=True)
        if start + _ROUNDING < end
    )
