"""The default recipe's losses. Instances are a Poisson process on the grid."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from bsn_jax.temporal.config import chosen
from bsn_jax.temporal.corpus import Corpus, Example, pack
from bsn_jax.temporal.crops import (
    Crop,
    Targets,
    grid_targets,
    most_instances,
    random_crop,
)
from bsn_jax.temporal.layers import forward
from bsn_jax.temporal.scorers import GridScorer
from bsn_jax.temporal.tem import tem_labels, tem_loss
from bsn_jax.training.loop import AXIS, Batch, Params, Task, batch_sum

_SHIFT_WEIGHT = 4.0


class Data(NamedTuple):
    corpus: Corpus
    videos: Int[np.ndarray | Array, "crops"]
    """Each video in turn, as often as a crop fits into it."""
    fixed: Params
    """The model's weights, for those parts that the task doesn't train."""


@dataclasses.dataclass(frozen=True, eq=False)
class GridTasks:
    scorer: GridScorer
    corpus: Corpus
    videos: Int[np.ndarray, "crops"]
    most_instances: int
    instances_per_crop: float

    @classmethod
    def create(cls, scorer: GridScorer, examples: list[Example]) -> "GridTasks":
        size = chosen(scorer.config.tem.window)
        repeats = [math.ceil(len(example.values) / size) for example in examples]
        videos = np.repeat(np.arange(len(examples), dtype=np.int32), repeats)
        most = most_instances(examples, size, chosen(scorer.config.grid.stretch))
        density = sum(len(example.instances) for example in examples) / len(videos)
        return cls(scorer, pack(examples), videos, most, density)

    def prior_task(self, params: Params) -> Task:
        def crop_loss(prior: Params, data: Data, index: Array, key: Array) -> Array:
            crop, targets = self._crop(data, index, key, chosen(self.scorer.config.grid.stretch))
            return poisson_loss(self._prior(prior, crop), targets)

        def loss(prior: Params, data: Data, batch: Batch) -> Float[Array, ""]:
            mapped = jax.vmap(crop_loss, (None, None, 0, 0))
            return self._per_instance(mapped(prior, data, batch.indices, batch.keys), batch)

        return Task("Prior", loss, self.data(params), len(self.videos), self._batch_size)

    def evidence_task(self, params: Params, videos: int) -> Task:
        """Trains TEM and PEM together, on the first so many videos."""
        scorer, config = self.scorer, self.scorer.config

        def crop_loss(params: Params, data: Data, index: Array, key: Array) -> tuple[Array, ...]:
            crop_key, tem_key, pem_key = jax.random.split(key, 3)
            crop, targets = self._crop(data, index, crop_key, chosen(config.grid.stretch))
            logits, hidden = scorer.run_tem(data.fixed | params, crop.values, crop.length, tem_key)
            evidence = forward(
                scorer.pem, params["pem"], hidden, crop.length, rngs={"dropout": pem_key}
            )
            loss = poisson_loss(
                self._prior(data.fixed["prior"], crop) + evidence.log_ratio, targets
            )
            if config.grid.shifts:
                errors = optax.huber_loss(evidence.shifts, targets.shifts, delta=0.25).sum(axis=1)
                loss += _SHIFT_WEIGHT * (targets.mass * errors).sum()
            labels = tem_labels(crop.instances, crop.valid, len(logits), config.tem)
            return loss, logits, labels, jnp.arange(len(logits)) < crop.length

        def loss(params: Params, data: Data, batch: Batch) -> Float[Array, ""]:
            mapped = jax.vmap(crop_loss, (None, None, 0, 0))
            losses, logits, labels, inside = mapped(params, data, batch.indices, batch.keys)
            curves = tem_loss(logits, labels, inside & batch.valid[:, None], config.tem, AXIS)
            return self._per_instance(losses, batch) + curves

        crops = int((self.videos < videos).sum())
        return Task("TEM and PEM", loss, self.data(params), crops, self._batch_size)

    def likelihood_terms(
        self, data: Data, index: Int[Array, ""], weights: Float[Array, "weights"]
    ) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, "weights"]]:
        """A plain crop's instances, their evidence, and the number expected under each trust."""
        crop, targets = self._crop(data, index, jax.random.key(index), 0.0)
        hidden = self.scorer.encode(data.fixed, crop.values, crop.length)
        log_ratio = forward(self.scorer.pem, data.fixed["pem"], hidden, crop.length).log_ratio
        log_rates = (
            self._prior(data.fixed["prior"], crop)[None] + weights[:, None] * log_ratio[None]
        )
        expected = jnp.where(targets.valid[None], jnp.exp(log_rates), 0).sum(axis=1)
        return targets.mass.sum(), (targets.mass * log_ratio).sum(), expected

    def data(self, params: Params) -> Data:
        return Data(self.corpus, self.videos, params)

    @property
    def _batch_size(self) -> int:
        return chosen(self.scorer.config.grid.batch_size)

    def _per_instance(self, losses: Float[Array, "n"], batch: Batch) -> Float[Array, ""]:
        # Dividing by the usual count, not the batch's own, leaves the rates unbiased.
        crops = batch_sum(batch.valid.sum(), AXIS)
        return jnp.where(batch.valid, losses, 0).sum() / (crops * self.instances_per_crop)

    def _crop(self, data: Data, index: Array, key: Array, stretch: float) -> tuple[Crop, Targets]:
        config = self.scorer.config
        size = chosen(config.tem.window)
        crop = random_crop(data.corpus, data.videos[index], key, size, self.most_instances, stretch)
        return crop, grid_targets(
            self.scorer.grid(size, crop.length), crop, config.grid.temperature
        )

    def _prior(self, params: Params, crop: Crop) -> Float[Array, "n"]:
        return forward(self.scorer.prior, params, len(crop.values), crop.place)


def poisson_loss(log_rates: Float[Array, "n"], targets: Targets) -> Float[Array, ""]:
    """Σ rate − mass × log rate. Past a rate of e² it grows linearly, and so cannot overflow."""
    capped = jnp.minimum(log_rates, 2)
    rates = jnp.exp(capped) * (1 + log_rates - capped)
    return jnp.where(targets.valid, rates - targets.mass * log_rates, 0).sum()
