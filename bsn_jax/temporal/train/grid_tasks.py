"""What the default recipe's stages train on: the loss of a crop, and the crops of a corpus."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Key

from bsn_jax.ops.overlap import intersection
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.curves import tem_labels, tem_loss
from bsn_jax.temporal.grid.losses import Targets, poisson_loss
from bsn_jax.temporal.grid.networks import ClassHead
from bsn_jax.temporal.grid.scorer import GridScorer
from bsn_jax.temporal.layers import forward
from bsn_jax.temporal.train.corpus import Corpus, Truth
from bsn_jax.temporal.train.crops import Crop, Cropper, CropShape, Origin, crop_targets
from bsn_jax.training.tasks import AXIS, Batch, Params, Task, batch_sum

_SHIFT_WEIGHT = 4.0
_SHAKE = 0.25
"""How far the ends of an instance move before it is classified, in durations."""
_SMOOTHING = 0.15
"""The share of a label that is spread over all classes."""


class Fixed(NamedTuple):
    truth: Truth
    params: Params
    """The model's weights, for the parts that the task doesn't train."""

    @classmethod
    def of(cls, truth: Truth, params: Params) -> "Fixed":
        return cls(truth, {name: params[name] for name in ("prior", "scaling")})


@dataclasses.dataclass(frozen=True)
class CropScorer:
    """Applies a scorer to one crop. It holds no data, so a cached program keeps none alive."""

    scorer: GridScorer
    shape: CropShape

    def targets(self, fixed: Fixed, origin: Origin) -> tuple[Crop, Targets]:
        crop = self.shape.crop(fixed.truth, origin)
        grid = self.scorer.grid(self.shape.size, crop.length)
        return crop, crop_targets(grid, crop, self.scorer.config.grid.temperature)

    def prior(self, params: Params, crop: Crop) -> Float[Array, "n"]:
        return forward(self.scorer.prior, params, self.shape.size, crop.place)

    def likelihood_terms(
        self,
        fixed: Fixed,
        rows: Float[Array, "window channels"],
        origin: Origin,
        weights: Float[Array, "weights"],
    ) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, "weights"]]:
        """Gives a crop's instances, their evidence, and the number expected under each weight."""
        (crop, targets), params = self.targets(fixed, origin), fixed.params
        hidden = self.scorer.encode(params, self.shape.values(rows, origin), crop.length).hidden
        log_ratio = forward(self.scorer.pem, params["pem"], hidden, crop.length).log_ratio
        log_rates = self.prior(params["prior"], crop)[None] + weights[:, None] * log_ratio[None]
        expected = jnp.where(targets.valid[None], jnp.exp(log_rates), 0).sum(axis=1)
        return targets.mass.sum(), (targets.mass * log_ratio).sum(), expected


