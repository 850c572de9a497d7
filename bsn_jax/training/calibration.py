"""What the score of an event or a box says about its being right, learned from held-out data."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.ops.proposals import Detections

_PRIOR_DEVIATIONS = np.array([1.0, 1.5])
"""How far the slope and the bias may lie from their defaults. A few videos may hold no mistake."""
_NEWTON_STEPS = 50
LEAST_SLOPE = 0.1
"""The order of the rows has to stay."""


class Calibration(NamedTuple):
    """A row is right with the chance σ(slope × log score + bias). Rows below `cut` go."""

    slope: Any = 2.0
    bias: Any = 2.0
    cut: Any = 0.4

    def chances(self, found: Detections) -> Detections:
        """Turns the rows' scores into probabilities."""
        logits = self.slope * jnp.log(jnp.maximum(found.scores, 1e-30)) + self.bias
        return found._replace(scores=jnp.where(found.valid, jax.nn.sigmoid(logits), 0))

    def of_logs(self, log_scores: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
        """Turns the logs of scores into probabilities, on the host."""
        return _sigmoid(self.slope * log_scores + self.bias)

    def likely(self, events: Detections) -> Detections:
        """Leaves valid the events that pass the cut, with probabilities for scores."""
        events = self.chances(events)
        return events._replace(valid=events.valid & (events.scores >= self.cut))


DEFAULT_CALIBRATION = Calibration()
"""It serves wherever training had no held-out videos to learn from."""
UNCUT = Calibration(1.0, 0.0, 0.0)
"""Keeps every event, and the log-odds that it gives are the logs of the scores."""


def fit_calibration(
    log_scores: Float[np.ndarray, "n"],
    hits: Bool[np.ndarray, "n"],
    instances: int,
    least_slope: float = LEAST_SLOPE,
) -> Calibration:
    """Fits Platt's scaling, drawn towards the default, with the cut that gives the best F1."""
    inputs = np.column_stack([log_scores, np.ones(len(hits))])
    usual = np.array(Calibration()[:2])
    if (weights := _logistic_fit(inputs, hits, usual, _PRIOR_DEVIATIONS))[0] < least_slope:
        held = np.array([least_slope, usual[1]]), _PRIOR_DEVIATIONS * [1e-6, 1]
        weights = _logistic_fit(inputs, hits, *held)
    chances = _sigmoid(inputs @ weights)
    # A row raises F1 if its chance is over half the best F1 (Lipton et al., 2014). That cut
    # rests on all rows, where the place of the peak rests on the few around it.
    found = hits[np.argsort(-chances)].cumsum()
    cut = (found / (np.arange(1, len(hits) + 1) + instances)).max(initial=0) or Calibration().cut
    return Calibration(float(weights[0]), float(weights[1]), float(cut))


def _logistic_fit(
    inputs: Float[np.ndarray, "n 2"],
    hits: Bool[np.ndarray, "n"],
    means: Float[np.ndarray, "2"],
    deviations: Float[np.ndarray, "2"],
) -> Float[np.ndarray, "2"]:
    """Finds the likeliest weights under a normal prior, by Newton's method."""
    weights, stiffness = means.copy(), np.diag(deviations**-2)
    for _ in range(_NEWTON_STEPS):
        chances = _sigmoid(inputs @ weights)
        gradient = inputs.T @ (chances - hits) + stiffness @ (weights - means)
        step = np.linalg.solve(inputs.T * (chances * (1 - chances)) @ inputs + stiffness, gradient)
        weights -= step / max(math.hypot(*step), 1)  # Far from the best, a full step overshoots.
    return weights


def _sigmoid(logits: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
    return (1 + np.tanh(logits / 2)) / 2
