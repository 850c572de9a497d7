"""The default recipe's training: the prior, then TEM and PEM, checked on held-out videos."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bsn_jax.encoders.encoder import Encoder
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.grid.config import GridSettings
from bsn_jax.temporal.grid.scorer import GridScorer
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.train.blanks import blanks, unrelated
from bsn_jax.temporal.train.corpus import Corpus
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.grid_tasks import GridTasks
from bsn_jax.temporal.train.holding_out import Split, hold_out
from bsn_jax.temporal.train.preparation import continued, prepared
from bsn_jax.temporal.train.scatter import FIRST_SCATTER, with_measured_scatter
from bsn_jax.temporal.train.scoring import calibrated, predictions, predictor_for, uncalibrated
from bsn_jax.temporal.train.tiers import in_tiers
from bsn_jax.temporal.train.validation import (
    Validation,
    compile_check,
    trained_params,
    validation_run,
)
from bsn_jax.temporal.train.views import choose_views, with_views
from bsn_jax.threads import meanwhile
from bsn_jax.training.fitting import Trainer, fit
from bsn_jax.training.tasks import Params, Task

log = logging.getLogger(__name__)

_MAX_VIDEOS_TO_SCORE = 256
_TELLING_WEIGHT, _FEWEST_FINAL_STEPS = 0.5, 300


def train_grid(
    model: Model,
    examples: list[Example],
    trainer: Trainer,
    start: Model | None,
    encoder: Encoder | None,
) -> Model:
    """Trains a model that has no weights yet, from `start` if there is one."""
    seen = set(start.facts.videos or [e.recording for e in examples]) if start else set()
    split = hold_out(examples, _scorer(model).config.grid.held_out, trainer.seed, seen)
    checks_long_events = _scorer(model).config.detection.longest == "auto"
    grid = choose_views(_scorer(model).config.grid, examples, encoder, trainer.seed)
    if encoder and encoder.config.inputs == "both":  # The sound's channels come last.
        grid = grid.filled({"spared_channels": encoder.streams[-1].channels})
    model = model.replace(config=dataclasses.replace(_scorer(model).config, grid=grid))
    model, tasks = _prepared(model, split, trainer, start, encoder)
    config, optimizer = tasks.scorer.config.grid, _optimizers(tasks.scorer.config.grid)
    videos = split.held_out[:: len(split.held_out) // (_MAX_VIDEOS_TO_SCORE + 1) + 1]
    with meanwhile(functools.partial(_compile_checks, model, tasks, videos)):
        first = model = _with_prior(model, tasks, trainer)
        task = tasks.evidence_task("Validation run", model.params["prior"])
        steps = resolved(config.steps)
        if videos:
            model, steps = _validated(first, tasks, task, optimizer, trainer)
    if videos:
        if tasks.scorer.point_head:
            model = with_measured_scatter(model, videos)
        model = _calibrated(model, videos, checks_long_events)
    elif checks_long_events:
        model = _without_long_events(model)
    if not split.is_unseen:
        model = model.with_params(**trained_params(continued(first, start)))
    log.info("Training on all videos for %d steps.", steps)
    task = tasks.on_all_videos(task, "TEM and PEM", model.params["prior"])
    params, _ = fit(task, trained_params(model), optimizer(steps), steps, trainer)
    if model.config.rescale_to or config.position:
        seconds = (len(e.values) * e.timeline.snippet_seconds for e in examples)
        model = model.with_facts(longest_video=max(seconds))
    return model.with_params(**params)


def _scorer(model: Model) -> GridScorer:
    scorer = model.scorer
    assert isinstance(scorer, GridScorer)
    return scorer


def _prepared(
    model: Model, split: Split, trainer: Trainer, start: Model | None, encoder: Encoder | None
) -> tuple[Model, GridTasks]:
    """Chooses the settings and the first weights, and lays out the sequences to take crops from."""
    split = with_views(split, _scorer(model).config.grid, encoder, trainer.seed)
    model, steps = prepared(model, split.training + split.held_out, trainer, len(split.held_out))
    # The first weights of the validation run must not have learned from its held-out videos.
    model = continued(model, start, None if split.is_unseen else ["scaling"])
    tiered = functools.partial(in_tiers, scorer=_scorer(model), params=jax.device_get(model.params))
    blank = tiered(blanks(split.training, model.config, model.input_kind, trainer.seed))
    if encoder:
        blank += tiered(unrelated(split.training, model.config, encoder, trainer.seed))
    count = len(split.training)
    training, held_out = tiered(steps.examples[:count]), tiered(steps.examples[count:])
    corpus = Corpus.of(blank + training + held_out, trainer.memory)
    return model, GridTasks.create(_scorer(model), corpus, len(blank), len(held_out))


def _validated(
    model: Model,
    tasks: GridTasks,
    task: Task,
    optimizer: Callable[[int], optax.GradientTransformation],
    trainer: Trainer,
) -> tuple[Model, int]:
    """Trains without the held-out videos, and says for how many steps to go on with them.

    Points get all the steps: their peaks still improve when the held-out likelihood has fallen.
    """
    config, kinds = tasks.scorer.config.grid, tasks.scorer.kinds
    total = done = resolved(config.steps)
    if tasks.holds_out_segments:
        model, validation = validation_run(model, tasks, task, optimizer, trainer)
        wanted, done = _steps_for_segments(validation, config), validation.step
        total = total if kinds.point_classes else wanted
    else:
        params, _ = fit(task, trained_params(model), optimizer(total), total, trainer)
        model = model.with_params(**params)
    return model, max(total - done, math.ceil(total / 2))


def _compile_checks(model: Model, tasks: GridTasks, videos: list[Example]) -> None:
    """Compiles on the cores that are idle while the training step is compiled and run."""
    if videos:
        with matrix_precision(model.config.precision):
            if tasks.holds_out_segments:
                compile_check(model, tasks)
            predictor_for(uncalibrated(model)).warm_up([len(video.values) for video in videos])


def _calibrated(model: Model, videos: list[Example], checks_long_events: bool) -> Model:
    """Calibrates the scores. TEM's long events stay only if it makes none up in these videos."""
    found, config = predictions(uncalibrated(model), videos), _scorer(model).config
    longest = resolved(config.detection.longest) * resolved(config.downsample)
    # No instance is that long, held out or not, but a right row's ends may lie a little outside.
    has_false_ones = any(
        (np.diff(video.timeline.to_snippets(found.events[video.id].segments)) > 1.2 * longest).any()
        for video in videos
    )
    if checks_long_events and longest and has_false_ones:
        log.info("Long stretches of one class were wrong on held-out videos: detection.longest=0")
        return _calibrated(_without_long_events(model), videos, False)
    return calibrated(model, videos, found)


