"""The default recipe's validation run: it holds videos out, and trains until they stop gaining."""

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
from bsn_jax.temporal.train.corpus import PIECE_MARK, Example, cut_by_time
from bsn_jax.temporal.train.crops import Origin
from bsn_jax.temporal.train.grid_tasks import CropScorer, Fixed, GridTasks
from bsn_jax.training import hosts
from bsn_jax.training.fitting import EarlyStopping, Trainer, fit
from bsn_jax.training.tasks import Params, Task

_WEIGHTS = np.linspace(0, 1, 11, dtype=np.float32)
_CHECKS, _PATIENCE = 20, 4
_MAX_HELD_OUT_CROPS, _CROPS_PER_CALL = 512, 8
_FEWEST_TO_HOLD_OUT = 2
_INSTANCES_PER_PIECE, _MAX_PIECES = 4, 10


class Split(NamedTuple):
    """The training videos, with the held-out ones last."""

    examples: list[Example]
    held_out: int
    is_unseen: bool
    """Whether the weights that training starts from have learned from no held-out video."""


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


def held_out_last(examples: list[Example], share: float, seed: int, start: Model | None) -> Split:
    """Moves a random share of the annotated videos to the end."""
    if share and sum(bool(len(example.instances)) for example in examples) < _FEWEST_TO_HOLD_OUT:
        examples = [piece for example in examples for piece in _pieces(example)]
    annotated = [index for index, example in enumerate(examples) if len(example.instances)]
    if not share or len(annotated) < _FEWEST_TO_HOLD_OUT:
        return Split(examples, 0, True)
    # Videos that the first weights have learned from cannot judge them.
    seen = set(start.facts.videos or [e.id for e in examples]) if start else set()
    count = max(round(share * len(annotated)), 1)
    unseen = [i for i in annotated if examples[i].id.partition(PIECE_MARK)[0] not in seen]
    is_unseen = len(unseen) >= max(count, _FEWEST_TO_HOLD_OUT)
    last = np.random.default_rng(seed).permutation(unseen if is_unseen else annotated)[:count]
    order = [*np.setdiff1d(np.arange(len(examples)), last), *last]
    return Split([examples[index] for index in order], count, is_unseen)


def _pieces(example: Example) -> list[Example]:
    """Cuts up a lone recording, if it has enough instances to hold some out."""
    count = min(len(example.instances) // _INSTANCES_PER_PIECE, _MAX_PIECES)
    return cut_by_time(example, count) if count > 1 else [example]


def validation_run(
    model: Model,
    tasks: GridTasks,
    task: Task,
    optimizer: Callable[[int], optax.GradientTransformation],
    trainer: Trainer,
) -> tuple[Model, Validation]:
    """Trains until the videos that the task leaves out stop gaining."""
    steps = resolved(tasks.scorer.config.grid.steps)
    if not len(crops := np.arange(task.examples, len(tasks.videos))[:_MAX_HELD_OUT_CROPS]):
        return model, Validation(math.nan, 1.0, 0.0, steps)

    def check(record: _Record, step: int, params: Params) -> tuple[_Record, dict[str, float], bool]:
        now = best_weight(step, *_held_out_terms(tasks, model.params | params, crops))
        if now.gain > record.best.gain:
            record = _Record(np.array(now), params, np.array(0))
        else:
            if (
                not record.best.gain
            ):  # The classes may be worth learning, though the evidence isn't.
                record = record._replace(params=params)
            # Evidence that still earns a high weight is not learned by heart, and may yet improve.
            count = 0 if now.weight >= 0.8 else record.checks_without_gain + 1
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
        _held_out_terms(tasks, model.params, np.arange(1))


def _held_out_terms(
    tasks: GridTasks, params: Params, crops: Int[np.ndarray, "n"]
) -> list[np.ndarray]:
    corpus = tasks.cropper.corpus
    fixed = jax.device_put(Fixed(corpus.truth, params))
    # Unstretched, and spread evenly by the golden ratio.
    draws = np.column_stack([np.full(len(crops), 0.5), crops * 0.618034 % 1])

    def terms_of(part: np.ndarray) -> tuple[np.ndarray, ...]:
        padded = np.resize(part, _CROPS_PER_CALL)
        rows, origins = tasks.select(crops[padded], draws[padded])
        terms = jit_for_inference(_likelihood_terms, (0,), False)(
            tasks.crops, fixed, corpus.table[rows], origins
        )
        return tuple(np.asarray(term)[: len(part)] for term in terms)

    parts = np.split(np.arange(len(crops)), range(_CROPS_PER_CALL, len(crops), _CROPS_PER_CALL))
    return [np.concatenate(term) for term in zip(*hosts.spread(terms_of, parts), strict=True)]


def _likelihood_terms(
    scorer: CropScorer, fixed: Fixed, rows: Float[Array, "n window channels"], origins: Origin
) -> tuple[Array, ...]:
    terms = functools.partial(scorer.likelihood_terms, fixed, weights=jnp.asarray(_WEIGHTS))
    return jax.vmap(terms)(rows, origins)


def trained_params(model: Model) -> Params:
    return {name: model.params[name] for name in ("tem", "pem", "head") if name in model.params}
