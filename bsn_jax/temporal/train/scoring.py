"""Scores a model during its training: for its calibration, on another subset, and in folds."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError
from bsn_jax.metrics.events import evaluate_events, judged_rows
from bsn_jax.metrics.figures import score_results
from bsn_jax.metrics.recall import REPORTED_NUMBERS, evaluate_proposals
from bsn_jax.metrics.scores import Scores
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.predict.predictor import Predictor, Query
from bsn_jax.temporal.train.blind import blind_results
from bsn_jax.temporal.train.examples import Example, any_events, by_recording, cut_by_time
from bsn_jax.training import hosts
from bsn_jax.training.calibration import UNCUT, Calibration, fit_calibration

log = logging.getLogger(__name__)

_DETECTIONS_PER_VIDEO = {"activitynet": 100, "thumos14": 200}
"""As in the paper."""


class Predictions(NamedTuple):
    """Each kind of result, by id."""

    proposals: dict[str, Result]
    ranked: dict[str, Result]
    events: dict[str, Result]


def predictor_for(model: Model) -> Predictor:
    """Makes the predictor of all that training scores. `detect` later reuses its programs."""
    protocol = model.config.protocol
    queries = (
        Query("proposals", REPORTED_NUMBERS[protocol][-1]),
        Query("ranked", _DETECTIONS_PER_VIDEO[protocol]),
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
    return model.replace(calibration=UNCUT, ranked_calibration=UNCUT)


def calibrated(model: Model, examples: list[Example], raw: Predictions) -> Model:
    """Learns what its scores are worth, and the cut, from videos that the model has not seen."""
    videos, labelled = [example.as_video() for example in examples], len(model.classes) > 1

    def fitted(found: dict[str, Result]) -> Calibration:
        scores, hits, instances = judged_rows(videos, found, labelled)
        return fit_calibration(_log_odds(scores), hits, instances)

    calibration = fitted(raw.events)
    events = {}
    for name, result in raw.events.items():
        chances = calibration.of_logs(_log_odds(result.scores))
        events[name] = result._replace(scores=chances).at_least(calibration.cut)
    return model.replace(calibration=calibration, ranked_calibration=fitted(raw.ranked)).with_facts(
        held_out=evaluate_events(videos, events, labelled).figures,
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
    scores = score_results(truth, found.proposals, protocol, "fixed", (), detections, found.events)
    blind = evaluate_proposals(truth, blind_results(examples, videos, rows), protocol, "fixed")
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