def _without_long_events(model: Model) -> Model:
    return model.replace(config=model.config.merged({"detection.longest": 0}))


def _steps_for_segments(validation: Validation, config: GridSettings) -> int:
    """Decides how many steps the training takes in all, with those of the validation run."""
    if not validation.weight:
        log.warning("The features did not help on held-out videos: the model relies on its prior.")
    # The rate falls to 0 along the way, so it takes twice the steps to get as far.
    steps = min(2 * validation.step, resolved(config.steps)) or resolved(config.steps)
    if validation.weight >= _TELLING_WEIGHT and not config.position:
        # The gain on a few held-out videos can peak early, while the boundaries still improve.
        steps = max(steps, min(_FEWEST_FINAL_STEPS, resolved(config.steps)))
    return steps


def _with_prior(model: Model, tasks: GridTasks, trainer: Trainer) -> Model:
    config, prior = tasks.scorer.config.grid, model.params["prior"]
    if tasks.scorer.point_head:
        log_rates = tasks.point_prior()
        scatter = np.full_like(log_rates, FIRST_SCATTER)
        prior = prior | {"points": {"log_rates": log_rates, "scatter": scatter}}
    if not tasks.scorer.kinds.has_segments:
        return model.with_params(prior=prior)
    # A prior over duration alone is one curve, and quickly found.
    steps = config.prior_steps if config.position else math.ceil(config.prior_steps / 5)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, steps))
    prior, _ = fit(tasks.prior_task(), prior, optimizer, steps, trainer, 2)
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
