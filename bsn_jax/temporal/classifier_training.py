"""Fits the classifier to the annotated instances, with their boundaries shaken."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from bsn_jax.temporal.classifier import pooled_rows
from bsn_jax.temporal.config import chosen
from bsn_jax.temporal.corpus import Corpus, Example, pack
from bsn_jax.temporal.layers import add_noise, forward
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.scaling import standardise
from bsn_jax.training.loop import AXIS, Batch, Params, Task, batch_sum, fit

_SHAKE = 0.1
"""The deviation of a boundary, in durations: about that of a proposal."""
_NOISE = 0.3


class Labelled(NamedTuple):
    corpus: Corpus
    videos: Int[np.ndarray | Array, "n"]
    segments: Float[np.ndarray | Array, "n 2"]
    labels: Int[np.ndarray | Array, "n"]


def train_classifier(model: Model, examples: list[Example], seed: int) -> Model:
    task, steps = classifier_task(model, examples), chosen(model.config.classifier.steps)
    schedule = optax.cosine_decay_schedule(model.config.classifier.learning_rate, steps)
    optimizer = optax.adamw(schedule, weight_decay=0.05)
    params = fit(task, model.params["classifier"], optimizer, steps, seed, reports=4)
    return model.replace(params=model.params | {"classifier": params})


def classifier_task(model: Model, examples: list[Example]) -> Task:
    index_of = {name: index for index, name in enumerate(model.classes)}
    known = [
        (video, segment, index_of[label])
        for video, example in enumerate(examples)
        for segment, label in zip(example.instances.astype("f"), example.labels, strict=True)
        if label in index_of
    ]

    def instance_loss(params: Params, data: Labelled, index: Array, key: Array) -> Array:
        shake_key, noise_key, dropout_key = jax.random.split(key, 3)
        corpus, video, segment = data.corpus, data.videos[index], data.segments[index]
        segment += (
            _SHAKE * (segment[1] - segment[0]) * jax.random.normal(shake_key, (2,)).clip(-3, 3)
        )
        rows = pooled_rows(segment[None], corpus.lengths[video])
        features = corpus.rows[corpus.firsts[video] + rows.ravel()]
        scaled = standardise(features, model.params["scaling"], model.takes)
        [logits] = forward(
            model.classifier,
            params,
            add_noise(jnp.asarray(scaled), _NOISE, noise_key),
            jnp.arange(rows.size).reshape(rows.shape),
            jnp.diff(segment) * corpus.snippets_per_cell[video],
            rngs={"dropout": dropout_key},
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, data.labels[index])

    def loss(params: Params, data: Labelled, batch: Batch) -> Float[Array, ""]:
        losses = jax.vmap(instance_loss, (None, None, 0, 0))(
            params, data, batch.indices, batch.keys
        )
        return jnp.where(batch.valid, losses, 0).sum() / batch_sum(batch.valid.sum(), AXIS)

    data = Labelled(pack(examples), *map(np.array, zip(*known, strict=True)))
    return Task("Classifier", loss, data, len(known), model.config.classifier.batch_size)
