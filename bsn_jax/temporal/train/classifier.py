"""Fits the classifier to the annotated instances, with their boundaries shaken."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from bsn_jax.temporal.classifier import pooled_rows
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.inputs import Scaling, standardise
from bsn_jax.temporal.layers import add_noise, forward
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.train.corpus import Corpus
from bsn_jax.training.fitting import Trainer, fit
from bsn_jax.training.tasks import AXIS, Batch, Params, Task, batch_sum

_SHAKE = 0.17
"""How far a boundary may move, in durations: about as far as a proposal's is off."""
_NOISE = 0.3


def train_classifier(model: Model, corpus: Corpus, trainer: Trainer) -> Model:
    if "classifier" not in model.params:
        return model
    task, steps = classifier_task(model, corpus), resolved(model.config.classifier.steps)
    schedule = optax.cosine_decay_schedule(model.config.classifier.learning_rate, steps)
    optimizer = optax.adamw(schedule, weight_decay=0.05)
    params, _ = fit(task, model.params["classifier"], optimizer, steps, trainer, reports=4)
    return model.with_params(classifier=params)


def classifier_task(model: Model, corpus: Corpus) -> Task:
    labels = np.asarray(corpus.truth.labels[corpus.truth.valid])
    known = labels >= 0
    videos = np.nonzero(corpus.truth.valid)[0][known]
    segments, labels = np.asarray(corpus.truth.instances[corpus.truth.valid])[known], labels[known]
    classifier = model.scorer.classifier
    assert classifier
    regions = pooled_rows(segments[:1], 1).shape

    def select(picked: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        shaken = segments[picked] + _SHAKE * np.diff(segments[picked]) * (2 * draws - 1)
        offsets = pooled_rows(shaken, corpus.lengths.max()).reshape(len(picked), np.prod(regions))
        durations = np.diff(shaken) * corpus.truth.snippets_per_step[videos[picked], None]
        return corpus.rows(videos[picked], offsets), (durations, labels[picked])

    def loss(params: Params, scaling: Scaling, batch: Batch) -> Float[Array, ""]:
        def logits_of(rows: Array, duration: Array, key: Array) -> Array:
            noise_key, dropout_key = jax.random.split(key)
            noisy = add_noise(
                jnp.asarray(standardise(rows, scaling, model.input_kind)), _NOISE, noise_key
            )
            inputs = noisy, jnp.arange(len(rows)).reshape(regions), duration
            return forward(classifier, params, *inputs, rngs={"dropout": dropout_key})[0]

        durations, labels = batch.details
        logits = jax.vmap(logits_of)(batch.rows, durations, batch.keys)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return jnp.where(batch.valid, losses, 0).sum() / batch_sum(batch.valid.sum(), AXIS)

    sizes = len(labels), model.config.classifier.batch_size, len(corpus.examples)
    return Task("Classifier", loss, select, corpus.table, *sizes, model.params["scaling"], draws=2)
