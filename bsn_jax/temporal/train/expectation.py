"""What the held-out videos say that `detect` will give, in sentences."""

import math

from bsn_jax.data.annotations.videos import classes_of
from bsn_jax.errors import some_of
from bsn_jax.temporal.model import Model

_DEVIATIONS = 1.96
"""The ranges hold the true share in 95% of cases, if the instances are independent."""
_LEARNED = 20
"""A class with a lower F1 on the held-out videos counts as not learned."""


def expectation(model: Model) -> str:
    figures, cut = model.facts.held_out, " and ".join(_cuts(model))
    if not figures:
        return (
            f"No videos were held out, so events have the fixed cut of {cut}, and how many "
            "of them are right is not known."
        )
    precision, recall = figures["precision@0.5"], figures["recall@0.5"]
    instances = model.facts.held_out_instances
    rows = instances * recall / precision if precision else 0
    sentences = [
        f"Events are the rows from a score of {cut}.",
        f"On videos like those in training, expect a precision of {_range(precision, rows)} and a "
        f"recall of {_range(recall, instances)}, going by {instances} held-out instances.",
    ]
    if model.network.kinds.point_classes:
        sentences.append(f"That counts a point as right within {model.config.tolerance:g} s.")
    if len(classes := classes_of(model.classes)) > 1:
        by_class = {name: figures.get(f"F1/{name}") for name in classes}
        if failed := [name for name, f1 in by_class.items() if f1 is not None and f1 < _LEARNED]:
            sentences.append(f"These classes were hardly learned: {some_of(failed, 12)}.")
        if unknown := [name for name, f1 in by_class.items() if f1 is None]:
            sentences.append(f"These had no held-out instance to check: {some_of(unknown, 12)}.")
    return " ".join(sentences)


def _cuts(model: Model) -> list[str]:
    segments, points = (f"{kind.cut:.2f}" for kind in (model.calibration, model.point_calibration))
    if all(kinds := model.network.kinds):
        return [f"{segments} for segments", f"{points} for points"]
    return [segments if kinds.has_segments else points]


def _range(percent: float, count: float) -> str:
    """Gives a share with its score interval (Wilson, 1927)."""
    hits, prior = percent / 100 * count, _DEVIATIONS**2
    centre = (hits + prior / 2) / (count + prior)
    reach = _DEVIATIONS * math.sqrt(hits * (1 - percent / 100) + prior / 4) / (count + prior)
    return f"{percent:.0f}% ({abs(centre - reach):.0%} to {centre + reach:.0%})"
