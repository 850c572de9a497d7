"""The default recipe's training: the prior, then TEM and PEM, checked on held-out videos."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from bsn_jax.data.results.reading import Result
from bsn_jax.metrics.recall import evaluate_proposals
from bsn_jax.platforms import jit_for_inference
from bsn_jax.temporal.blind import blind_results
from bsn_jax.temporal.classifier_training import train_classifier
from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.corpus import PIECE_MARK, Example, cut_by_time
from bsn_jax.temporal.grid.config import GridSettings
from bsn_jax.temporal.grid.crops import Cut
from bsn_jax.temporal.grid.losses import Fixed, GridTasks
from bsn_jax.temporal.grid.scorer import EVIDENCE_WEIGHT
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.preparation import continued, prepared, statistics
from bsn_jax.temporal.scoring import Found, calibrated, found_in, uncalibrated
from bsn_jax.threads import meanwhile
from bsn_jax.training import hosts
from bsn_jax.training.fitting import EarlyStopping, Trainer, fit
from bsn_jax.training.tasks import Params, Task

log = logging.getLogger(__name__)

_WEIGHTS = np.linspace(0, 1, 11, dtype=np.float32)
_CHECKS, _PATIENCE = 20, 4
_MOST_HELD_OUT_CROPS, _CROPS_PER_CALL = 512, 8
_FEWEST_TO_HOLD_OUT, _MOST_TO_SCORE = 2, 256
_INSTANCES_PER_PIECE, _MOST_PIECES = 4, 10
_TELLING_WEIGHT, _FEWEST_FINAL_STEPS = 0.5, 300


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


class _Trial(NamedTuple):
    """One way to see the videos, after its validation run."""

    untrained: Model
    tasks: GridTasks
    task: Task
    optimizer: Callable[[int], optax.GradientTransformation]
    """For a number of steps. With the same task, all of them share one compiled program."""
    model: Model
    validation: Validation
    found: Found
    """In the held-out videos, with raw scores."""


def train_grid(
    model: Model, examples: list[Example], trainer: Trainer, start: Model | None
) -> Model:
    share = model.scorer.config.grid.held_out
    if share and sum(bool(len(example.instances)) for example in examples) < _FEWEST_TO_HOLD_OUT:
        examples = [piece for example in examples for piece in _pieces(example)]
    # Videos that the first weights have learned from cannot judge them.
    seen = set(start.facts.videos or [e.id for e in examples]) if start else set()
    examples, held_out, is_unseen = _held_out_last(examples, share, trainer.seed, seen)
    trial = _best_trial(model, examples, held_out, trainer, start if is_unseen else None)
    model, validation = trial.model, trial.validation
    # A classifier that is trained apart comes later, and sees the held-out videos.
    if held_out and "classifier" not in model.params:
        model = calibrated(model, examples[-held_out:][:_MOST_TO_SCORE], trial.found)
    if not validation.weight:
        log.warning("The features did not help on held-out videos: the model relies on its prior.")
    if held_out and validation.weight and is_unseen:
        model = _final_run(model, trial, trainer, validation.step)
    elif validation.weight or "head" in model.params:
        first = continued(trial.untrained, start)
        model = model.with_params(**_networks(first), scaling=first.params["scaling"])
        model = _final_run(model, trial, trainer, 0)
    if model.config.rescale_to or model.scorer.config.grid.position:
        longest = max(len(e.values) * e.timeline.snippet_seconds for e in examples)
        model = model.replace(facts=dataclasses.replace(model.facts, longest_video=longest))
    return train_classifier(model, trial.tasks.cropper.corpus, trainer)


def _best_trial(
    model: Model, examples: list[Example], held_out: int, trainer: Trainer, start: Model | None
) -> _Trial:
    """Tries the videos at their own length. Position comes in only if that clearly wins."""
    given, videos = model.scorer.config, examples[len(examples) - held_out :][:_MOST_TO_SCORE]

    def trial(config: Config) -> _Trial:
        untrained, corpus = prepared(model.replace(config=config), examples, trainer, held_out)
        tasks = GridTasks.create(untrained.scorer, corpus)
        first = _with_prior(continued(untrained, start), tasks, trainer)
        task = tasks.evidence_task("Validation run", first.params, len(examples) - held_out)
        parts = tasks, task, _optimizers(untrained.scorer.config.grid)
        with meanwhile(lambda: _compile_checks(first, tasks, videos[:1], examples)):
            trained, validation = _validation_run(first, *parts, trainer)
        found = found_in(uncalibrated(trained), videos, examples)
        return _Trial(untrained, *parts, trained, validation, found)

    plain = trial(given.filled({"rescale_to": 0}))
    may_rescale = (
        given.rescale_to == "auto" and given.with_step_size(statistics(examples, model)).rescale_to
    )
    may_place = given.grid.position == "auto" and not plain.model.scorer.config.grid.position
    if not (held_out and (may_rescale or may_place)):
        return plain
    ours = _aucs(plain.found.proposals, videos)
    blind = _aucs(blind_results(examples[:-held_out], videos, 100), videos)
    log.info(
        "AUC on %d held-out videos: %.1f; blind, %.1f.", len(videos), ours.mean(), blind.mean()
    )
    # Features that find the events by themselves do so in any video. A model of clips expects an
    # event in each, so it invents some in a long or an empty one.
    if ours.mean() > (blind.mean() + 100) / 2:
        return plain
    if may_rescale:
        theirs = _aucs((rescaled := trial(given)).found.proposals, videos)
        log.info("With the videos rescaled, it is %.1f.", theirs.mean())
        # Where the features say no more than position does, a narrow win is enough.
        is_narrow_win = theirs.mean() > ours.mean() and not _is_clearly_better(ours, blind)
        return rescaled if is_narrow_win or _is_clearly_better(theirs, ours) else plain
    if ours.mean() >= blind.mean():
        return plain
    log.info("Position says more than the features do, so: grid.position=True")
    return trial(plain.model.config.updated({"grid.position": True}))


def _compile_checks(
    model: Model, tasks: GridTasks, videos: list[Example], examples: list[Example]
) -> None:
    """Runs them once, on the cores that are idle while the training step is compiled."""
    if videos and jax.process_count() == 1:  # Several hosts would exchange results out of turn.
        with matrix_precision(model.config.precision):
            _held_out_terms(tasks, model.params, np.arange(1))
            found_in(uncalibrated(model), videos, examples)


def _is_clearly_better(
    one: Float[np.ndarray, "videos"], other: Float[np.ndarray, "videos"]
) -> bool:
    """By a standard error. A few videos estimate that poorly, so they have to show more."""
    gains = one - other
    error = gains.std() / math.sqrt(max(len(gains) - 1, 1))
    return bool(gains.mean() > (1 + 8 / len(gains)) * error)


def _aucs(results: dict[str, Result], videos: list[Example]) -> Float[np.ndarray, "videos"]:
    scores = (evaluate_proposals([video.as_video()], results, budget="fixed") for video in videos)
    return np.array([own.metrics()["AUC"] for own in scores])


def _validation_run(
    model: Model,
    tasks: GridTasks,
    task: Task,
    optimizer: Callable[[int], optax.GradientTransformation],
    trainer: Trainer,
) -> tuple[Model, Validation]:
    """Trains until the videos that the task leaves out stop gaining."""
    steps = resolved(model.scorer.config.grid.steps)
    if not len(crops := np.arange(task.examples, len(tasks.videos))[:_MOST_HELD_OUT_CROPS]):
        return model, Validation(math.nan, 1.0, 0.0, steps)

    def check(record: _Record, step: int, params: Params) -> tuple[_Record, dict[str, float], bool]:
        now = best_weight(step, *_held_out_terms(tasks, model.params | params, crops))
        if now.gain > record.best[0]:
            record = _Record(np.array(now), params, np.array(0))
        else:
            if not record.best[0]:  # The classes may be worth learning, though the evidence isn't.
                record = record._replace(params=params)
            # Evidence that still earns a high weight is not learned by heart, and may yet improve.
            count = 0 if now.weight >= 0.8 else record.checks_without_gain + 1
            record = record._replace(checks_without_gain=np.array(count))
        is_over = record.checks_without_gain >= _PATIENCE and 3 * step >= steps
        return record, {"held_out_gain": now.gain}, bool(is_over)

    start = _Record(np.zeros(len(Validation._fields)), _networks(model), np.array(0))
    stopping = EarlyStopping(start, check)
    _, record = fit(task, start.params, optimizer(steps), steps, trainer, _CHECKS, stopping)
    gain, weight, bias, step = record.best.tolist()
    scale = {"weight": np.array(weight, np.float32), "bias": np.array(bias, np.float32)}
    model = model.with_params(**record.params, **{EVIDENCE_WEIGHT: scale})
    return model, Validation(gain, weight, bias, int(step))


def _final_run(model: Model, trial: _Trial, trainer: Trainer, done: int) -> Model:
    """Trains TEM and PEM on all videos, from weights that have had `done` steps on most."""
    config, validation = model.scorer.config.grid, trial.validation
    # The rate falls to 0 along the way, so it takes twice the steps to get as far.
    steps = min(2 * validation.step, resolved(config.steps)) or resolved(config.steps)
    if validation.weight >= _TELLING_WEIGHT and not config.position:
        # The gain on a few held-out videos can peak early, while the boundaries still improve.
        steps = max(steps, min(_FEWEST_FINAL_STEPS, resolved(config.steps)))
    steps = max(steps - done, math.ceil(steps / 2))
    log.info("Training on all videos for %d steps. PEM's weight is %.1f.", steps, validation.weight)
    task = trial.tasks.on_all_videos(trial.task, "TEM and PEM", model.params)
    params, _ = fit(task, _networks(model), trial.optimizer(steps), steps, trainer)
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
        terms = jit_for_inference(_likelihood_terms, (0,), False)(
            tasks, fixed, corpus.table[rows], cuts
        )
        return tuple(np.asarray(term)[: len(part)] for term in terms)

    parts = np.split(np.arange(len(crops)), range(_CROPS_PER_CALL, len(crops), _CROPS_PER_CALL))
    return [np.concatenate(term) for term in zip(*hosts.spread(terms_of, parts), strict=True)]


def _likelihood_terms(
    tasks: GridTasks, fixed: Fixed, rows: Float[Array, "n window channels"], cuts: Cut
) -> tuple[Array, ...]:
    terms = functools.partial(tasks.likelihood_terms, fixed, weights=jnp.asarray(_WEIGHTS))
    return jax.vmap(terms)(rows, cuts)


def _networks(model: Model) -> Params:
    return {name: model.params[name] for name in ("tem", "pem", "head") if name in model.params}


def _optimizers(config: GridSettings) -> Callable[[int], optax.GradientTransformation]:
    """AdamW with a warm-up and a cosine decay, whose number of steps is a part of its state."""
    adamw = optax.adamw(config.learning_rate, weight_decay=config.weight_decay)
    # On one vector, the update is a few kernels to compile, and not a few for each weight.
    inner = optax.flatten(optax.chain(optax.clip_by_global_norm(5.0), adamw))

    def update(gradients: Params, state: Any, params: Any = None) -> tuple[Params, Any]:
        done, steps, inner_state = state
        updates, inner_state = inner.update(gradients, inner_state, params)
        warmup = steps // 20
        decayed = (1 + jnp.cos(jnp.pi * (done - warmup) / (steps + 1 - warmup))) / 2
        share = jnp.where(done < warmup, done / jnp.maximum(warmup, 1), decayed)
        return optax.tree.scale(share, updates), (done + 1, steps, inner_state)

    return lambda steps: optax.GradientTransformation(
        lambda params: (jnp.int32(0), jnp.int32(steps), inner.init(params)), update
    )


def _pieces(example: Example) -> list[Example]:
    """A lone recording is held out by time, if it has enough instances for that."""
    count = min(len(example.instances) // _INSTANCES_PER_PIECE, _MOST_PIECES)
    return cut_by_time(example, count) if count > 1 else [example]


def _held_out_last(
    examples: list[Example], share: float, seed: int, seen: set[str]
) -> tuple[list[Example], int, bool]:
    """The examples with a random share at the end, how many those are, and if none is `seen`."""
    annotated = [index for index, example in enumerate(examples) if len(example.instances)]
    if not share or len(annotated) < _FEWEST_TO_HOLD_OUT:
        return examples, 0, True
    count = max(round(share * len(annotated)), 1)
    unseen = [i for i in annotated if examples[i].id.partition(PIECE_MARK)[0] not in seen]
    is_unseen = len(unseen) >= max(count, _FEWEST_TO_HOLD_OUT)
    last = np.random.default_rng(seed).permutation(unseen if is_unseen else annotated)[:count]
    order = [*np.setdiff1d(np.arange(len(examples)), last), *last]
    return [examples[index] for index in order], count, is_unseen
