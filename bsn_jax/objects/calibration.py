"""Learns from held-out images what a box's score says about its being right."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from bsn_jax.data.boxes import Boxes, Still
from bsn_jax.media.decoding import Frame
from bsn_jax.media.pixels import ImagePixels
from bsn_jax.metrics.boxes import evaluate_boxes
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.finding import find_in_images
from bsn_jax.objects.programs import images_per_batch
from bsn_jax.objects.query import Query
from bsn_jax.threads import usable_cores
from bsn_jax.training import hosts
from bsn_jax.training.calibration import UNCUT, fit_calibration

log = logging.getLogger(__name__)

_HELD_OUT_SHARE, _MIN_IMAGES, _MAX_IMAGES = 1 / 8, 4, 500
_MAX_CLASS_SHARE = 1 / 4
_MIN_SCORE = 0.02
"""The many boxes below this would draw the fit away from where the cut lies."""


def held_out(stills: Sequence[Still], seed: int) -> tuple[list[Still], list[Still]]:
    """Splits the stills into training and held-out ones. A video's frames stay together."""
    videos = collections.defaultdict(list)
    for still in stills:
        videos[still.video].append(still)
    totals, taken = _class_counts(stills), collections.Counter[str]()
    names, chosen, count = [*videos], set(), 0
    for index in np.random.default_rng(seed).permutation(len(names)):
        frames = videos[names[index]]
        with_video = taken + _class_counts(frames)
        spares_classes = all(
            n <= _MAX_CLASS_SHARE * totals[label] for label, n in with_video.items()
        )
        if spares_classes and count + len(frames) <= min(
            _HELD_OUT_SHARE * len(stills), _MAX_IMAGES
        ):
            chosen.add(names[index])
            taken, count = with_video, count + len(frames)
    if count < _MIN_IMAGES or not taken:
        return list(stills), []
    return [s for s in stills if s.video not in chosen], [s for s in stills if s.video in chosen]


def calibrated(detector: Detector, stills: Sequence[Still]) -> Detector:
    """Fits the detector's chances and its cut to stills that it was not trained on."""
    if not stills:
        log.info(
            "Too few images to hold any out, so the cut is the fixed %.2f.",
            detector.calibration.cut,
        )
        return detector
    uncut = dataclasses.replace(detector, calibration=UNCUT)

    def find(batch: Sequence[Still]) -> list[Boxes]:
        frames = (Frame(0.0, 0.0, ImagePixels(still.image)) for still in batch)
        found = find_in_images(uncut, frames, Query(min_score=_MIN_SCORE / 2))
        # Without a calibration, a chance is score / (1 + score).
        found = [boxes._replace(scores=boxes.scores / (1 - boxes.scores)) for boxes in found]
        return [boxes.at(boxes.scores >= _MIN_SCORE) for boxes in found]

    names, size = [str(index) for index in range(len(stills))], images_per_batch()
    batches = [stills[first : first + size] for first in range(0, len(stills), size)]
    results = itertools.chain.from_iterable(hosts.spread(find, batches, usable_cores()))
    found = dict(zip(names, results, strict=True))
    truth = {(name, 0): still.truth for name, still in zip(names, stills, strict=True)}
    judged = evaluate_boxes(truth, found)
    calibration = fit_calibration(np.log(judged.scores), judged.hits, judged.objects)
    log.info(
        "On %d held-out images, the best cut is a chance of %.2f.", len(stills), calibration.cut
    )
    return dataclasses.replace(detector, calibration=calibration)


def _class_counts(stills: Sequence[Still]) -> collections.Counter[str]:
    return collections.Counter(
        label for s in stills for label in s.truth.labels[~s.truth.difficult]
    )
