"""The paper's training: TEM on windows, then PEM on the candidates from TEM's curves (3.4)."""

import functools
import logging
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from bsn_jax.ops.loops import one_by_one_on_cpu
from bsn_jax.ops.overlap import iou
from bsn_jax.ops.proposals import Proposals
from bsn_jax.platforms import inference_threads, jit_for_inference
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.curves import tem_labels, tem_loss
from bsn_jax.temporal.inputs import Steps
from bsn_jax.temporal.layers import forward, matrix_precision
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.paper.config import PemConfig, Schedule
from bsn_jax.temporal.paper.networks import pem_loss
from bsn_jax.temporal.paper.pgm import bsp_width
from bsn_jax.temporal.paper.scorer import PeakScorer
from bsn_jax.temporal.predict import batching
from bsn_jax.temporal.train.classifier import train_classifier
from bsn_jax.temporal.train.corpus import Corpus, Truth
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.preparation import continued, prepared
from bsn_jax.threads import map_ahead
from bsn_jax.training import hosts
from bsn_jax.training.fitting import Trainer, fit
from bsn_jax.training.row_tables import RowTable, SpilledRows, table_bytes
from bsn_jax.training.tasks import AXIS, Batch, Params, Task

log = logging.getLogger(__name__)

_VIDEOS_PER_ROUND = 256
"""PEM's negatives are drawn among this many videos at a time, which bounds the memory."""


def train_in_stages(
    model: Model, examples: list[Example], trainer: Trainer, start: Model | None
) -> Model:
    """Trains a model that has no weights yet, from `start` if there is one."""
    model, corpus = prepared(model, examples, trainer)
    model, config = continued(model, start), _scorer(model.network).config
    if model.input_kind == "features":
        model = _fit_stage(model, "tem", tem_task(model, corpus), config.tem.schedule, trainer)
    if config.pem.enabled:
        if (task := pem_task(model, corpus.examples, trainer)).examples:
            model = _fit_stage(model, "pem", task, config.pem.schedule, trainer)
        else:
            log.warning("PEM stays untrained: the curves gave no candidates to learn from.")
    return train_classifier(model, corpus, trainer)


def _scorer(network: Network) -> PeakScorer:
    scorer = network.scorer
    assert isinstance(scorer, PeakScorer)
    return scorer


