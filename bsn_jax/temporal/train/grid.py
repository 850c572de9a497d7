"""The default recipe's training: the prior, then TEM and PEM, checked on held-out videos."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from bsn_jax.data.results.result import Result
from bsn_jax.metrics.recall import evaluate_proposals
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.grid.config import GridConfig, GridSettings
from bsn_jax.temporal.grid.scorer import GridScorer
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.train.blind import blind_results
from bsn_jax.temporal.train.corpus import Example
from bsn_jax.temporal.train.grid_tasks import GridTasks
from bsn_jax.temporal.train.preparation import continued, prepared, statistics
from bsn_jax.temporal.train.scoring import (
    Predictions,
    calibrated,
    predictions,
    predictor_for,
    uncalibrated,
)
from bsn_jax.temporal.train.validation import (
    Split,
    Validation,
    compile_check,
    held_out_last,
    trained_params,
    validation_run,
)
from bsn_jax.threads import meanwhile
from bsn_jax.training.fitting import Trainer, fit
from bsn_jax.training.tasks import Params, Task

log = logging.getLogger(__name__)

_MAX_VIDEOS_TO_SCORE = 256
_TELLING_WEIGHT, _FEWEST_FINAL_STEPS = 0.5, 300


class _Trial(NamedTuple):
    """One way to see the videos, after its validation run."""

    untrained: Model
    tasks: GridTasks
    task: Task
    optimizer: Callable[[int], optax.GradientTransformation]
    """It takes a number of steps. With the same task, all numbers share one compiled program."""
    model: Model
    validation: Validation
    found: Predictions
    """The results for the held-out videos, with raw scores."""


def train_grid(
    model: Model, config: GridConfig, examples: list[Example], trainer: Trainer, start: Model | None
) -> Model:
    """Trains a model that has this config and no weights yet, from `start` if there is one."""
    split = held_out_last(examples, config.grid.held_out, trainer.seed, start)
    trial = _best_trial(model, config, split, trainer, start if split.is_unseen else None)
    model, validation = trial.model, trial.validation
    if split.held_out:
        model = calibrated(model, _videos_to_score(split), trial.found)
    if not validation.weight:
        log.warning("The features did not help on held-out videos: the model relies on its prior.")
    if split.held_out and validation.weight and split.is_unseen:
        model = _final_run(model, trial, trainer, validation.step)
    elif validation.weight or "head" in model.params:
        first = continued(trial.untrained, start)
        model = model.with_params(**trained_params(first), scaling=first.params["scaling"])
        model = _final_run(model, trial, trainer, 0)
    if model.config.rescale_to or trial.tasks.scorer.config.grid.position:
        seconds = (len(e.values) * e.timeline.snippet_seconds for e in split.examples)
        model = model.with_facts(longest_video=max(seconds))
    return model


def _videos_to_score(split: Split) -> list[Example]:
    return split.examples[len(split.examples) - split.held_out :][:_MAX_VIDEOS_TO_SCORE]


def _best_trial(
    model: Model, given: GridConfig, split: Split, trainer: Trainer, start: Model | None
) -> _Trial:
    """Tries the videos without rescaling. Position comes in only if that clearly wins."""
    (examples, held_out, _), videos = split, _videos_to_score(split)

    def trial(config: GridConfig) -> _Trial:
        untrained, corpus = prepared(model.replace(config=config), examples, trainer, held_out)
        scorer = untrained.scorer
        assert isinstance(scorer, GridScorer)
        tasks = GridTasks.create(scorer, corpus)
        first = _with_prior(continued(untrained, start), tasks, trainer)
        task = tasks.evidence_task("Validation run", first.params, len(examples) - held_out)
        parts = tasks, task, _optimizers(scorer.config.grid)
        with meanwhile(lambda: _compile_checks(first, tasks, videos)):
            trained, validation = validation_run(first, *parts, trainer)
        found = predictions(uncalibrated(trained), videos)
        return _Trial(untrained, *parts, trained, validation, found)

    plain = trial(given.filled({"rescale_to": 0}))
    may_rescale = (
        given.rescale_to == "auto" and given.with_step_size(statistics(examples, model)).rescale_to
    )
    may_place = given.grid.position == "auto" and not plain.tasks.scorer.config.grid.position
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
    return trial(plain.tasks.scorer.config.updated({"grid.position": True}))


def _compile_checks(model: Model, tasks: GridTasks, videos: list[Example]) -> None:
    """Compiles on the cores that are idle while the training step is compiled and run."""
    if videos:
        with matrix_precision(model.config.precision):
            compile_check(model, tasks)
            predictor_for(uncalibrated(model)).warm_up([len(video.values) for video in videos])


def _is_clearly_better(
    one: Float[np.ndarray, "videos"], other: Float[np.ndarray, "videos"]
) -> bool:
    """Asks for a gain of a standard error, or more of few videos, which estimate that poorly."""
    gains = one - other
    error = gains.std() / math.sqrt(max(len(gains) - 1, 1))
    return bool(gains.mean() > (1 + 8 / len(gains)) * error)


def _aucs(results: dict[str, Result], videos: list[Example]) -> Float[np.ndarray, "videos"]:
    scores = (evaluate_proposals([video.as_video()], results, budget="fixed") for video in videos)
    return np.array([recall.metrics()["AUC"] for recall in scores])


def _final_run(model: Model, trial: _Trial, trainer: Trainer, done: int) -> Model:
    """Trains TEM and PEM on all videos, from weights that have had `done` steps on most."""
    config, validation = trial.tasks.scorer.config.grid, trial.validation
    # The rate falls to 0 along the way, so it takes twice the steps to get as far.
    steps = min(2 * validation.step, resolved(config.steps)) or resolved(config.steps)
    if validation.weight >= _TELLING_WEIGHT and not config.position:
        # The gain on a few held-out videos can peak early, while the boundaries still improve.
        steps = max(steps, min(_FEWEST_FINAL_STEPS, resolved(config.steps)))
    steps = max(steps - done, math.ceil(steps / 2))
    log.info("Training on all videos for %d steps. PEM's weight is %.1f.", steps, validation.weight)
    task = trial.tasks.on_all_videos(trial.task, "TEM and PEM", model.params)
    params, _ = fit(task, trained_params(model), trial.optimizer(steps), steps, trainer)
    return model.with_params(**params)


def _with_prior(model: Model, tasks: GridTasks, trainer: Trainer) -> Model:
    config = tasks.scorer.config.grid
    # A prior over duration alone is one curve, and quickly found.
    steps = config.prior_steps if config.position else math.ceil(config.prior_steps / 5)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, steps))
    prior, _ = fit(
        tasks.prior_task(model.params), model.params["prior"], optimizer, steps, trainer, 2
    )
    return model.with_params(prior=prior)


def _optimizers(config: GridSettings) -> Callable[[int], optax.GradientTransformation]:
    """Makes AdamW with a warm-up and a cosine decay, whose number of steps is in its state."""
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