@dataclasses.dataclass(frozen=True, eq=False)
class GridTasks:
    scorer: GridScorer
    cropper: Cropper
    videos: Int[np.ndarray, "crops"]
    """Each video in turn, as often as a crop fits into it."""

    @classmethod
    def create(cls, scorer: GridScorer, corpus: Corpus) -> "GridTasks":
        size, stretch = resolved(scorer.config.tem.window), resolved(scorer.config.grid.stretch)
        videos = np.repeat(np.arange(len(corpus.lengths)), -(-corpus.lengths // size))
        return cls(scorer, Cropper.create(corpus, size, stretch), videos)

    @property
    def crops(self) -> CropScorer:
        return CropScorer(self.scorer, self.cropper.shape)

    def prior_task(self, params: Params) -> Task:
        def select(crops: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, Origin]:
            return np.zeros((len(crops), 1), int), self.cropper.origins(self.videos[crops], draws)

        def loss(prior: Params, fixed: Fixed, batch: Batch) -> Float[Array, ""]:
            def crop_loss(origin: Origin) -> Array:
                crop, targets = self.crops.targets(fixed, origin)
                return poisson_loss(self.crops.prior(prior, crop), targets)

            return self._per_instance(jax.vmap(crop_loss)(batch.details), batch)

        # The prior never looks at a video.
        nothing = np.zeros((1, 1), np.float32)
        task = self._task("Prior", loss, select, nothing, params, len(self.cropper.corpus.lengths))
        return dataclasses.replace(task, runs_long=False)

    def evidence_task(self, name: str, params: Params, videos: int) -> Task:
        """Makes the task that trains TEM and PEM together, on this number of first videos."""
        scorer, config = self.scorer, self.scorer.config

        def crop_loss(
            params: Params, fixed: Fixed, rows: Array, origin: Origin, key: Key[Array, ""]
        ) -> Any:
            tem_key, pem_key, class_key = jax.random.split(key, 3)
            (crop, targets), values = (
                self.crops.targets(fixed, origin),
                self.cropper.shape.values(rows, origin),
            )
            logits, hidden = scorer.run_tem(fixed.params | params, values, crop.length, tem_key)
            evidence = forward(
                scorer.pem, params["pem"], hidden, crop.length, rngs={"dropout": pem_key}
            )
            loss = poisson_loss(
                self.crops.prior(fixed.params["prior"], crop) + evidence.log_ratio, targets
            )
            if config.grid.shifts:
                errors = optax.huber_loss(evidence.shifts, targets.shifts, delta=0.25).sum(axis=1)
                loss += _SHIFT_WEIGHT * (targets.mass * errors).sum()
            if scorer.head:
                loss += self._class_loss(params["head"], hidden, crop, class_key)
            labels = tem_labels(crop.instances, crop.valid, len(logits), config.tem)
            return loss, logits, labels, jnp.arange(len(logits)) < crop.length

        def loss(params: Params, fixed: Fixed, batch: Batch) -> Float[Array, ""]:
            mapped = jax.vmap(crop_loss, (None, None, 0, 0, 0))
            losses, logits, labels, inside = mapped(
                params, fixed, batch.rows, batch.details, batch.keys
            )
            curves = tem_loss(logits, labels, inside & batch.valid[:, None], config.tem, AXIS)
            return self._per_instance(losses, batch) + curves

        return self._task(name, loss, self.select, self.cropper.corpus.table, params, videos)

    def on_all_videos(self, task: Task, name: str, params: Params) -> Task:
        """Extends an `evidence_task` to all videos, and keeps its compiled steps."""
        corpus = self.cropper.corpus
        sizes: Any = {"examples": len(self.videos), "videos": len(corpus.lengths)}
        return dataclasses.replace(task, name=name, fixed=Fixed.of(corpus.truth, params), **sizes)

    def select(self, crops: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, Origin]:
        origin = self.cropper.origins(self.videos[crops], draws)
        return self.cropper.rows(origin), origin

    def _class_loss(
        self, head: Params, hidden: Float[Array, "size width"], crop: Crop, key: Key[Array, ""]
    ) -> Float[Array, ""]:
        """Adds up the losses on the steps, and on the instances, shaken as candidates are."""
        moves = jax.random.uniform(key, crop.instances.shape, minval=-_SHAKE, maxval=_SHAKE)
        shaken = crop.instances + moves * jnp.diff(crop.instances)
        logits, step_logits = forward(
            ClassHead(self.scorer.classes), head, hidden, shaken, crop.length
        )
        labels = jax.nn.one_hot(jnp.where(crop.valid, crop.labels, -1), self.scorer.classes)
        starts, ends = crop.instances.T
        whole = labels.any(axis=1) & (starts >= -1) & (ends <= crop.length + 1)
        losses = optax.softmax_cross_entropy(logits, optax.smooth_labels(labels, _SMOOTHING))

        steps = jnp.arange(len(hidden), dtype="float32")
        shares = intersection(jnp.stack([steps, steps + 1], axis=1), crop.instances)
        # A step in several instances counts for each; one in an unlabelled instance, for none.
        background = jnp.maximum(1 - jnp.where(crop.valid[None], shares, 0).sum(axis=1), 0)
        targets = jnp.column_stack([shares @ labels, background])
        step_losses = optax.softmax_cross_entropy(step_logits, targets)
        # Together, the steps weigh as much as the instances.
        weight = self._usual_instances / min(self.cropper.size, self.cropper.corpus.lengths.mean())
        return losses.sum(where=whole) + weight * step_losses.sum(where=steps < crop.length)

    def _task(
        self, name: str, loss: Any, select: Any, table: Any, params: Params, videos: int
    ) -> Task:
        sizes = (
            int((self.videos < videos).sum()),
            resolved(self.scorer.config.grid.batch_size),
            videos,
        )
        return Task(
            name, loss, select, table, *sizes, Fixed.of(self.cropper.corpus.truth, params), draws=2
        )

    @property
    def _usual_instances(self) -> float:
        """The number of instances that a crop has on average."""
        return float(self.cropper.corpus.truth.valid.sum()) / len(self.videos)

    def _per_instance(self, losses: Float[Array, "n"], batch: Batch) -> Float[Array, ""]:
        # Dividing by the usual count, not the batch's own, leaves the rates unbiased.
        return jnp.where(batch.valid, losses, 0).sum() / (
            self._usual_instances * batch_sum(batch.valid.sum(), AXIS)
        )
