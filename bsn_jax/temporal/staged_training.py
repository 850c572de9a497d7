"""The paper's training: TEM on windows, then PEM on the candidates from TEM's curves (3.4)."""

import functools
import logging
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.ops.mapping import one_by_one_on_cpu
from bsn_jax.ops.overlap import iou
from bsn_jax.ops.proposals import Proposals
from bsn_jax.temporal.batching import map_videos
from bsn_jax.temporal.config import PemConfig, Schedule, chosen
from bsn_jax.temporal.corpus import Corpus, Example, pack
from bsn_jax.temporal.layers import forward
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.pem import pem_loss
from bsn_jax.temporal.scorers import PeakScorer
from bsn_jax.temporal.tem import tem_labels, tem_loss
from bsn_jax.training.loop import AXIS, Batch, Params, Task, fit

log = logging.getLogger(__name__)


class Windows(NamedTuple):
    """TEM's examples: the videos cut into pieces that don't overlap."""

    corpus: Corpus
    videos: Int[np.ndarray | Array, "windows"]
    starts: Int[np.ndarray | Array, "windows"]


class Described(NamedTuple):
    """PEM's examples: groups of candidates."""

    features: Float[np.ndarray | Array, "groups size points"]
    best_iou: Float[np.ndarray | Array, "groups size"]
    valid: Bool[np.ndarray | Array, "groups size"]


def train_in_stages(model: Model, examples: list[Example], seed: int) -> Model:
    if model.takes == "features":
        model = _fit_stage(model, "tem", tem_task(model, examples), model.config.tem.schedule, seed)
    if not model.config.pem.enabled:
        return model
    task = pem_task(model, examples, seed)
    if not task.examples:
        log.warning("PEM stays untrained: the curves gave no candidates to learn from.")
        return model
    return _fit_stage(model, "pem", task, model.config.pem.schedule, seed)


def tem_task(model: Model, examples: list[Example]) -> Task:
    config = model.config.tem
    size = chosen(model.config.rescale_to) or chosen(config.window)
    places = [(i, at) for i, e in enumerate(examples) for at in range(0, len(e.values), size)]

    def window_loss(params: Params, windows: Windows, batch: Batch) -> Float[Array, ""]:
        corpus = windows.corpus
        videos, starts = windows.videos[batch.indices], windows.starts[batch.indices]
        lengths = jnp.where(batch.valid, corpus.lengths[videos] - starts, 0)
        offsets = jnp.arange(size)[None]
        features = corpus.rows[(corpus.firsts[videos] + starts)[:, None] + offsets]
        logits = jax.vmap(functools.partial(forward, model.scorer.tem, params))(features, lengths)
        labels = jax.vmap(functools.partial(tem_labels, size=size, config=config))(
            corpus.instances[videos] - starts[:, None, None], corpus.valid[videos]
        )
        return tem_loss(logits, labels, offsets < lengths[:, None], config, AXIS)

    windows = Windows(pack(examples), *np.array(places, np.int32).T)
    return Task("TEM", window_loss, windows, len(places), config.schedule.batch_size)


def pem_task(model: Model, examples: list[Example], seed: int) -> Task:
    config = model.config.pem
    described = _describe_videos(model, examples)
    log.info("PGM  %d candidates", sum(len(best_iou) for _, best_iou in described))
    if config.sampling == "balanced":
        groups = _balanced_sample(described, config, np.random.default_rng(seed))
    else:
        groups = _whole_videos(described)

    def group_loss(params: Params, groups: Described, batch: Batch) -> Float[Array, ""]:
        features, best_iou, valid = (array[batch.indices] for array in groups)
        logits = forward(model.scorer.pem, params, features)
        return pem_loss(logits, best_iou, valid & batch.valid[:, None], config, AXIS)

    return Task("PEM", group_loss, groups, len(groups.valid), config.schedule.batch_size)


def _describe_videos(model: Model, examples: list[Example]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each video, its candidates' BSP features and their best IoU with an instance."""
    by_id = {example.id: example for example in examples}
    described = {}
    usual = chosen(model.config.rescale_to)
    for video, (found, features) in map_videos(_describe, model, examples, usual_length=usual):
        overlap = iou(found.segments[found.valid], by_id[video.id].instances)
        described[video.id] = features[found.valid], overlap.max(axis=1, initial=0)
    # Batches differ between devices; the order of the examples must not.
    return [described[example.id] for example in examples]


def _describe(
    model: Model, values: Float[Array, "size channels"], cells: Int[Array, ""]
) -> tuple[Proposals, Float[Array, "n points"]]:
    scorer = PeakScorer(model.config, model.takes)
    describe = functools.partial(scorer.describe, count=model.config.pem.training_candidates)
    return one_by_one_on_cpu(describe)(scorer.encode(model.params, values, cells), cells)


def _balanced_sample(
    described: list[tuple[np.ndarray, np.ndarray]], config: PemConfig, rng: np.random.Generator
) -> Described:
    """All positives and a random sample of the negatives, each a group of its own."""
    features, best_iou = (np.concatenate(part) for part in zip(*described, strict=True))
    positives = np.flatnonzero(best_iou > config.positive_iou)
    negatives = np.flatnonzero(best_iou < config.negative_iou)
    wanted = round(config.negatives_per_positive * len(positives))
    rows = np.concatenate([positives, rng.permutation(negatives)[:wanted]])[:, None]
    return Described(features[rows], best_iou[rows].astype(np.float32), np.ones(rows.shape, bool))


def _whole_videos(described: list[tuple[np.ndarray, np.ndarray]]) -> Described:
    counts = np.array([len(best_iou) for _, best_iou in described])
    valid = np.arange(counts.max()) < counts[counts > 0, None]

    def padded(parts: Any) -> np.ndarray:
        array = np.zeros(valid.shape + parts[0].shape[1:], np.float32)
        array[valid] = np.concatenate(parts)
        return array

    features, best_iou = map(padded, zip(*described, strict=True))
    return Described(features, best_iou, valid)


def scheduled_adam(schedule: Schedule, steps_per_epoch: int) -> optax.GradientTransformation:
    drops = {epoch * steps_per_epoch: 0.1 for epoch in schedule.decay_epochs}
    return optax.chain(
        optax.add_decayed_weights(schedule.l2),
        optax.adam(optax.piecewise_constant_schedule(schedule.learning_rate, drops)),
    )


def _fit_stage(model: Model, name: str, task: Task, schedule: Schedule, seed: int) -> Model:
    optimizer = scheduled_adam(schedule, task.steps_per_epoch)
    params = fit(task, model.params[name], optimizer, schedule.epochs * task.steps_per_epoch, seed)
    return model.replace(params=model.params | {name: params})
