"""What the default recipe's stages train on: batches of crops, and their summed losses."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.curves import tem_loss
from bsn_jax.temporal.grid.scorer import GridScorer
from bsn_jax.temporal.train.corpus import Corpus, Truth
from bsn_jax.temporal.train.crop_losses import BriefClass, CropLosses, Fixed
from bsn_jax.temporal.train.crop_sampling import CropSampler
from bsn_jax.temporal.train.crops import Cropper, Origin
from bsn_jax.temporal.train.examples import classes_by_kind
from bsn_jax.temporal.train.statistics import briefest_class
from bsn_jax.training.tasks import AXIS, Batch, Params, Task, batch_sum

_BRIEF = 1 / 8
"""A segment is brief below this share of the median instance."""


@dataclasses.dataclass(frozen=True, eq=False)
class GridTasks:
    """Makes the tasks on a corpus in tiers: the blanks, the videos to train on, and the rest."""

    scorer: GridScorer
    cropper: Cropper
    blanks: range
    training: range
    held_out: range

    @classmethod
    def create(
        cls, scorer: GridScorer, corpus: Corpus, blanks: int = 0, held_out: int = 0
    ) -> "GridTasks":
        size, stretch = resolved(scorer.config.tem.window), resolved(scorer.config.grid.stretch)
        count, cropper = len(corpus.lengths), Cropper.create(corpus, size, stretch)
        parts = range(blanks), range(blanks, count - held_out), range(count - held_out, count)
        return cls(scorer, cropper, *parts)

    @property
    def videos(self) -> range:
        return range(self.training.start, self.held_out.stop)

    @property
    def holds_out_segments(self) -> bool:
        return bool((self.cropper.corpus.truth.valid & ~self._points)[self.held_out].any())

    @functools.cached_property
    def losses(self) -> CropLosses:
        # Together, a crop's steps weigh as much as its instances.
        steps = min(self.cropper.size, self.cropper.corpus.lengths[self.videos].mean())
        corpus, weight = self.cropper.corpus, float(self._usual_instances / steps)
        finest = [video.of_kind(points=False) for video in corpus.examples if not video.tier]
        durations = np.concatenate([np.diff(video.instances)[:, 0] for video in finest])
        limit = _BRIEF * float(np.median(durations)) if len(durations) else 0.0
        brief = BriefClass(limit, briefest_class(finest))
        lacks_classes = bool((corpus.truth.unlabelled_classes >= 0).any())
        shape, classes = self.cropper.shape, len(classes_by_kind(finest)[0])
        return CropLosses(self.scorer, shape, weight, brief, lacks_classes, classes)

    def point_prior(self) -> Float[np.ndarray, "classes"]:
        """Counts each point class's instances in a step, as a logarithm."""
        corpus, count = self.cropper.corpus, self.scorer.kinds.point_classes
        labels = np.asarray(corpus.truth.labels)[self._points] - self.losses.first_point_class
        steps = corpus.lengths[self.videos][corpus.truth.tiers[self.videos] == 0].sum()
        counts = np.bincount(labels.clip(0, count - 1), minlength=count)
        return np.log(np.maximum(counts, 1) / steps).astype(np.float32)

    def sampler(self, videos: range, blanks: range = range(0)) -> CropSampler:
        return CropSampler.of(self.cropper.corpus, self.cropper.size, self._targets, videos, blanks)

    def prior_task(self) -> Task:
        sampler = self.sampler(self.videos)

        def select(crops: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, Origin]:
            return np.zeros((len(crops), 1), int), self._origins(sampler, crops, draws)

        def loss(prior: Params, truth: Truth, batch: Batch) -> Float[Array, ""]:
            losses = jax.vmap(self.losses.of_prior, (None, None, 0))(prior, truth, batch.details)
            return self._per_instance(losses, batch)

        # The prior never looks at a video.
        nothing, truth = np.zeros((1, 1), np.float32), self.cropper.corpus.truth
        sizes = self._sizes(sampler, self.videos)
        return Task("Prior", loss, select, nothing, fixed=truth, runs_long=False, **sizes)

    def evidence_task(self, name: str, prior: Params) -> Task:
        """Makes the task that trains TEM and PEM together, without the held-out videos."""

        def loss(params: Params, fixed: Fixed, batch: Batch) -> Float[Array, ""]:
            mapped = jax.vmap(self.losses.of_networks, (None, None, 0, 0, 0))
            losses, curves = mapped(params, fixed, batch.rows, batch.details, batch.keys)
            valid = curves.valid & batch.valid[:, None]
            on_curves = tem_loss(curves.logits, curves.labels, valid, config, AXIS, curves.emphasis)
            return self._per_instance(losses, batch) + on_curves

        corpus, config = self.cropper.corpus, self.scorer.config.tem
        fixed = Fixed(corpus.truth, prior)
        return Task(name, loss, table=corpus.table, fixed=fixed, **self._drawing(self.training))

    def on_all_videos(self, task: Task, name: str, prior: Params) -> Task:
        """Extends an `evidence_task` to all videos, and keeps its compiled steps."""
        fixed = Fixed(self.cropper.corpus.truth, prior)
        return dataclasses.replace(task, name=name, fixed=fixed, **self._drawing(self.videos))

    def _drawing(self, videos: range) -> dict[str, Any]:
        """Gives the fields of a task that decide its crops."""
        sampler = self.sampler(videos, self.blanks)

        def select(crops: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, Origin]:
            origin = self._origins(sampler, crops, draws)
            return self.cropper.rows(origin), origin

        return {"select": select} | self._sizes(sampler, videos)

    def _sizes(self, sampler: CropSampler, videos: range) -> dict[str, Any]:
        count = int((self.cropper.corpus.truth.tiers[videos] == 0).sum())
        batch_size = resolved(self.scorer.config.grid.batch_size)
        return {
            "examples": self._epoch(sampler),
            "batch_size": batch_size,
            "videos": count,
            "draws": 2,
        }

    def _epoch(self, sampler: CropSampler) -> int:
        """Counts the crops in an epoch, which is whole batches."""
        return sampler.crops + -sampler.crops % resolved(self.scorer.config.grid.batch_size)

    def _origins(self, sampler: CropSampler, crops: np.ndarray, draws: np.ndarray) -> Origin:
        places = sampler.places((crops + draws[:, 1]) / self._epoch(sampler))
        return self.cropper.origins(places, draws[:, 0])

    @functools.cached_property
    def _targets(self) -> Bool[np.ndarray, "videos slots"]:
        """Marks the instances that belong to the tier of their sequence."""
        truth = self.cropper.corpus.truth
        _, low, high = np.array(self.scorer.tiers)[truth.tiers].T
        durations = np.diff(truth.instances)[..., 0]
        is_in_tier = (low[:, None] < durations) & (durations <= high[:, None])
        return np.asarray(truth.valid & is_in_tier | self._points)

    @functools.cached_property
    def _points(self) -> Bool[np.ndarray, "videos slots"]:
        truth = self.cropper.corpus.truth
        return np.asarray(truth.valid & (np.diff(truth.instances)[..., 0] == 0))

    @functools.cached_property
    def _usual_instances(self) -> float:
        """The number of instances that a crop has on average."""
        crops = -(-self.cropper.corpus.lengths[self.videos] // self.cropper.size)
        return float(max(self._targets[self.videos].sum(), 1) / crops.sum())

    def _per_instance(self, losses: Float[Array, "n"], batch: Batch) -> Float[Array, ""]:
        # Dividing by the usual count, not the batch's own, leaves the rates unbiased.
        return jnp.where(batch.valid, losses, 0).sum() / (
            self._usual_instances * batch_sum(batch.valid.sum(), AXIS)
        )
