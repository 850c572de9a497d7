"""Computes all figures of some results, and says in notes how they were scored."""

import math
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from bsn_jax.data.annotations.partial import is_partly_labelled
from bsn_jax.data.annotations.points import (
    USUAL_TOLERANCE,
    are_points,
    point_classes,
    segments_alone,
)
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.detection import DetectionScores, evaluate_detections
from bsn_jax.metrics.events import are_all_points, evaluate_events, in_one_kind
from bsn_jax.metrics.recall import (
    RECALL_THRESHOLDS,
    Budget,
    Protocol,
    check_scorable,
    evaluate_proposals,
    lack_fps,
    missing_videos,
)
from bsn_jax.metrics.scores import Scores
from bsn_jax.metrics.spotting import SpottingProtocol, evaluate_points
from bsn_jax.metrics.unlabelled import without_unjudged


def are_labelled(videos: Sequence[Video], results: Mapping[str, Result]) -> bool:
    """Tells whether a row needs the right class. Some programs give all proposals one label."""
    labels, classes = labels_of(results), set(classes_of(k for v in videos for k in v.labels))
    is_empty = not any(len(result.scores) for result in results.values())
    return bool(classes) and (len(labels) > 1 or bool(labels & classes) or is_empty)


def labels_of(results: Mapping[str, Result]) -> set[str]:
    return set().union(*(result.labels or () for result in results.values()))


def score_results(
    videos: Sequence[Video],
    results: Mapping[str, Result],
    protocol: Any,
    budget: Any,
    ious: Sequence[float] = (),
    detections: Mapping[str, Result] | None = None,
    events: Mapping[str, Result] | None = None,
    tolerance: float = USUAL_TOLERANCE,
) -> Scores:
    """Computes every figure from `results`, unless `detections` or `events` are given apart."""
    if not all(0 < threshold <= 1 for threshold in ious):
        raise InputError(f"iou takes numbers above 0 and up to 1, not {some_of(ious)}.")
    if not 0 <= tolerance < math.inf:
        raise InputError(f"`tolerance=` must be 0 or more seconds, not {tolerance}.")
    protocols = *typing.get_args(Protocol), *typing.get_args(SpottingProtocol)
    budgets = typing.get_args(Budget)
    for name, value, known in (("protocol", protocol, protocols), ("budget", budget, budgets)):
        if value not in known:
            raise InputError(f"There is no {name} {value!r}. Choose from: {some_of(known)}.")
    check_scorable(videos, "activitynet")
    points = point_classes(videos)
    if protocol != protocol_for_segments(protocol) and not points:
        raise InputError(f"The {protocol} protocol scores points, and these annotations have none.")
    missing, ids = missing_videos(videos, results), {video.id for video in videos}
    others = [name for name in results if name not in ids]
    results = {name: result for name, result in results.items() if name in ids}
    detections = detections or results
    subsets = " and ".join(sorted({video.subset or "All videos" for video in videos}))
    counts = [len(video.segments) for video in videos if len(video.segments)]
    notes = [
        f"{subsets}: {protocol} protocol, {budget} budget",
        f"{len(counts)} videos, {sum(counts)} instances, {len(missing)} videos missing from the "
        "results" + (f" and scored as zero: {some_of(missing, 3)}" if missing else ""),
    ]
    if others:
        notes.append(f"Left out the results of {len(others)} other videos: {some_of(others, 3)}")
    if points:
        notes.append(
            f"A point is right within {tolerance:g} s (`tolerance=`), whatever the tIoU after an "
            "@. point_error is in seconds."
        )
    is_labelled = are_labelled(videos, detections)
    of_events = evaluate_events(videos, events or results, is_labelled, ious, tolerance)
    if any(map(is_partly_labelled, videos)):
        notes.append(
            f"Left out {of_events.left_out} rows that lie mostly where their class is unlabelled."
        )
    if confusions := of_events.confusions.most_common(5):
        pairs = (f"{true} as {given} ({count})" for (true, given), count in confusions)
        notes.append(f"The commonest confusions: {', '.join(pairs)}")
    scores = Scores(of_events.figures, notes)
    if is_labelled and lack_fps(videos, protocol_for_segments(protocol)):
        notes.append('No AR: this protocol counts it in frames, and the annotations have no "fps".')
    elif not are_all_points(videos):
        scores = _with_recall(scores, videos, results, protocol_for_segments(protocol), budget)
    if is_labelled:
        return _with_precision(scores, videos, detections, protocol, ious, tolerance)
    if any(labels := labels_of(detections)):
        unknown = some_of(sorted(labels), 3)
        scores.notes.append(f"No mAP: the results' labels ({unknown}) are no annotated class.")
    return scores


