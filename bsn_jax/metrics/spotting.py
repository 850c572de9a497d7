"""Average precision (AP) of point events over tolerances, as the spotting papers define it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.annotations.points import point_classes
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.detection import ClassRows, DetectionScores, precision_curve, rows_by_class
from bsn_jax.metrics.matching import near, partners

SpottingProtocol = Literal["e2e_spot", "soccernet", "soccernet_loose"]

_SHARES_OF_TOLERANCE = np.array([0.25, 0.5, 1.0])
_E2E_SPOT_FRAMES = np.array([0.0, 1, 2, 4])
_SOCCERNET_WINDOWS = {"soccernet": np.arange(1.0, 6), "soccernet_loose": np.arange(5.0, 65, 5)}
"""These are in seconds, and reach half as far on either side."""
_SOCCERNET_FPS, _SOCCERNET_CUTS, _SOCCERNET_RECALLS = 2, np.linspace(0, 1, 200), np.arange(11) / 10


def evaluate_points(
    videos: Sequence[Video], results: Mapping[str, Result], protocol: str, tolerance: float
) -> DetectionScores:
    """Scores every point class. The default is E2E-Spot's rule, at shares of the `tolerance`."""
    tolerances, unit = tolerance * _SHARES_OF_TOLERANCE, "s"
    precision_of, weights = _nearest_first_precision, None
    if protocol == "e2e_spot":
        (videos, results), tolerances, unit = _in_frames(videos, results), _E2E_SPOT_FRAMES, "f"
    elif protocol in _SOCCERNET_WINDOWS:
        tolerances, precision_of = _SOCCERNET_WINDOWS[protocol], _soccernet_precision
        weights = np.array([0.5, *np.ones(len(tolerances) - 2), 0.5])  # The trapezoid rule.
    points = point_classes(videos)
    classes = {k: rows for k, rows in rows_by_class(videos, results).items() if k in points}
    precision = np.array([precision_of(rows, tolerances) for rows in classes.values()])
    return DetectionScores(tuple(classes), tolerances, precision, unit, weights)


def _in_frames(
    videos: Sequence[Video], results: Mapping[str, Result]
) -> tuple[list[Video], dict[str, Result]]:
    if unknown := [video.id for video in videos if video.labels and not video.timing.fps]:
        raise InputError(
            f'The e2e_spot protocol counts frames, but these videos have no "fps": '
            f"{some_of(unknown)}. Give `fps=`, or use the default protocol."
        )
    converted, found = [], dict(results)
    for video in videos:
        if fps := video.timing.fps:
            frames = video.timing.to_frames
            unlabelled = video.unlabelled and tuple(
                s._replace(start=s.start * fps, end=s.end * fps) for s in video.unlabelled
            )
            video = dataclasses.replace(
                video, segments=frames(video.segments), unlabelled=unlabelled
            )
            if result := found.get(video.id):
                found[video.id] = result._replace(segments=frames(result.segments))
        converted.append(video)
    return converted, found


def _nearest_first_precision(
    rows: ClassRows, tolerances: Float[np.ndarray, "tolerances"]
) -> Float[np.ndarray, "tolerances"]:
    """Best first, each row takes the nearest free instance (Hong et al., ECCV 2022)."""

    def hits(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
        pairs = (near(found, truth, tolerance) for tolerance in tolerances.tolist())
        return np.hstack([partners(some, len(found), np.ones(1)) >= 0 for some in pairs])

    return precision_curve(*rows[:4], tolerances, excused=rows.excused, match=hits).area()


def _soccernet_precision(
    rows: ClassRows, tolerances: Float[np.ndarray, "tolerances"]
) -> Float[np.ndarray, "tolerances"]:
    """Follows SoccerNet's evaluator (Deliège et al., CVPR Workshops 2021).

    Times are floored to half seconds, each of which holds one row and one instance. Precision is
    read at 200 cuts of the score, and averaged at 11 recalls.
    """
    truths = {k: np.unique(np.floor(t[:, 0] * _SOCCERNET_FPS)) for k, t in rows.truths.items()}
    best = np.argsort(-rows.scores, kind="stable")
    places = np.column_stack([rows.videos, np.floor(rows.segments[:, 0] * _SOCCERNET_FPS)])
    places, firsts = np.unique(places[best], axis=0, return_index=True)
    scores, excused = rows.scores[best[firsts]], rows.excused[best[firsts]]
    passed = _SOCCERNET_CUTS.searchsorted(scores, "right")

    def count_by_cut(marks: Bool[np.ndarray, "rows"]) -> np.ndarray:
        return np.bincount(passed[marks], minlength=len(_SOCCERNET_CUTS) + 1)[:0:-1].cumsum()

    precisions = []
    for reach in tolerances * _SOCCERNET_FPS / 2:
        hits = np.zeros(len(scores), bool)
        for video, frames in truths.items():
            part = slice(*places[:, 0].searchsorted([video, video + 1]))
            hits[part] = _best_in_reach(places[part, 1], scores[part], frames, reach)
        right = count_by_cut(hits)
        precision = right / np.maximum(count_by_cut(hits | ~excused), 1)
        reaches = right[None] / sum(map(len, truths.values())) >= _SOCCERNET_RECALLS[:, None]
        precisions.append((precision[None] * reaches).max(axis=1).mean())
    return np.array(precisions)


def _best_in_reach(
    frames: Float[np.ndarray, "rows"],
    scores: Float[np.ndarray, "rows"],
    true_frames: Float[np.ndarray, "instances"],
    reach: float,
) -> Bool[np.ndarray, "rows"]:
    """Marks the hits. In order of time, each instance takes the best free row within reach."""
    hits = np.zeros(len(frames), bool)
    firsts = frames.searchsorted(true_frames - reach)
    for first, end in zip(firsts, frames.searchsorted(true_frames + reach, "right"), strict=True):
        if len(free := first + np.flatnonzero(~hits[first:end])):
            hits[free[scores[free].argmax()]] = True
    return hits
