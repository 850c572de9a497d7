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

from bsn_jax.temporal.config import GridConfig, resolved
from bsn_jax.temporal.corpus import Corpus
from bsn_jax.temporal.grid.crops import Cut
from bsn_jax.temporal.grid.losses import Fixed, GridTasks
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.scorer import GridScorer
from bsn_jax.training import hosts
from bsn_jax.training.fitting import EarlyStopping, Trainer, fit
from bsn_jax.training.tasks import Params

log = logging.getLogger(__name__)

_WEIGHTS = np.linspace(0, 1, 11, dtype=np.float32)
_CHECKS, _PATIENCE = 20, 4
_MOST_HELD_OUT_CROPS, _CROPS_PER_CALL = 512, 8


class Trust(NamedTuple):
    """How much of the evidence to believe, judged on videos that it was not trained on."""

    gain: float
    """Nats an instance over the prior alone, less one standard error."""
    weight: float
    bias: float
    step: int


class _Notes(NamedTuple):
    best: Float[np.ndarray, "4"]
    """The fields of the best `Trust` so far."""
    params: Params
    worse: Int[np.ndarray, ""]


def rehearse(model: Model, corpus: Corpus, held_out: int, trainer: Trainer) -> tuple[Model, Trust]:
    """Fits the prior. Then trains without the last `held_out` videos, until those stop gaining."""
    config, tasks = model.config.grid, _tasks(model, corpus)
    model, steps = _with_prior(model, tasks, trainer), resolved(config.steps)
    if not held_out:
        return model, Trust(math.nan, 1.0, 0.0, steps)
    task = tasks.evidence_task("Rehearsal", model.params, len(corpus.examples) - held_out)
    crops = np.arange(task.examples, len(tasks.videos))[:_MOST_HELD_OUT_CROPS]

    def check(notes: _Notes, step: int, params: Params) -> tuple[_Notes, dict[str, float], bool]:
        trust = best_trust(step, *_held_out_terms(tasks, model.params | params, crops))
        if trust.gain > notes.best[0]:
            notes = _Notes(np.array(trust), params, np.array(0))
        else:
            # Evidence that is still trusted has not been learned by heart, and may yet improve.
            notes = notes._replace(worse=np.array(0 if trust.weight >= 0.8 else notes.worse + 1))
        is_over = notes.worse >= _PATIENCE and 3 * step >= steps
        return notes, {"held_out_gain": trust.gain}, bool(is_over)

    watch = EarlyStopping(
        _Notes(np.zeros(len(Trust._fields)), _networks(model), np.array(0)), check
    )
    _, notes = fit(
        task, _networks(model), _optimizer(config, steps), steps, trainer, _CHECKS, watch
    )
    gain, weight, bias, step = notes.best.tolist()
    trust = {"weight": np.array(weight, np.float32), "bias": np.array(bias, np.float32)}
    params = model.params | notes.params | {"trust": trust}
    return model.replace(params=params), Trust(gain, weight, bias, int(step))


def train_on_all(model: Model, corpus: Corpus, trust: Trust, trainer: Trainer) -> Model:
    """Trains TEM and PEM afresh, for as long as the rehearsal found useful."""
    if not trust.weight:
        log.warning("The features did not help on held-out videos: the model relies on its prior.")
        return model
    config = model.config.grid
    # The rate falls to 0 along the way, so it takes twice the steps to get as far.
    steps = min(2 * trust.step, resolved(config.steps))
    log.info("Training on all videos for %d steps, with a trust of %.1f.", steps, trust.weight)
    task = _tasks(model, corpus).evidence_task("TEM and PEM", model.params, len(corpus.examples))
    fresh = Model.create(
        model.config, model.input_kind, model.channels, trainer.seed, model.classes
    )
    params, _ = fit(task, _networks(fresh), _optimizer(config, steps), steps, trainer)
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


def _with_prior(model: Model, tasks: GridTasks, trainer: Trainer) -> Model:
    config = model.config.grid
    # A prior over duration alone is one curve, and quickly found.
    steps = config.prior_steps if config.position else math.ceil(config.prior_steps / 5)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, steps))
    prior, _ = fit(
        tasks.prior_task(model.params), model.params["prior"], optimizer, steps, trainer, 2
    )
    return model.replace(params=model.params | {"prior": prior})


def _held_out_terms(
    tasks: GridTasks, params: Params, crops: Int[np.ndarray, "n"]
) -> list[np.ndarray]:
    corpus = tasks.cropper.corpus
    fixed = jax.device_put(Fixed(corpus.truth, params))
    # Unstretched, and spread evenly by the golden ratio.
    draws = np.column_stack([np.full(len(crops), 0.5), crops * 0.618034 % 1])

    def terms_of(part: np.ndarray) -> tuple[np.ndarray, ...]:
        padded = np.resize(part, _CROPS_PER_CALL)
        rows, cuts = tasks.select(crops[padded], draws[padded])
        terms = _likelihood_terms(tasks, fixed, corpus.table[rows], cuts)
        return tuple(np.asarray(term)[: len(part)] for term in terms)

    parts = np.split(np.arange(len(crops)), range(_CROPS_PER_CALL, len(crops), _CROPS_PER_CALL))
    return [np.concatenate(term) for term in zip(*hosts.spread(terms_of, parts), strict=True)]


@functools.partial(jax.jit, static_argnums=0)
def _likelihood_terms(
    tasks: GridTasks, fixed: Fixed, rows: Float[Array, "n window channels"], cuts: Cut
) -> tuple[Array, ...]:
    terms = functools.partial(tasks.likelihood_terms, fixed, weights=jnp.asarray(_WEIGHTS))
    return jax.vmap(terms)(rows, cuts)


def _tasks(model: Model, corpus: Corpus) -> GridTasks:
    return GridTasks.create(GridScorer(model.config, model.input_kind), corpus)


def _networks(model: Model) -> Params:
    return {name: model.params[name] for name in ("tem", "pem")}


def _optimizer(config: GridConfig, steps: int) -> optax.GradientTransformation:
    warmup = steps // 20
    schedule = optax.warmup_cosine_decay_schedule(0, config.learning_rate, warmup, steps + 1)
    adamw = optax.adamw(schedule, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(5.0), adamw)
