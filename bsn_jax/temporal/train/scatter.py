"""Learns how early or late people mark an instant, from videos that the network has not seen.

The training videos cannot tell, since the network learns their marks by heart.
"""

import collections
import logging

import numpy as np

from bsn_jax.data.annotations.points import are_points
from bsn_jax.errors import some_of
from bsn_jax.metrics.events import comparable, matched
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.inputs import snippets_per_step
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.scoring import predictions, uncalibrated

log = logging.getLogger(__name__)

FIRST_SCATTER, _LEAST_SCATTER = 1.5, 0.3
"""These are standard deviations, in steps."""
_DEVIATIONS_PER_MEDIAN = 1.65
"""This is the ratio of a logistic distribution's deviation to its median distance."""
_FEWEST_MARKS = 10
"""A class with fewer held-out marks has the scatter of all."""
_DEVIATIONS_IN_TOLERANCE = 2


def with_measured_scatter(model: Model, videos: list[Example]) -> Model:
    """Sets each point class's scatter and, if it is `auto`, a tolerance that allows for it."""
    config, names = model.config, model.point_classes or ("",)
    assert isinstance(config, GridConfig)
    gap, errors, step_seconds = resolved(config.points.gap), collections.defaultdict(list), []
    # The widest smoothing gives one peak for an event, however vague its time.
    found = predictions(uncalibrated(_with_scatter(model, [gap] * len(names))), videos).events
    for video in videos:
        step = video.timeline.snippet_seconds * snippets_per_step(config, len(video.values))
        marks, rows = video.of_kind(points=True), found[video.id]
        pair = comparable(marks.as_video(), rows.at(are_points(rows.segments)), labelled=False)
        taken = matched(*pair, np.ones(1), step * gap / 2)[:, 0]
        for row in np.flatnonzero(taken >= 0):
            seconds = abs(pair[1].segments[row, 0] - pair[0].segments[taken[row], 0])
            errors[marks.labels[taken[row]]].append(seconds / step)
        step_seconds.append(step)
    if not (pooled := [error for some in errors.values() for error in some]):
        return model
    medians = [np.median(errors[k] if len(errors[k]) >= _FEWEST_MARKS else pooled) for k in names]
    scatter = _DEVIATIONS_PER_MEDIAN * np.array(medians)
    seconds = scatter * np.median(step_seconds)
    log.info(
        "Held-out marks lie around the points that were found with a deviation of %s.",
        some_of((f"{s:.2g} s{k and f' ({k})'}" for k, s in zip(names, seconds, strict=True)), 12),
    )
    wanted = float(f"{_DEVIATIONS_IN_TOLERANCE * np.median(seconds):.1g}")
    config = config.filled({"points.tolerance": max(wanted, config.tolerance)})
    return _with_scatter(model.replace(config=config), scatter.clip(min=_LEAST_SCATTER).tolist())


def _with_scatter(model: Model, scatter: list[float]) -> Model:
    prior = model.params["prior"]
    points = prior["points"] | {"scatter": np.array(scatter, np.float32)}
    return model.with_params(prior=prior | {"points": points})
