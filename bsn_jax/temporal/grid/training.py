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

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.metrics.recall import evaluate_proposals
from bsn_jax.temporal.blind import blind_results
from bsn_jax.temporal.classifier_training import train_classifier
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.corpus import Corpus, Example, prepared
from bsn_jax.temporal.grid.config import GridSettings
from bsn_jax.temporal.grid.crops import Cut
from bsn_jax.temporal.grid.losses import Fixed, GridTasks
from bsn_jax.temporal.grid.scorer import EVIDENCE_WEIGHT
from bsn_jax.temporal.model import Model
from bsn_jax.training import hosts
from bsn_jax.training.fitting import EarlyStopping, Trainer, fit
from bsn_jax.training.tasks import Params

log = logging.getLogger(__name__)

_WEIGHTS = np.linspace(0, 1, 11, dtype=np.float32)
_CHECKS, _PATIENCE = 20, 4
_MOST_HELD_OUT_CROPS, _CROPS_PER_CALL = 512, 8
_FEWEST_TO_HOLD_OUT, _MOST_TO_SCORE = 2, 256


class Validation(NamedTuple):
    """How useful PEM's evidence is on videos that it was not trained on."""

    gain: float
    """The log-likelihood of an instance over that under the prior, less one standard error."""
    weight: float
    bias: float
    step: int


class _Record(NamedTuple):
    best: Float[np.ndarray, "4"]
    """The fields of the best `Validation` so far."""
    params: Params
    checks_without_gain: Int[np.ndarray, ""]


def train_grid(model: Model, examples: list[Example], trainer: Trainer) -> Model:
    given = model.scorer.config.grid
    examples, held_out = _held_out_last(examples, given.held_out, trainer.seed)
    untrained, corpus = prepared(model, examples, trainer)
    model, validation = _validation_run(untrained, corpus, held_out, trainer)
    may_add_position = given.position == "auto" and not model.scorer.config.grid.position
    if may_add_position and held_out and _loses_to_blind(model, examples, held_out):
        log.info("Position says more than the features do, so: grid.position=True")
        placed = untrained.replace(config=untrained.config.updated({"grid.position": True}))
        placed = placed.initialised(trainer.seed).with_params(scaling=untrained.params["scaling"])
        model, validation = _validation_run(placed, corpus, held_out, trainer)
    if validation.weight:
        model = _final_run(model.with_params(**_networks(untrained)), corpus, validation, trainer)
    else:
        log.warning("The features did not help on held-out videos: the model relies on its prior.")
    return train_classifier(model, corpus, trainer)


def _validation_run(
    model: Model, corpus: Corpus, held_out: int, trainer: Trainer
) -> tuple[Model, Validation]:
    """Fits the prior. Then trains without the last `held_out` videos, until those stop gaining."""
    config, tasks = model.scorer.config.grid, GridTasks.create(model.scorer, corpus)
    model, steps = _with_prior(model, tasks, trainer), resolved(config.steps)
    if not held_out:
        return model, Validation(math.nan, 1.0, 0.0, steps)
    task = tasks.evidence_task("Validation run", model.params, len(corpus.examples) - held_out)
    crops = np.arange(task.examples, len(tasks.videos))[:_MOST_HELD_OUT_CROPS]

    def check(record: _Record, step: int, params: Params) -> tuple[_Record, dict[str, float], bool]:
        now = best_weight(step, *_held_out_terms(tasks, model.params | params, crops))
        if now.gain > record.best[0]:
            record = _Record(np.array(now), params, np.array(0))
        else:
            # Evidence that still earns a high weight is not learned by heart, and may yet improve.
            count = 0 if now.weight >= 0.8 else record.checks_without_gain + 1
            record = record._replace(checks_without_gain=np.array(count))
        is_over = record.checks_without_gain >= _PATIENCE and 3 * step >= steps
        return record, {"held_out_gain": now.gain}, bool(is_over)

    start = _Record(np.zeros(len(Validation._fields)), _networks(model), np.array(0))
    optimizer, stopping = _optimizer(config, steps), EarlyStopping(start, check)
    _, record = fit(task, start.params, optimizer, steps, trainer, _CHECKS, stopping)
    gain, weight, bias, step = record.best.tolist()
    scale = {"weight": np.array(weight, np.float32), "bias": np.array(bias, np.float32)}
    model = model.with_params(**record.params, **{EVIDENCE_WEIGHT: scale})
    return model, Validation(gain, weight, bias, int(step))


