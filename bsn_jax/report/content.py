"""What the page's script reads: the videos, their rows and the metrics, as JSON."""

import base64
import dataclasses
import re
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.activitynet import entry_of
from bsn_jax.data.annotations.partial import stretches_within
from bsn_jax.data.annotations.points import point_classes
from bsn_jax.data.annotations.videos import ClassChoice, Video, classes_of
from bsn_jax.data.results.result import Result
from bsn_jax.data.timing import Timeline
from bsn_jax.metrics.plots import plots
from bsn_jax.metrics.scores import Scores
from bsn_jax.ops.overlap import iou
from bsn_jax.report.media import Media
from bsn_jax.report.objects import Objects
from bsn_jax.report.spectrograms import TILE_COLUMNS, Spectrogram

_MEANINGS = {
    r"precision@(.+)": r"The share of the results that are right, at a tIoU of \1.",
    r"recall@(.+)": r"The share of the true events that are found, at a tIoU of \1.",
    r"F1@(.+)": r"The harmonic mean of precision and recall, at a tIoU of \1.",
    r"point_error": "The mean seconds from a right point to its annotation.",
    r"edit": "How well the order of the labels agrees, whatever their times.",
    r"accuracy": "The share of the time that has the right labels.",
    r"AR@(.+)": r"Average recall over strict and loose tIoUs, with the best \1 results a video.",
    r"AUC": "The area under the curve of average recall, from 1 to 100 results a video.",
    r"mAP@(.+)s": r"Mean average precision of the points, which are right within \1 s.",
    r"mAP@(.+)f": r"Mean average precision of the points, which are right within \1 frames.",
    r"mAP@(.+)": r"Mean average precision: how well right results outrank others, at tIoU \1.",
    r"mAP": "The mean of those over all the tIoUs, and the tolerances of any points.",
}
_SAMPLED_VIDEOS, _SAMPLED_ROWS = 50, 100
_REPEATED_SHARE = 0.25
"""A list holds candidates, not events, if this share of its rows largely repeat a better row."""


class VideoView(NamedTuple):
    """Holds what is known about a video."""

    video: Video
    is_annotated: bool
    result: Result | None
    """The rows are best first."""
    objects: Objects | None
    curves: tuple[Float[np.ndarray, "steps 3"], Timeline] | None
    media: Media
    spectrogram: Spectrogram | None = None


def page_content(
    views: Sequence[VideoView],
    scores: Scores | None,
    choice: ClassChoice,
    is_labelled: bool,
    min_score: float | None,
    tolerance: float,
) -> dict[str, Any]:
    results = [view.result for view in views if view.result]
    owners: list[Any] = [*results, *(view.video for view in views)]
    owners += [view.objects.boxes for view in views if view.objects]
    labels = sorted({""}.union(*(owner.labels or () for owner in owners)))
    numbers = {label: number for number, label in enumerate(labels)}
    recall, precision = (scores.recall, scores.detection) if scores else (None, None)
    drawing = plots(recall, precision, "svg", (4, 2.6)) if recall or precision else None
    # Results without classes may still have some label, which is then no class.
    classes = classes_of(labels if is_labelled else (k for v in views for k in v.video.labels))
    figures = scores.figures if scores else {}
    return {
        "labels": labels,
        "classes": classes_of(labels),
        "hidden": [label for label in labels if not choice.allows(label)],
        "isLabelled": is_labelled,
        **_kinds_of_labels(views),
        "tolerance": tolerance,
        "score": _opening_score(views, min_score),
        "figures": [[k, v, _meaning(k)] for k, v in figures.items() if "/" not in k],
        "classFigures": [[k[3:], v] for k, v in figures.items() if k.startswith("AP/")],
        "notes": scores.notes if scores else [],
        "plots": base64.b64encode(drawing).decode() if drawing else None,
        "videos": [_video(view, numbers, classes) for view in views],
        # One table for all videos opens far sooner than thousands would. Its numbers are as
        # exact as the evaluator's, so that both count alike.
        "results": _encoded(np.vstack([np.empty((0, 4)), *(_rows(r, numbers) for r in results)])),
    }