def tem_task(model: Model, corpus: Corpus) -> Task:
    """Makes TEM's task, whose examples are the videos, cut into windows that don't overlap."""
    config = _scorer(model.network).config.tem
    size = resolved(model.config.rescale_to) or resolved(config.window)
    counts = -(-corpus.lengths // size)
    videos = np.repeat(np.arange(len(counts)), counts)
    starts = size * (np.arange(len(videos)) - (np.cumsum(counts) - counts)[videos])

    def select(windows: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        video, start = videos[windows], starts[windows]
        rows = corpus.rows(video, start[:, None] + np.arange(size))
        return rows, (video, start, corpus.lengths[video] - start)

    def loss(params: Params, truth: Truth, batch: Batch) -> Float[Array, ""]:
        video, start, lengths = batch.details
        valid = jnp.arange(size)[None] < lengths[:, None]
        logits = _scorer(model.network).window_logits(params, batch.rows, lengths, batch.keys)
        labels = jax.vmap(functools.partial(tem_labels, size=size, config=config))(
            truth.instances[video] - start[:, None, None], truth.valid[video]
        )
        return tem_loss(logits, labels, valid, config, AXIS)

    sizes = len(videos), config.schedule.batch_size, len(counts)
    return Task("TEM", loss, select, corpus.table, *sizes, corpus.truth)


def pem_task(model: Model, examples: list[Example], trainer: Trainer) -> Task:
    """Makes PEM's task. An example is one candidate's BSP feature and IoU, or all of a video's."""
    config = _scorer(model.network).config.pem
    table, counts = _candidate_table(model, examples, trainer)
    balanced, counts = config.sampling == "balanced", counts[counts > 0]
    firsts, offsets = np.cumsum(counts) - counts, np.arange(counts.max(initial=1))

    def select(picked: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if balanced:
            return picked[:, None], np.ones(len(picked), int)
        return firsts[picked, None] + np.minimum(offsets, counts[picked, None] - 1), counts[picked]

    def loss(params: Params, _: None, batch: Batch) -> Float[Array, ""]:
        logits = forward(_scorer(model.network).pem, params, batch.rows[..., :-1])
        valid = jnp.arange(logits.shape[1])[None] < batch.details[:, None]
        return pem_loss(logits, batch.rows[..., -1], valid, config, AXIS)

    sizes = table.shape[0] if balanced else len(counts), config.schedule.batch_size, len(examples)
    return Task("PEM", loss, select, table, *sizes, steps_per_call=256 if balanced else 16)


def scheduled_adam(schedule: Schedule, steps_per_epoch: int) -> optax.GradientTransformation:
    drops = {epoch * steps_per_epoch: 0.1 for epoch in schedule.decay_epochs}
    return optax.chain(
        optax.add_decayed_weights(schedule.l2),
        optax.adam(optax.piecewise_constant_schedule(schedule.learning_rate, drops)),
    )


def _candidate_table(
    model: Model, examples: list[Example], trainer: Trainer
) -> tuple[RowTable, Int[np.ndarray, "videos"]]:
    """Gathers PEM's rows, in memory or on disk, and counts each video's candidates."""
    spilled, counts = SpilledRows(bsp_width(_scorer(model.network).config.pgm) + 1), []
    rng, held = np.random.default_rng(trainer.seed), []
    for first in range(0, len(examples), _VIDEOS_PER_ROUND):
        videos = examples[first : first + _VIDEOS_PER_ROUND]
        described = dict(hosts.in_rounds(functools.partial(_describe_videos, model), videos))
        counts += [len(described[video.id]) for video in videos]
        # Batches differ between devices; the order of the rows must not.
        rows = np.concatenate([described.pop(video.id) for video in videos])
        if _scorer(model.network).config.pem.sampling == "balanced":
            rows = rows[_balanced_sample(rows[:, -1], _scorer(model.network).config.pem, rng)]
        held.append(rows)
        if table_bytes(spilled) or sum(map(table_bytes, held)) > trainer.memory:
            spilled.append(np.concatenate(held))
            held.clear()
    log.info("PGM  %d candidates", sum(counts))
    return np.concatenate(held) if held else spilled, np.array(counts)


def _describe_videos(model: Model, videos: Sequence[Example]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each video's id, with the BSP feature and the best IoU of each candidate."""
    instances, config = {video.id: video.instances for video in videos}, model.config
    smallest = resolved(config.rescale_to) or model.facts.usual_steps or batching.DEFAULT_STEPS
    network, describe = jax.device_put(model.network), jit_for_inference(_describe)
    # The videos are in steps already.
    as_they_are = config.merged({"rescale_to": 0, "downsample": 1})

    def shape_for(length: int) -> tuple[int, int]:
        steps = batching.padded_steps(length, smallest, 2 if model.custom_tem else batching.GROWTH)
        return batching.videos_per_batch(config, steps, len(videos)), steps

    def rows_of(batch: batching.Batch) -> list[tuple[str, np.ndarray]]:
        found, features = jax.device_get(describe(network, batch.arrays(as_they_are)))
        rows = []
        for video, segments, valid, bsp in zip(
            batch.videos, found.segments, found.valid, features, strict=False
        ):
            best_iou = iou(instances[video.id], segments[valid]).max(axis=0, initial=0)
            rows.append((video.id, np.column_stack([bsp[valid], best_iou.astype(np.float32)])))
        return rows

    for rows in map_ahead(rows_of, batching.batches(videos, shape_for), inference_threads()):
        yield from rows


def _describe(network: Network, batch: Steps) -> tuple[Proposals, Float[Array, "videos n points"]]:
    scorer = _scorer(network)
    describe = functools.partial(scorer.describe, count=scorer.config.pem.training_candidates)

    def of_one(video: Steps) -> tuple[Proposals, Array]:
        encoded = scorer.encode(network.params, video.values, video.length)
        return one_by_one_on_cpu(describe)(encoded.hidden, video.length)

    with matrix_precision(network.config.precision):
        return jax.vmap(of_one)(batch)


def _balanced_sample(
    best_iou: Float[np.ndarray, "n"], config: PemConfig, rng: np.random.Generator
) -> Int[np.ndarray, "kept"]:
    """Keeps all positives, and a random sample of the negatives."""
    positives = np.flatnonzero(best_iou > config.positive_iou)
    negatives = np.flatnonzero(best_iou < config.negative_iou)
    wanted = round(config.negatives_per_positive * len(positives))
    return np.concatenate([positives, rng.permutation(negatives)[:wanted]])


def _fit_stage(model: Model, name: str, task: Task, schedule: Schedule, trainer: Trainer) -> Model:
    optimizer = scheduled_adam(schedule, task.steps_per_epoch)
    steps = schedule.epochs * task.steps_per_epoch
    params, _ = fit(task, model.params[name], optimizer, steps, trainer)
    return model.with_params(**{name: params})
