"""Scores a model during its training: for its calibration, on another subset, and in folds."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.points import are_points
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError
from bsn_jax.metrics.events import evaluate_events, judged_rows
from bsn_jax.metrics.figures import only_segments, score_results
from bsn_jax.metrics.recall import REPORTED_NUMBERS, evaluate_proposals
from bsn_jax.metrics.scores import Scores
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.predict.predictor import Predictor, Query
from bsn_jax.temporal.train.blind import blind_results
from bsn_jax.temporal.train.examples import Example, any_events, by_recording, cut_by_time
from bsn_jax.training import hosts
from bsn_jax.training.calibration import (
    DEFAULT_CALIBRATION,
    LEAST_SLOPE,
    UNCUT,
    Calibration,
    fit_calibration,
)

log = logging.getLogger(__name__)

_DETECTIONS_PER_VIDEO = {"activitynet": 100, "thumos14": 200}
"""As in the paper."""
_LEAST_POINT_SLOPE = 0.5
"""Wrong labels in a few held-out videos would flatten the scaling, and let faint peaks pass."""


class Predictions(NamedTuple):
    """Each kind of result, by id."""

    proposals: dict[str, Result]
    ranked: dict[str, Result]
    events: dict[str, Result]


def predictor_for(model: Model) -> Predictor:
    """Makes the predictor of all that training scores. `detect` later reuses its programs."""
    protocol = model.config.protocol
    # A recording often has more points than the papers' lists of segments have rows.
    rows = None if model.network.kinds.point_classes else _DETECTIONS_PER_VIDEO[protocol]
    queries = (
        Query("proposals", REPORTED_NUMBERS[protocol][-1]),
        Query("ranked", rows),
        Query("events"),
    )
    return Predictor(model.network, model.metadata, queries)


def predictions(model: Model, videos: Sequence[FeatureSequence]) -> Predictions:
    predictor = predictor_for(model)

    def of_some(some: Sequence[FeatureSequence]) -> Iterator[tuple[str, list[Result]]]:
        # One at a time, since programs for batches would take longer to compile than to run.
        return ((video.id, results) for video, results, _ in predictor.predict(some, 1))

    found = sorted(hosts.in_rounds(of_some, videos), key=lambda pair: pair[0])
    return Predictions(*({name: results[kind] for name, results in found} for kind in range(3)))


def uncalibrated(model: Model) -> Model:
    return model.replace(calibration=UNCUT, ranked_calibration=UNCUT, point_calibration=UNCUT)


def calibrated(model: Model, examples: list[Example], raw: Predictions) -> Model:
    """Learns what its scores are worth, and the cut, from videos that the model has not seen."""
    kinds, tolerance = model.network.kinds, model.config.tolerance

    def fitted(results: dict[str, Result], points: bool) -> Calibration:
        videos = [example.of_kind(points).as_video() for example in examples]
        rows = {k: found.at(are_points(found.segments) == points) for k, found in results.items()}
        classes = kinds.point_classes if points else model.scorer.classes
        scores, hits, instances = judged_rows(videos, rows, classes > 1, tolerance)
        if not instances:  # The held-out videos had only the other kind.
            return DEFAULT_CALIBRATION
        return fit_calibration(
            _log_odds(scores), hits, instances, _LEAST_POINT_SLOPE if points else LEAST_SLOPE
        )

    def likely(found: Result) -> Result:
        both, kind = (model.calibration, model.point_calibration), are_points(found.segments)
        chances = np.choose(kind, [each.of_logs(_log_odds(found.scores)) for each in both])
        return found._replace(scores=chances).at(chances >= np.choose(kind, [c.cut for c in both]))

    if kinds.has_segments:
        model = model.replace(
            calibration=fitted(raw.events, False), ranked_calibration=fitted(raw.ranked, False)
        )
    if kinds.point_classes:
        model = model.replace(point_calibration=fitted(raw.events, True))
    videos, labelled = [e.as_video() for e in examples], len(classes_of(model.classes)) > 1
    events = {name: likely(found) for name, found in raw.events.items()}
    return model.with_facts(
        held_out=evaluate_events(videos, events, labelled, (), tolerance).figures,
        held_out_instances=sum(len(example.instances) for example in examples),
    )


def _log_odds(chances: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
    chances = chances.astype(float).clip(1e-30)
    return np.log(chances / (1 - chances))


def score(
    model: Model, examples: list[Example], truth: list[Video], videos: Sequence[FeatureSequence]
) -> Scores:
    """Scores the model and, under `blind/`, the blind baseline of the `examples`."""
    protocol, found = model.config.protocol, predictions(model, videos)
    rows = REPORTED_NUMBERS[protocol][-1]
    has_classes = set(model.classes) & {label for video in truth for label in video.labels}
    detections = found.ranked if has_classes else None
    scores = score_results(
        truth,
        found.proposals,
        protocol,
        "fixed",
        (),
        detections,
        found.events,
        model.config.tolerance,
    )
    if not (scores.recall and model.network.kinds.has_segments):
        return scores
    guesses = blind_results([example.of_kind(points=False) for example in examples], videos, rows)
    blind = evaluate_proposals(*only_segments(truth, guesses), protocol, "fixed")
    figures = scores.figures | {f"blind/{name}": value for name, value in blind.metrics().items()}
    return dataclasses.replace(scores, figures=figures)


def split_into_folds(examples: list[Example], count: int, seed: int) -> list[list[Example]]:
    """Deals the recordings out at random. Too few are first cut by time."""
    groups = by_recording(examples)
    eventful = [group for group in groups if any_events(group)]
    empty = [group for group in groups if not any_events(group)]
    if len(eventful) < count:
        annotated = [example for example in examples if example.labels]
        pieces = (cut_by_time(example, -(-count // len(annotated))) for example in annotated)
        eventful = [[piece] for piece in itertools.chain(*pieces)]
        empty = [[example] for example in examples if not example.labels]
    if not 2 <= count <= len(eventful):
        raise InputError(
            f"`folds=` must be from 2 to {max(len(eventful), 2)} for this data, not {count}."
        )
    order = [eventful[index] for index in np.random.default_rng(seed).permutation(len(eventful))]
    return [[*itertools.chain(*(order + empty)[fold::count])] for fold in range(count)]


def cross_validate(
    parts: list[list[Example]], train: Callable[[int, list[Example]], Model]
) -> Scores:
    """Gives the mean of each figure over the folds, and under `spread/` its standard deviation."""
    folds, count = [], len(parts)
    for fold, videos in enumerate(parts):
        log.info("Fold %d of %d.", fold + 1, count)
        rest = sorted((e for part in parts if part is not videos for e in part), key=lambda e: e.id)
        model = train(fold, rest)
        # Pieces of a recording have no frame numbers for the other protocol.
        model = model.replace(config=model.config.updated({"protocol": "activitynet"}))
        folds.append(score(model, rest, [video.as_video() for video in videos], videos))
    values = {
        k: [fold[k] for fold in folds]
        for k in folds[0]
        if "/" not in k and all(k in f for f in folds)
    }
    figures = {name: float(np.mean(by_fold)) for name, by_fold in values.items()}
    figures |= {
        f"spread/{name}": float(np.std(by_fold, ddof=1)) for name, by_fold in values.items()
    }
    return Scores(
        figures,
        [f"Over {count} folds of the training videos, with the standard deviation as the spread."],
    )