def _kinds_of_labels(views: Sequence[VideoView]) -> dict[str, list[str]]:
    """Sorts the labels into points and segments, by their annotations or else their results."""
    annotated = [view.video for view in views]
    found = [
        dataclasses.replace(
            view.video, segments=result.segments, labels=result.labels or ("",) * len(result.scores)
        )
        for view in views
        if (result := view.result)
    ]
    known = {label for video in annotated for label in video.labels}
    points = point_classes(annotated) | (point_classes(found) - known)
    segments = known.union(*(video.labels for video in found)) - points
    return {"pointLabels": sorted(points), "segmentLabels": sorted(segments)}


def _meaning(name: str) -> str:
    matches = ((re.fullmatch(pattern, name), text) for pattern, text in _MEANINGS.items())
    return next(match.expand(text) for match, text in matches if match)


def _opening_score(views: Sequence[VideoView], given: float | None) -> float:
    """Chooses the score threshold at which the page opens.

    Events have passed a threshold already, so all show. Of candidates, as many show as there are
    instances, or else a tenth.
    """
    results = [view.result for view in views if view.result and len(view.result.scores)]
    if not results:
        return given or 0.0
    scores = np.sort(np.concatenate([result.scores for result in results]))[::-1]
    repeats = np.concatenate([_repeats(r.best(_SAMPLED_ROWS)) for r in results[:_SAMPLED_VIDEOS]])
    count = len(scores)
    if repeats.mean() >= _REPEATED_SHARE:
        count = sum(len(view.video.labels) for view in views) or len(scores) // 10
    score = float(scores[np.clip(count, 1, len(scores)) - 1]) if given is None else given
    # The page shows the score, so it gets as few digits as leave the same rows in view.
    floors = (
        Context(digits, ROUND_FLOOR).create_decimal(repr(float(score))) for digits in range(2, 18)
    )
    return next(
        floor for floor in map(float, floors) if (scores >= floor).sum() == (scores >= score).sum()
    )


def _repeats(result: Result) -> np.ndarray:
    labels = np.array(result.labels or [""] * len(result.scores))
    is_alike = (iou(result.segments, result.segments) > 0.4) & np.equal.outer(labels, labels)
    return np.tril(is_alike, -1).any(axis=1)


def _video(view: VideoView, numbers: dict[str, int], classes: Sequence[str]) -> dict[str, Any]:
    video, objects = view.video, view.objects
    ends = [
        part.segments.max(initial=0)
        for part in (video, view.result, objects and objects.tracks)
        if part
    ]
    if view.curves:
        ends.append(view.curves[1].span(len(view.curves[0]))[1])
    length = float(max(video.timing.duration or 0, *ends) or 1)
    entry = entry_of(dataclasses.replace(video, scores=None))
    rows, count = entry["annotations"], len(video.labels)
    content = {
        "id": video.id,
        "length": length,
        "entry": entry | {"annotations": rows[:count]},
        # Markers are not edited as instances are, but go back into a saved file.
        "markers": rows[count:] or None,
        "unlabelled": stretches_within(video, classes, length) or None,
        "isAnnotated": view.is_annotated,
        "unjudged": video.unjudged,
        "count": view.result and len(view.result.scores),
        "curves": view.curves and _curves(*view.curves),
        "spectrogram": view.spectrogram
        and view.spectrogram._asdict() | {"tileColumns": TILE_COLUMNS},
        **view.media._asdict(),
    }
    if objects:
        content["tracks"] = _encoded(_rows(objects.tracks, numbers))
        if objects.corners is not None:
            table = np.hstack([_rows(objects.boxes, numbers), objects.corners])
            content["boxes"] = _encoded(table[np.argsort(table[:, 0], kind="stable")])
    return {key: value for key, value in content.items() if value is not None}


def _rows(result: Result, numbers: dict[str, int]) -> Float[np.ndarray, "n 4"]:
    """Returns rows of start, end, score, and the number of the label."""
    labels = [numbers[label] for label in result.labels or [""] * len(result.scores)]
    return np.column_stack([result.segments, result.scores, labels])


def _curves(values: Float[np.ndarray, "steps 3"], timeline: Timeline) -> dict[str, Any]:
    levels = _encoded((255 * values).round(), "u1")
    return {"offset": timeline.offset, "step": timeline.snippet_seconds, "levels": levels}


def _encoded(array: np.ndarray, kind: str = "<f8") -> str:
    return base64.b64encode(array.astype(kind).tobytes()).decode()
