"""Scores for a short list of events: precision, recall, F1, edit score, accuracy and timing."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from rapidfuzz.distance import Levenshtein

from bsn_jax.data.annotations.points import (
    USUAL_TOLERANCE,
    are_points,
    at_middles,
    point_classes,
    with_points,
)
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.results.result import Result
from bsn_jax.metrics.matching import Pairs, alike, partners
from bsn_jax.metrics.unlabelled import Unjudged, unjudged_by_video

USUAL_IOU = 0.5
_F1_IOUS = 0.1, 0.25
"""Work on action segmentation reports F1 at these thresholds too."""
_NOTHING = Result(np.empty((0, 2)), np.empty(0), ())


@dataclasses.dataclass(frozen=True, eq=False)
class EventScores:
    figures: dict[str, float]
    confusions: collections.Counter[tuple[str, str]]
    """This counts the instances of the first class that were missed, and found as the second."""
    left_out: int
    """This many rows are neither right nor wrong, since they lie where nobody labelled."""


def evaluate_events(
    videos: Sequence[Video],
    results: Mapping[str, Result],
    labelled: bool,
    ious: Sequence[float] = (),
    tolerance: float = USUAL_TOLERANCE,
) -> EventScores:
    """Scores every row as an event. Unless `labelled`, a row may match an instance of any class."""
    videos, results = in_one_kind(videos, results, labelled)
    full, has_segments = sorted({USUAL_IOU, *ious}), not are_all_points(videos)
    thresholds = np.array(sorted({*_F1_IOUS, *full}) if has_segments else full)
    usual = thresholds.tolist().index(USUAL_IOU)
    hits: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(len(thresholds), int))
    rows: collections.Counter[str] = collections.Counter()
    unjudged, left_out = unjudged_by_video(videos, results, labelled), 0
    all_rows = np.zeros(len(thresholds), int)
    instances: collections.Counter[str] = collections.Counter()
    confusions: collections.Counter[tuple[str, str]] = collections.Counter()
    edits, seconds, errors = [], np.zeros(2), []
    for video in videos:
        truth, found = comparable(video, results.get(video.id, _NOTHING), labelled)
        assert truth.labels is not None and found.labels is not None
        taken = matched(truth, found, thresholds, tolerance)
        is_hit = taken >= 0
        timed = is_hit[:, usual] & are_points(found.segments)
        errors += np.abs(found.segments[timed] - truth.segments[taken[timed, usual]])[:, 0].tolist()
        for row in np.flatnonzero(is_hit.any(axis=1)):
            hits[found.labels[row]] += is_hit[row]
        counts = is_hit | ~unjudged[video.id].rows(found)[:, None]
        all_rows += counts.sum(axis=0)
        if not (kept := counts[:, usual]).all():
            found, is_hit, left_out = found.at(kept), is_hit[kept], left_out + int((~kept).sum())
        rows.update(found.labels or ())
        instances.update(truth.labels)
        confusions.update(_confusions(truth, found, is_hit[:, usual], tolerance))
        judged = _seconds_right_and_all(truth, found, video.timing.duration, unjudged[video.id])
        seconds += judged
        if judged[1] or not unjudged[video.id].stretches:
            edits.append(_edit_score(truth, found))
    total = sum(hits.values(), np.zeros(len(thresholds), int))
    figures: dict[str, float] = {}
    for threshold, right, given in zip(thresholds.tolist(), total, all_rows, strict=True):
        shares = _shares(int(right), int(given), instances.total())
        figures |= {
            f"{k}@{threshold:g}": v for k, v in shares.items() if k == "F1" or threshold in full
        }
    figures["edit"] = float(np.mean(edits or 0))
    if has_segments:
        figures["accuracy"] = float(100 * seconds[0] / (seconds[1] or 1))
    if errors:
        figures["point_error"] = float(np.mean(errors))
    for name in sorted(instances) if labelled else ():
        shares = _shares(int(hits[name][usual]), rows[name], instances[name])
        figures |= {f"{key}/{name}": value for key, value in shares.items()}
    return EventScores(figures, confusions, left_out)


def are_all_points(videos: Sequence[Video]) -> bool:
    return bool(points := point_classes(videos)) and all({*v.labels} <= points for v in videos)


def in_one_kind(
    videos: Sequence[Video], results: Mapping[str, Result], labelled: bool
) -> tuple[Sequence[Video], Mapping[str, Result]]:
    """Turns the instances and the rows of each point class into the points at their middles.

    Unless `labelled`, a row's class is not known, so rows are turned only if all are point classes.
    """
    if not (points := point_classes(videos)):
        return videos, results
    are_all = not labelled and are_all_points(videos)

    def converted(found: Result) -> Result:
        labels = (labelled and found.labels) or ("",) * len(found.scores)
        turned = points if labelled else {""} if are_all else ()
        return found._replace(segments=at_middles(found.segments, labels, turned))

    return [with_points(v, points) for v in videos], {k: converted(v) for k, v in results.items()}


def comparable(video: Video, found: Result, labelled: bool) -> tuple[Result, Result]:
    """Returns the instances that have a class, and the rows best first.

    Unless `labelled`, it returns all instances and rows, with blank labels.
    """
    truth, found = Result(video.segments, np.ones(len(video.labels)), video.labels), found.best()
    if not labelled:
        return truth._replace(labels=("",) * len(truth.scores)), found._replace(
            labels=("",) * len(found.scores)
        )
    classes = set(classes_of(video.labels))
    truth = truth.at(np.array([label in classes for label in video.labels], bool))
    return truth, found._replace(labels=found.labels or ("",) * len(found.scores))


def matched(
    truth: Result, found: Result, thresholds: Float[np.ndarray, "t"], tolerance: float
) -> Int[np.ndarray, "rows t"]:
    """In turn, each row takes the free instance of its label that is most like it, or else −1."""
    pairs = same_label_pairs(truth, found, thresholds.min(), tolerance)
    return partners(pairs, len(found.scores), thresholds)


def judged_rows(
    videos: Sequence[Video],
    results: Mapping[str, Result],
    labelled: bool,
    tolerance: float = USUAL_TOLERANCE,
) -> tuple[Float[np.ndarray, "rows"], Bool[np.ndarray, "rows"], int]:
    """Returns the rows' scores, best first, whether each is right, and the number of instances.

    Rows that cannot be judged are left out.
    """
    videos, results = in_one_kind(videos, results, labelled)
    pairs = [comparable(video, results[video.id], labelled) for video in videos]
    scores = np.concatenate([found.scores for _, found in pairs])
    hits = (
        np.vstack([matched(*pair, np.array([USUAL_IOU]), tolerance) for pair in pairs])[:, 0] >= 0
    )
    unjudged = unjudged_by_video(videos, results, labelled)
    excused = [unjudged[v.id].rows(found) for v, (_, found) in zip(videos, pairs, strict=True)]
    order = np.argsort(-scores, kind="stable")
    order = order[(hits | ~np.concatenate(excused))[order]]
    return scores[order], hits[order], sum(len(truth.scores) for truth, _ in pairs)


def same_label_pairs(truth: Result, found: Result, least: float, tolerance: float) -> Pairs:
    ours, theirs = _label_numbers(found, truth)
    pairs = alike(found.segments, truth.segments, least, tolerance)
    return pairs.where(ours[pairs.rows] == theirs[pairs.instances])


def _shares(hits: int, rows: int, instances: int) -> dict[str, float]:
    counts = {"precision": rows, "recall": instances, "F1": (rows + instances) / 2}
    return {name: 100 * hits / (count or 1) for name, count in counts.items()}


def _confusions(
    truth: Result, found: Result, is_hit: Bool[np.ndarray, "rows"], tolerance: float
) -> list[tuple[str, str]]:
    """Pairs the label of each instance that no right row lies on with its best wrong row's."""
    rows, instances, _ = alike(found.segments, truth.segments, USUAL_IOU, tolerance)
    true, given = truth.labels or (), found.labels or ()
    lain_on, firsts = np.unique(instances, return_index=True)
    is_missed = ~np.isin(lain_on, instances[is_hit[rows]])
    pairs = zip(lain_on[is_missed].tolist(), rows[firsts[is_missed]].tolist(), strict=True)
    return [(true[index], given[row]) for index, row in pairs if true[index] != given[row]]


