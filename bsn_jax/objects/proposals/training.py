"""Fits the ranker: objectness is a box's IoU with the nearest object, and moves lead there."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from bsn_jax.objects.geometry import in_image, moved, moves_to
from bsn_jax.objects.proposals.cells import cell_loss
from bsn_jax.objects.proposals.ranker import Ranker, RankerInput, Scene
from bsn_jax.ops.overlap import iou
from bsn_jax.training.fitting import Trainer, fit
from bsn_jax.training.row_tables import SpilledRows
from bsn_jax.training.tasks import AXIS, Batch, Params, Task, batch_sum

MAX_OBJECTS = 64
_BOXES = 40
"""A step takes this many proposed boxes of an image, and as many shaken copies of true boxes."""
_CELL_WEIGHT = 0.5
_NEAR = 0.3
"""The IoU from which a box learns to move to an object."""


class Sample(NamedTuple):
    """One image with its true boxes, which is one row of the training table."""

    inputs: RankerInput
    truth: Float[Array | np.ndarray, "objects 4"]
    labels: Int[Array | np.ndarray, "objects"]
    """The index of each object's class, or −1 for padding."""

    def as_row(self) -> Float[np.ndarray, "1 width"]:
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(self)], dtype=np.float32)[None]

    def like(self, row: Float[Array, "width"]) -> "Sample":
        """Unpacks a row into a sample that has the same shapes as this one."""
        leaves, tree = jax.tree.flatten(self)
        ends = np.cumsum([leaf.size for leaf in leaves]).tolist()
        parts = (
            jnp.reshape(row[end - leaf.size : end], leaf.shape).astype(leaf.dtype)
            for leaf, end in zip(leaves, ends, strict=True)
        )
        return jax.tree.unflatten(tree, parts)


def train_ranker(ranker: Ranker, table: SpilledRows, form: Sample, trainer: Trainer) -> Params:
    """Trains the ranker on a table of samples. `form` is any of them, and gives the shapes."""
    config, images = ranker.config, table.shape[0]

    def loss(params: Params, _: None, batch: Batch) -> Float[Array, ""]:
        samples = jax.vmap(form.like)(batch.rows[:, 0])
        losses = jax.vmap(functools.partial(_loss, ranker, params))(samples, batch.keys)
        return jnp.where(batch.valid, losses, 0).sum() / batch_sum(batch.valid.sum(), AXIS)

    def select(chosen: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, None]:
        return chosen[:, None], None

    task = Task("Ranker", loss, select, table, images, config.batch_size, images)
    params = jax.jit(ranker.init)(jax.random.key(trainer.seed), form.inputs)
    steps = config.steps
    schedule = optax.warmup_cosine_decay_schedule(0, config.learning_rate, steps // 20, steps + 1)
    optimizer = optax.chain(optax.clip_by_global_norm(5.0), optax.adamw(schedule, weight_decay=0.1))
    return fit(task, params, optimizer, steps, trainer)[0]


def _loss(ranker: Ranker, params: Params, sample: Sample, key: Array) -> Float[Array, ""]:
    box_key, scene_key, head_key = jax.random.split(key, 3)
    scene = ranker.scene(params, sample.inputs, rngs={"dropout": scene_key})
    boxes = _training_boxes(sample, scene, box_key, bool(ranker.config.refinements))
    predicted = ranker.predict(params, scene, boxes, rngs={"dropout": head_key})
    overlap = _overlap(boxes, sample)
    best, nearest = overlap.max(axis=1), overlap.argmax(axis=1)
    wanted = moves_to(boxes, jnp.asarray(sample.truth)[nearest])
    labels = jnp.maximum(sample.labels[nearest], 0)
    # A part of an object is no better than the background.
    target = (1.5 * best - 0.375).clip(0, 1)
    objectness = optax.sigmoid_binary_cross_entropy(predicted.objectness, target)
    moving = optax.huber_loss(predicted.moves, wanted, delta=0.05).sum(axis=1) / 0.05
    naming = optax.softmax_cross_entropy_with_integer_labels(predicted.classes, labels)
    loss = jnp.mean(objectness + (best > _NEAR) * best * (2 * moving + 0.3 * naming))
    if scene.cells is None:
        return loss
    truth, is_object = jnp.asarray(sample.truth), jnp.asarray(sample.labels >= 0)
    return loss + _CELL_WEIGHT * cell_loss(scene.cells, truth, is_object)


def _training_boxes(
    sample: Sample, scene: Scene, key: Array, with_shaken: bool
) -> Float[Array, "n 4"]:
    pool_key, object_key, size_key, move_key = jax.random.split(key, 4)
    proposed = _proposed(jax.lax.stop_gradient(scene), pool_key)
    if not with_shaken:
        return proposed
    objects = (sample.labels >= 0).sum()
    truth = jnp.asarray(sample.truth)[jax.random.randint(object_key, (_BOXES,), 0, objects)]
    spread = jax.random.uniform(size_key, (_BOXES, 1), minval=0.03, maxval=0.35)
    # An image without objects has only the background to teach.
    shaken = moved(
        jnp.where(objects > 0, truth, proposed), spread * jax.random.normal(move_key, (_BOXES, 4))
    )
    return jnp.concatenate([proposed, shaken])


def _proposed(scene: Scene, key: Array) -> Float[Array, "n 4"]:
    """Draws some of the boxes that the ranker starts from, and prefers the better ones."""
    if scene.cells is not None:
        boxes, logits = scene.cells
        noisy = logits / 2 + jax.random.gumbel(key, logits.shape)
        _, chosen = jax.lax.top_k(noisy, min(_BOXES, len(logits)))
        return in_image(boxes[jnp.resize(chosen, (_BOXES,))])
    assert scene.pool is not None
    count = jnp.maximum(scene.pool.valid.sum(), 1)
    return scene.pool.boxes[(count * jax.random.uniform(key, (_BOXES,)) ** 1.5).astype(int)]


def _overlap(boxes: Float[Array, "n 4"], sample: Sample) -> Float[Array, "n objects"]:
    return jnp.where(sample.labels[None] >= 0, iou(boxes, jnp.asarray(sample.truth)), 0)
