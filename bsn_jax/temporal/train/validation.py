"""The default recipe's validation run: it trains until the held-out videos stop gaining."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from bsn_jax.platforms import jit_for_inference
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.grid.scorer import EVIDENCE_WEIGHT
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.train.crop_losses import CropLosses, Fixed
from bsn_jax.temporal.train.crops import Origin
from bsn_jax.temporal.train.grid_tasks import GridTasks
from bsn_jax.training import hosts
from bsn_jax.training.fitting import EarlyStopping, Trainer, fit
from bsn_jax.training.tasks import Params, Task

_WEIGHTS = np.linspace(0, 1, 11, dtype=np.float32)
_CHECKS, _PATIENCE = 20, 4
_NEARLY_BEST = 0.9
"""Above this share of the best gain, a dip may be the noise of a high learning rate."""
_MAX_HELD_OUT_CROPS, _CROPS_PER_CALL = 256, 8


class Validation(NamedTuple):
    """How useful PEM's evidence is on videos that it was not trained on."""

    gain: float
    """The log-likelihood of an instance over that under the prior, less one standard error."""
    weight: float
    bias: float
    step: int


class _Record(NamedTuple):
    """What the checks have found so far. Checkpoints keep it, so it is all arrays."""

    best_fields: Float[np.ndarray, "4"]
    params: Params
    checks_without_gain: Int[np.ndarray, ""]

    @property
    def best(self) -> Validation:
        gain, weight, bias, step = self.best_fields.tolist()
        return Validation(gain, weight, bias, int(step))


def validation_run(
    model: Model,
    tasks: GridTasks,
    task: Task,
    optimizer: Callable[[int], optax.GradientTransformation],
    trainer: Trainer,
) -> tuple[Model, Validation]:
    """Trains until the videos that the task leaves out stop gaining."""
    steps = resolved(tasks.scorer.config.grid.steps)
    crops = _held_out_crops(tasks)

    def check(record: _Record, step: int, params: Params) -> tuple[_Record, dict[str, float], bool]:
        now = best_weight(step, *_held_out_terms(tasks, model.params | params, crops))
        if now.gain > record.best.gain:
            record = _Record(np.array(now), params, np.array(0))
        else:
            # The classes may be worth learning, though the evidence isn't.
            if not record.best.gain:
                record = record._replace(params=params)
            # Evidence that still earns a high weight is not learned by heart, and may yet improve.
            is_hopeful = now.weight >= 0.8 or now.gain > _NEARLY_BEST * record.best.gain
            count = 0 if is_hopeful else record.checks_without_gain + 1
            record = record._replace(checks_without_gain=np.array(count))
        is_over = record.checks_without_gain >= _PATIENCE and 3 * step >= steps
        return record, {"held_out_gain": now.gain}, bool(is_over)

    start = _Record(np.zeros(len(Validation._fields)), trained_params(model), np.array(0))
    stopping = EarlyStopping(start, check)
    _, record = fit(task, start.params, optimizer(steps), steps, trainer, _CHECKS, stopping)
    scale = {name: np.array(getattr(record.best, name), np.float32) for name in ("weight", "bias")}
    return model.with_params(**record.params, **{EVIDENCE_WEIGHT: scale}), record.best


def best_weight(
    step: int,
    instances: Float[np.ndarray, "crops"],
    evidence: Float[np.ndarray, "crops"],
    expected: Float[np.ndarray, "crops weights"],
) -> Validation:
    """Finds the weight that makes the crops likeliest, and the bias that fits their count."""
    count = max(float(instances.sum()), 1e-6)
    with np.errstate(all="ignore"):
        scale = count / expected.sum(axis=0, dtype=np.float64)
        likelihood = np.outer(evidence, _WEIGHTS) + np.outer(instances, np.log(scale))
        gains = likelihood - expected * scale
        gains -= gains[:, :1].copy()
        sure = (gains.sum(axis=0) - gains.std(axis=0) * math.sqrt(len(gains))) / count
    best = int(np.nan_to_num(sure, nan=-np.inf).argmax())
    return Validation(float(sure[best]), float(_WEIGHTS[best]), float(np.log(scale[best])), step)


def compile_check(model: Model, tasks: GridTasks) -> None:
    """Compiles the check on held-out crops, by running it on one."""
    if jax.process_count() == 1:  # Several hosts would exchange results out of turn.
        _held_out_terms(tasks, model.params, Origin(*(x[:1] for x in _held_out_crops(tasks))))


def _held_out_crops(tasks: GridTasks) -> Origin:
    """Spreads unstretched crops evenly over all held-out videos."""
    sampler = tasks.sampler(tasks.held_out)
    count = min(sampler.crops + -sampler.crops % _CROPS_PER_CALL, _MAX_HELD_OUT_CROPS)
    places = sampler.places((np.arange(count) + 0.5) / count)
    return tasks.cropper.origins(places, np.full(count, 0.5))


def _held_out_terms(tasks: GridTasks, params: Params, crops: Origin) -> list[np.ndarray]:
    corpus, count = tasks.cropper.corpus, len(crops.video)
    weights = jax.device_put((params, Fixed(corpus.truth, params["prior"])))

    def terms_of(part: np.ndarray) -> tuple[np.ndarray, ...]:
        origins = Origin(*(field[np.resize(part, _CROPS_PER_CALL)] for field in crops))
        rows = corpus.table[tasks.cropper.rows(origins)]
        terms = jit_for_inference(_likelihood_terms, (0,), False)(
            tasks.losses, *weights, rows, origins
        )
        return tuple(np.asarray(term)[: len(part)] for term in terms)

    parts = np.split(np.arange(count), range(_CROPS_PER_CALL, count, _CROPS_PER_CALL))
    return [np.concatenate(term) for term in zip(*hosts.spread(terms_of, parts), strict=True)]


def _likelihood_terms(
    losses: CropLosses,
    params: Params,
    fixed: Fixed,
    rows: Float[Array, "n window width"],
    origins: Origin,
) -> tuple[Array, ...]:
    terms = functools.partial(losses.likelihood_terms, params, fixed, weights=jnp.asarray(_WEIGHTS))
    return jax.vmap(terms)(rows, origins)


def trained_params(model: Model) -> Params:
    names = "tem", "pem", "head", "point_head"
    return {name: model.params[name] for name in names if name in model.params}