def _edit_score(truth: Result, found: Result) -> float:
    """Returns 100 × (1 − the Levenshtein distance of the labels in time order / longer length)."""
    numbers = zip(_label_numbers(truth, found), (truth, found), strict=True)
    orders = (n[np.argsort(r.segments[:, 0], kind="stable")].tolist() for n, r in numbers)
    # With a hint, the time grows with the distance and not with the square of the lengths.
    return 100 * Levenshtein.normalized_similarity(*orders, score_hint=1)


def _seconds_right_and_all(
    truth: Result, found: Result, duration: float | None, unjudged: Unjudged
) -> tuple[float, float]:
    """Returns the seconds that are right, and the seconds that can be judged.

    A moment is right if the same classes hold in truth and results, or none in either. A
    class counts only where it was labelled, or has an instance.
    """
    end = duration or max(truth.segments.max(initial=0), found.segments.max(initial=0))
    limits = [time for stretch in unjudged.stretches for time in stretch[:2]]
    times = np.concatenate([[0, end, *limits], truth.segments.ravel(), found.segments.ravel()])
    edges = np.unique(times.clip(0, end))
    numbers = _label_numbers(truth, found)
    changes = np.zeros(
        (2, len(edges), max(labels.max(initial=0) for labels in numbers) + 1), np.int32
    )
    for side, result, columns in zip(changes, (truth, found), numbers, strict=True):
        starts, ends = edges.searchsorted(result.segments.clip(0, end)).T
        np.add.at(side, (starts, columns), 1)
        np.add.at(side, (ends, columns), -1)
    true, given = changes.cumsum(axis=1)[:, :-1] > 0
    lengths = np.diff(edges)
    if unjudged.stretches:
        moments = np.column_stack([edges[:-1], edges[1:]])
        labels = dict.fromkeys([*(truth.labels or ()), *(found.labels or ())])
        unknown = {k: unjudged.mostly_inside(moments, k) for k in (*labels, *unjudged.classes)}
        for column, label in enumerate(labels):
            given[:, column] &= true[:, column] | ~unknown[label]
        is_out = np.all([unknown[label] for label in unjudged.classes], axis=0)
        lengths *= true.any(axis=1) | ~is_out
    return float(lengths @ (true == given).all(axis=1)), float(lengths.sum())


def _label_numbers(*results: Result) -> list[Int[np.ndarray, "_"]]:
    known: dict[str, int] = {}
    return [
        np.array([known.setdefault(k, len(known)) for k in r.labels or ()], int) for r in results
    ]