def protocol_for_segments(protocol: Any) -> Protocol:
    return "activitynet" if protocol in typing.get_args(SpottingProtocol) else protocol


def only_segments(
    videos: Sequence[Video], results: Mapping[str, Result]
) -> tuple[Sequence[Video], Mapping[str, Result]]:
    """Leaves out the point classes' instances and, if there are any, the rows without a length."""
    if not (points := point_classes(videos)):
        return videos, results
    return (
        [segments_alone(video, points) for video in videos],
        {name: found.at(~are_points(found.segments)) for name, found in results.items()},
    )


def _with_recall(
    scores: Scores,
    videos: Sequence[Video],
    results: Mapping[str, Result],
    protocol: Protocol,
    budget: Budget,
) -> Scores:
    """Adds the average recall (AR) of the segments."""
    is_labelled, (videos, results) = are_labelled(videos, results), only_segments(videos, results)
    if not any(video.labels and video.id in results for video in videos):
        return scores
    ranked = without_unjudged(videos, results, is_labelled, RECALL_THRESHOLDS[protocol].min())
    recall, notes = evaluate_proposals(videos, ranked, protocol, budget), [*scores.notes]
    if recall.longest_list < len(recall.recall):
        notes.append(f"No video has over {recall.longest_list} proposals, so AR stops rising.")
    return Scores(scores.figures | recall.metrics(), notes, recall)


def _with_precision(
    scores: Scores,
    videos: Sequence[Video],
    results: Mapping[str, Result],
    protocol: str,
    ious: Sequence[float],
    tolerance: float,
) -> Scores:
    """Adds the average precision (AP) of each class, by the rule for its kind, and their mean."""
    videos, results = in_one_kind(videos, results, labelled=True)
    classes, points = {*classes_of(k for v in videos for k in v.labels)}, point_classes(videos)
    kinds: dict[str, DetectionScores] = {}
    if classes - points:
        kinds["tIoU"] = evaluate_detections(videos, results, protocol_for_segments(protocol), ious)
    if classes & points:
        kinds["tolerances of"] = evaluate_points(videos, results, protocol, tolerance)
    at_thresholds, by_class, parts = dict[str, float](), dict[str, float](), []
    mean = 0.0
    for name, kind in kinds.items():
        at_thresholds |= kind.metrics()
        mean += at_thresholds.pop("mAP") * (len(kind.classes) / len(classes))
        by_class |= kind.by_class()
        (low, high), unit = kind.thresholds[[0, -1]], {"s": " s", "f": " frames", "": ""}[kind.unit]
        parts.append(f"{len(kind.classes)} classes, at {name} {low:g} to {high:g}{unit}")
    notes = [*scores.notes, f"mAP is over {', and '.join(parts)}."]
    labels = {k for found in results.values() for k in found.labels or [""] * len(found.scores)}
    if unknown := some_of(map(repr, sorted(labels - classes))):
        notes.append(f"These labels are no class of the subset, and were not scored: {unknown}")
    figures = scores.figures | at_thresholds | {"mAP": mean} | by_class
    return Scores(figures, notes, scores.recall, kinds.get("tIoU"))
