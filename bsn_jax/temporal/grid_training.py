"""The default recipe's training: the prior, then TEM and PEM, checked on held-out videos."""

import functools
import logging
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from bsn_jax.temporal.config import GridConfig, chosen
from bsn_jax.temporal.corpus import Example
from bsn_jax.temporal.grid_tasks import Data, GridTasks
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.scorers import GridScorer
from bsn_jax.training.loop import Params, fit, train_steps

log = logging.getLogger(__name__)

_WEIGHTS = np.linspace(0, 1, 11, dtype=np.float32)
_CHECKS, _PATIENCE = 20, 4
_MOST_HELD_OUT_CROPS = 512


class Trust(NamedTuple):
    """How much of the evidence to believe, judged on videos that it was not trained on."""

    gain: float
    """Nats an instance over the prior alone, less one standard error."""
    weight: float
    bias: float
    step: int


def rehearse(
    model: Model, examples: list[Example], held_out: int, seed: int
) -> tuple[Model, Trust]:
    """Fits the prior. Then trains without the last `held_out` videos, until those stop gaining."""
    config, tasks = model.config.grid, _tasks(model, examples)
    steps = chosen(config.steps)
    # A prior over duration alone is one curve, and quickly found.
    prior_steps = config.prior_steps if config.position else math.ceil(config.prior_steps / 5)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, prior_steps))
    prior = fit(
        tasks.prior_task(model.params),
        model.params["prior"],
        optimizer,
        prior_steps,
        seed,
        reports=2,
    )
    model = model.replace(params=model.params | {"prior": prior})
    if not held_out:
        return model, Trust(math.nan, 1.0, 0.0, steps)
    task = tasks.evidence_task(model.params, len(examples) - held_out)
    crops = np.arange(task.examples, len(tasks.videos))[:_MOST_HELD_OUT_CROPS]
    best, best_params, worse = Trust(0.0, 0.0, 0.0, 0), model.params, 0
    for progress in train_steps(
        task, _networks(model), _optimizer(config, steps), steps, seed, reports=_CHECKS
    ):
        params = model.params | progress.params
        terms = jax.device_get(_likelihood_terms(tasks, tasks.data(params), crops))
        trust = best_trust(progress.step, *terms)
        log.info(
            "Rehearsal  step %d/%d  loss %.4f  held-out gain %.3f",
            *(progress.step, steps, progress.loss, trust.gain),
        )
        worse = 0 if trust.gain > best.gain or trust.weight >= 0.8 else worse + 1
        if trust.gain > best.gain:
            best, best_params = trust, params
        if worse >= _PATIENCE and 3 * progress.step >= steps:
            break
    return _trusting(model.replace(params=best_params), best), best


def train_on_all(model: Model, examples: list[Example], trust: Trust, seed: int) -> Model:
    """Trains TEM and PEM afresh, for as long as the rehearsal found useful."""
    if not trust.weight:
        log.warning("The features did not help on held-out videos: the model relies on its prior.")
        return model
    config = model.config.grid
    # The rate falls to 0 along the way, so it takes twice the steps to get as far.
    steps = min(2 * trust.step, chosen(config.steps))
    log.info("Training on all videos for %d steps, with a trust of %.1f.", steps, trust.weight)
    task = _tasks(model, examples).evidence_task(model.params, len(examples))
    fresh = Model.create(model.config, model.takes, model.channels, seed)
    params = fit(task, _networks(fresh), _optimizer(config, steps), steps, seed)
    return model.replace(params=model.params | params)


def best_trust(
    step: int,
    instances: Float[np.ndarray, "crops"],
    evidence: Float[np.ndarray, "crops"],
    expected: Float[np.ndarray, "crops weights"],
) -> Trust:
    """The weight that makes the crops likeliest, each with the bias that gets their count right."""
    count = max(float(instances.sum()), 1e-6)
    with np.errstate(all="ignore"):
        scale = count / expected.sum(axis=0, dtype=np.float64)
        likelihood = np.outer(evidence, _WEIGHTS) + np.outer(instances, np.log(scale))
        gains = likelihood - expected * scale
        gains -= gains[:, :1].copy()
        sure = (gains.sum(axis=0) - gains.std(axis=0) * math.sqrt(len(gains))) / count
    best = int(np.nan_to_num(sure, nan=-np.inf).argmax())
    return Trust(float(sure[best]), float(_WEIGHTS[best]), float(np.log(scale[best])), step)


@functools.partial(jax.jit, static_argnums=0)
def _likelihood_terms(
    tasks: GridTasks, data: Data, crops: Int[Array, "crops"]
) -> tuple[Array, ...]:
    terms = functools.partial(tasks.likelihood_terms, data, weights=jnp.asarray(_WEIGHTS))
    return jax.lax.map(terms, crops)


def _tasks(model: Model, examples: list[Example]) -> GridTasks:
    return GridTasks.create(GridScorer(model.config, model.takes), examples)


def _networks(model: Model) -> Params:
    return {name: model.params[name] for name in ("tem", "pem")}


def _trusting(model: Model, trust: Trust) -> Model:
    values = {"weight": jnp.float32(trust.weight), "bias": jnp.float32(trust.bias)}
    return model.replace(params=model.params | {"trust": values})


def _optimizer(config: GridConfig, steps: int) -> optax.GradientTransformation:
    warmup = steps // 20
    schedule = optax.warmup_cosine_decay_schedule(0, config.learning_rate, warmup, steps + 1)
    adamw = optax.adamw(schedule, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(5.0), adamw)