def _final_run(model: Model, corpus: Corpus, validation: Validation, trainer: Trainer) -> Model:
    """Trains TEM and PEM on all videos, for as long as the validation run found useful."""
    config, tasks = model.scorer.config.grid, GridTasks.create(model.scorer, corpus)
    # The rate falls to 0 along the way, so it takes twice the steps to get as far.
    steps = min(2 * validation.step, resolved(config.steps))
    log.info("Training on all videos for %d steps. PEM's weight is %.1f.", steps, validation.weight)
    task = tasks.evidence_task("TEM and PEM", model.params, len(corpus.examples))
    params, _ = fit(task, _networks(model), _optimizer(config, steps), steps, trainer)
    return model.with_params(**params)


def best_weight(
    step: int,
    instances: Float[np.ndarray, "crops"],
    evidence: Float[np.ndarray, "crops"],
    expected: Float[np.ndarray, "crops weights"],
) -> Validation:
    """The weight that makes the crops likeliest, each with the bias that gets their count right."""
    count = max(float(instances.sum()), 1e-6)
    with np.errstate(all="ignore"):
        scale = count / expected.sum(axis=0, dtype=np.float64)
        likelihood = np.outer(evidence, _WEIGHTS) + np.outer(instances, np.log(scale))
        gains = likelihood - expected * scale
        gains -= gains[:, :1].copy()
        sure = (gains.sum(axis=0) - gains.std(axis=0) * math.sqrt(len(gains))) / count
    best = int(np.nan_to_num(sure, nan=-np.inf).argmax())
    return Validation(float(sure[best]), float(_WEIGHTS[best]), float(np.log(scale[best])), step)


def _with_prior(model: Model, tasks: GridTasks, trainer: Trainer) -> Model:
    config = model.scorer.config.grid
    # A prior over duration alone is one curve, and quickly found.
    steps = config.prior_steps if config.position else math.ceil(config.prior_steps / 5)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, steps))
    prior, _ = fit(
        tasks.prior_task(model.params), model.params["prior"], optimizer, steps, trainer, 2
    )
    return model.with_params(prior=prior)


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


def _networks(model: Model) -> Params:
    return {name: model.params[name] for name in ("tem", "pem")}


def _optimizer(config: GridSettings, steps: int) -> optax.GradientTransformation:
    warmup = steps // 20
    schedule = optax.warmup_cosine_decay_schedule(0, config.learning_rate, warmup, steps + 1)
    adamw = optax.adamw(schedule, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(5.0), adamw)


def _held_out_last(examples: list[Example], share: float, seed: int) -> tuple[list[Example], int]:
    """The examples with a random share of the annotated ones at the end, and how many those are."""
    annotated = [index for index, example in enumerate(examples) if len(example.instances)]
    if not share or len(annotated) < _FEWEST_TO_HOLD_OUT:
        return examples, 0
    count = max(round(share * len(annotated)), 1)
    last = np.random.default_rng(seed).permutation(annotated)[:count]
    order = [*np.setdiff1d(np.arange(len(examples)), last), *last]
    return [examples[index] for index in order], count


def _loses_to_blind(model: Model, examples: list[Example], held_out: int) -> bool:
    training, videos = examples[:-held_out], examples[-held_out:][:_MOST_TO_SCORE]
    truth = [
        Video(e.id, None, Timing(), e.timeline.to_seconds(e.instances), e.labels) for e in videos
    ]

    def auc(results: dict[str, Result]) -> float:
        return evaluate_proposals(truth, results, budget="fixed").metrics()["AUC"]

    ours = auc(dict(hosts.in_rounds(model.rank_sequences, videos)))
    blind = auc(blind_results(training, videos, 100))
    log.info("AUC on %d held-out videos: %.2f; blind, %.2f.", held_out, ours, blind)
    return ours < blind
