"""Learns from held-out images what a box's score says about its being right."""

import collections
import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from bsn_jax.data.boxes import Boxes, Still
from bsn_jax.media.images import read_image
from bsn_jax.metrics.boxes import evaluate_boxes
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.finding import find_objects
from bsn_jax.threads import usable_cores
from bsn_jax.training import hosts
from bsn_jax.training.calibration import UNCUT, fit_calibration

log = logging.getLogger(__name__)

_SHARE, _FEWEST, _MOST = 1 / 8, 4, 500
"""Of the images that are held out."""
_MOST_OF_A_CLASS = 1 / 4
_LEAST_SCORE = 0.02
"""The many boxes below this would draw the fit away from where the cut lies."""


def held_out(stills: Sequence[Still], seed: int) -> tuple[list[Still], list[Still]]:
    """The stills to train on, and the others. Frames of one video stay together."""
    videos = collections.defaultdict(list)
    for still in stills:
        videos[still.video].append(still)
    totals, taken = _objects(stills), collections.Counter[str]()
    names, chosen, count = [*videos], set(), 0
    for index in np.random.default_rng(seed).permutation(len(names)):
        own = videos[names[index]]
        more = taken + _objects(own)
        spares_classes = all(n <= _MOST_OF_A_CLASS * totals[label] for label, n in more.items())
        if spares_classes and count + len(own) <= min(_SHARE * len(stills), _MOST):
            chosen.add(names[index])
            taken, count = more, count + len(own)
    if count < _FEWEST or not taken:
        return list(stills), []
    return [s for s in stills if s.video not in chosen], [s for s in stills if s.video in chosen]


def calibrated(detector: Detector, stills: Sequence[Still]) -> Detector:
    """With the chances and the cut that suit these stills, which it was not trained on."""
    if not stills:
        log.info(
            "Too few images to hold any out, so the cut is the fixed %.2f.",
            detector.calibration.cut,
        )
        return detector
    uncut = dataclasses.replace(detector, calibration=UNCUT)

    def find(still: Still) -> Boxes:
        boxes = find_objects(uncut, read_image(still.image), min_score=_LEAST_SCORE / 2)
        # Without a calibration, a chance is score / (1 + score).
        boxes = boxes._replace(scores=boxes.scores / (1 - boxes.scores))
        return boxes.at(boxes.scores >= _LEAST_SCORE)

    names = [str(index) for index in range(len(stills))]
    found = dict(zip(names, hosts.spread(find, stills, usable_cores()), strict=True))
    truth = {(name, 0): still.truth for name, still in zip(names, stills, strict=True)}
    judged = evaluate_boxes(truth, found)
    calibration = fit_calibration(np.log(judged.scores), judged.hits, judged.objects)
    log.info(
        "On %d held-out images, the best cut is a chance of %.2f.", len(stills), calibration.cut
    )
    return dataclasses.replace(detector, calibration=calibration)


def _objects(stills: Sequence[Still]) -> collections.Counter[str]:
    return collections.Counter(
        label for s in stills for label in s.truth.labels[~s.truth.difficult]
    )
