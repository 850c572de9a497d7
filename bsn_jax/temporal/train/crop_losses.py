"""The default recipe's losses on one crop."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Key

from bsn_jax.ops.hashed_keys import hashed
from bsn_jax.ops.overlap import intersection
from bsn_jax.temporal.curves import tem_labels
from bsn_jax.temporal.grid.losses import Targets, poisson_loss, tamed_exp
from bsn_jax.temporal.grid.networks import ClassHead
from bsn_jax.temporal.grid.points import log_densities
from bsn_jax.temporal.grid.scorer import GridScorer, TemInputs
from bsn_jax.temporal.grid.segments import Grid, Tier, lasts_between
from bsn_jax.temporal.layers import forward
from bsn_jax.temporal.train.corpus import Truth
from bsn_jax.temporal.train.crops import Crop, CropShape, Origin, crop_targets
from bsn_jax.temporal.train.tiers import split_inputs
from bsn_jax.training.tasks import Params

_SHIFT_WEIGHT, _WEIGHT_OF_POINTS_BESIDE_SEGMENTS = 4.0, 0.75
_SHAKE = 0.25
"""How far the ends of an instance move before it is classified, in durations."""
_SMOOTHING = 0.15
"""The share of a label that is spread over all classes."""
_MOST_EMPHASIS = 6
_NEVER = -1e4
"""The logit of a class that is out of the question."""


class Fixed(NamedTuple):
    """What the losses read, and no stage of TEM and PEM trains."""

    truth: Truth
    prior: Params


class CurveTerms(NamedTuple):
    """What `tem_loss` needs of one crop."""

    logits: Float[Array, "*batch size 3"]
    labels: Bool[Array, "*batch size 3"]
    valid: Bool[Array, "*batch size"]
    emphasis: Float[Array, "*batch size"]


class BriefClass(NamedTuple):
    """Makes brief segments count for more, where long instances would outvote a class of them.

    The weight goes by duration alone, for instances and other segments alike, so it biases no rate.
    """

    limit: float
    """Segments of fewer steps than this are brief."""
    duration: float
    """The median duration of the briefest class. Shorter segments weigh as much as this one."""

    def weights(self, segments: Float[Array, "n 2"], zoom: Array | int) -> Float[Array, "n"]:
        durations = jnp.maximum(jnp.diff(segments)[:, 0] * zoom, self.duration)
        return (self.limit / durations).clip(1, _MOST_EMPHASIS)


class _Scene(NamedTuple):
    """All that is known of a crop before its features are read."""

    crop: Crop
    tier: Tier
    grid: Grid
    targets: Targets


@dataclasses.dataclass(frozen=True)
class CropLosses:
    """Applies a scorer to one crop. It holds no data, so a cached program keeps none alive."""

    scorer: GridScorer
    shape: CropShape
    step_weight: float
    """The weight of one step's class against one instance's."""
    brief: BriefClass
    lacks_classes: bool
    """Whether any stretch was labelled for only some of the classes."""
    first_point_class: int = 0
    """The label of the first point class in the `Truth`."""

    def of_prior(self, prior: Params, truth: Truth, origin: Origin) -> Float[Array, ""]:
        scene = self._scene(truth, origin)
        return origin.weight * poisson_loss(self._log_prior(prior, scene), scene.targets)

    def of_networks(
        self,
        params: Params,
        fixed: Fixed,
        rows: Float[Array, "window width"],
        origin: Origin,
        key: Key[Array, ""],
    ) -> tuple[Float[Array, ""], CurveTerms]:
        scorer, (tem_key, pem_key, class_key) = self.scorer, jax.random.split(hashed(key), 3)
        crop = (scene := self._scene(fixed.truth, origin)).crop
        logits, hidden = scorer.run_tem(params, self._inputs(rows, origin), crop.length, tem_key)
        loss = jnp.zeros(())
        if scorer.kinds.has_segments:
            loss += self._segment_loss(params, fixed.prior, hidden, scene, pem_key, class_key)
        if scorer.point_head:
            weight = _WEIGHT_OF_POINTS_BESIDE_SEGMENTS if scorer.kinds.has_segments else 1.0
            loss += weight * self._point_loss(params, fixed.prior, hidden, crop)
        # The curves are those of the segments, where there are any.
        shown = crop.valid if scorer.kinds.has_segments else crop.is_point
        labels = tem_labels(crop.instances, shown, len(logits), scorer.config.tem)
        is_known = labels.any(axis=1) | ~self._unlabelled(crop, self._steps).any(axis=1)
        valid = is_known & self._counts(crop)
        return origin.weight * loss, CurveTerms(logits, labels, valid, self._emphasis(scene))

    def likelihood_terms(
        self,
        params: Params,
        fixed: Fixed,
        rows: Float[Array, "window width"],
        origin: Origin,
        weights: Float[Array, "weights"],
    ) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, "weights"]]:
        """Gives a crop's segments, their evidence, and the number expected under each weight."""
        crop, _, _, targets = scene = self._scene(fixed.truth, origin)
        _, hidden = self.scorer.run_tem(params, self._inputs(rows, origin), crop.length)
        log_ratio = forward(self.scorer.pem, params["pem"], hidden, crop.length).log_ratio
        prior = self._log_prior(fixed.prior, scene)
        rates = jnp.exp(prior[None] + weights[:, None] * log_ratio[None])
        exposure = self._exposure(params, hidden, scene)
        expected = jnp.where(targets.valid[None], rates * exposure[None], 0)
        terms = targets.mass.sum(), (targets.mass * log_ratio).sum(), expected.sum(axis=1)
        return jax.tree.map(lambda term: origin.weight * term, terms)

    def _segment_loss(
        self,
        params: Params,
        prior: Params,
        hidden: Float[Array, "size width"],
        scene: _Scene,
        pem_key: Key[Array, ""],
        class_key: Key[Array, ""],
    ) -> Float[Array, ""]:
        scorer, (crop, tier, grid, targets) = self.scorer, scene
        evidence = forward(
            scorer.pem, params["pem"], hidden, crop.length, rngs={"dropout": pem_key}
        )
        log_rates = self._log_prior(prior, scene) + evidence.log_ratio
        weights = self.brief.weights(grid.segments, tier.zoom)
        targets = targets._replace(mass=weights * targets.mass)
        loss = poisson_loss(log_rates, targets, weights * self._exposure(params, hidden, scene))
        if scorer.config.grid.shifts:
            errors = optax.huber_loss(evidence.shifts, targets.shifts, delta=0.25).sum(axis=1)
            loss += _SHIFT_WEIGHT * (targets.mass * errors).sum()
        if scorer.head:
            loss += self._class_loss(params["head"], hidden, scene, class_key)
        return loss

    def _point_loss(
        self, params: Params, prior: Params, hidden: Float[Array, "size width"], crop: Crop
    ) -> Float[Array, ""]:
        """Sums the rates wherever someone looked for points, less the marks' log densities."""
        rates = self.scorer.point_rates(params, prior, hidden)
        count, scatter = self.scorer.kinds.point_classes, prior["points"]["scatter"]
        allowed = jax.nn.one_hot(crop.labels - self.first_point_class, count, dtype=bool)
        allowed |= ~allowed.any(axis=1, keepdims=True)
        densities = log_densities(rates, scatter, crop.length, crop.instances[:, 0], allowed)
        is_seen = (self._counts(crop) & (crop.tier == 0))[:, None]
        is_seen &= ~self._unlabelled(crop, self._steps, self.first_point_class, count)
        return tamed_exp(rates.log_rates).sum(where=is_seen) - densities.sum(where=crop.is_point)

    def _inputs(self, rows: Float[Array, "window width"], origin: Origin) -> TemInputs:
        return split_inputs(self.shape.values(rows, origin), self.scorer.change_width)

    def _scene(self, truth: Truth, origin: Origin) -> _Scene:
        crop = self.shape.crop(truth, origin)
        tier = Tier(*jnp.array(self.scorer.tiers, "float32")[crop.tier])
        grid = self.scorer.grid(self.shape.size, crop.length)
        targets = crop_targets(grid, crop, tier, self.scorer.config.grid.temperature)
        return _Scene(crop, tier, grid, targets)

    def _log_prior(self, prior: Params, scene: _Scene) -> Float[Array, "n"]:
        return self.scorer.log_prior(prior, self.shape.size, scene.crop.place, scene.tier.zoom)

    @property
    def _steps(self) -> Float[Array, "size 2"]:
        return jnp.arange(self.shape.size, dtype="float32")[:, None] + jnp.array([[0, 1]])

    def _emphasis(self, scene: _Scene) -> Float[Array, "size"]:
        """Keeps the few steps of brief instances from being outvoted by those of long ones."""
        crop = scene.crop
        # They are few twice over: as instances, and as steps.
        extra = self.brief.weights(crop.instances, scene.tier.zoom) ** 2 - 1
        return 1 + intersection(self._steps, crop.instances) @ jnp.where(crop.valid, extra, 0)

    def _counts(self, crop: Crop) -> Bool[Array, "size"]:
        """Marks the steps of the video in which any class was looked for."""
        shares = intersection(self._steps, crop.unlabelled) @ (crop.unlabelled_classes < 0)
        return (shares < 0.5) & (jnp.arange(self.shape.size) < crop.length)

    def _unlabelled(
        self, crop: Crop, segments: Float[Array, "n 2"], first: int = 0, count: int = 0
    ) -> Bool[Array, "n classes"]:
        """Says for each segment which classes were not looked for in it, though others were.

        They are `count` classes from the `first` on or, by default, those of segments.
        """
        count = count or max(self.scorer.classes, 1)
        if not self.lacks_classes:
            return jnp.zeros((len(segments), count), bool)
        classes = jax.nn.one_hot(crop.unlabelled_classes - first, count)
        return intersection(segments, crop.unlabelled) @ classes > jnp.diff(segments) / 2

    def _exposure(
        self, params: Params, hidden: Float[Array, "size width"], scene: _Scene
    ) -> Float[Array, "n"]:
        """Estimates the chance that an instance in each segment would have been labelled.

        Only such instances were counted, so the rate of the others must not be pushed to 0.
        """

        def mean_inside(values: Array) -> Array:
            sums = jnp.pad(values.astype("float32").cumsum(), (1, 0))
            firsts, ends = scene.grid.segments.astype("int32").T
            return (sums[ends] - sums[firsts]) / jnp.maximum(ends - firsts, 1)

        crop = scene.crop
        exposure = (mean_inside(self._counts(crop)) > 0.5).astype("float32")
        if not self.lacks_classes:
            return exposure
        unseen = self._unlabelled(crop, self._steps).astype("float32")
        if self.scorer.head:
            _, logits = forward(self.scorer.head, params["head"], hidden, self._steps, crop.length)
            unseen *= jax.nn.softmax(jax.lax.stop_gradient(logits))[:, :-1]
        return exposure * (1 - mean_inside(unseen.sum(axis=1)))

    def _class_loss(
        self, head: Params, hidden: Float[Array, "size width"], scene: _Scene, key: Key[Array, ""]
    ) -> Float[Array, ""]:
        """Adds up the losses on the steps, and on the instances, shaken as candidates are."""
        (crop, tier, *_), classes = scene, self.scorer.classes
        moves = jax.random.uniform(key, crop.instances.shape, minval=-_SHAKE, maxval=_SHAKE)
        shaken = crop.instances + moves * jnp.diff(crop.instances)
        logits, step_logits = forward(
            ClassHead(classes), head, hidden, shaken, crop.length, tier.zoom
        )
        labels = jax.nn.one_hot(jnp.where(crop.valid, crop.labels, -1), classes)
        starts, ends = crop.instances.T
        whole = labels.any(axis=1) & (starts >= -1) & (ends <= crop.length + 1)
        whole &= lasts_between(crop.instances, tier.low / 2, jnp.inf)
        # That an instance has a label says nothing against a class that nobody looked for.
        is_out = self._unlabelled(crop, crop.instances) & (labels == 0)
        wanted = jnp.where(is_out, 0, optax.smooth_labels(labels, _SMOOTHING))
        losses = optax.softmax_cross_entropy(jnp.where(is_out, _NEVER, logits), wanted)
        losses *= self.brief.weights(crop.instances, tier.zoom)

        shares = intersection(self._steps, crop.instances)
        # A step in several instances counts for each; one in an unlabelled instance, for none.
        outside = jnp.maximum(1 - jnp.where(crop.valid[None], shares, 0).sum(axis=1), 0)
        log_chances = jax.nn.log_softmax(step_logits)
        log_outside = log_chances[:, -1]
        if self.lacks_classes:
            may_be = jnp.pad(
                self._unlabelled(crop, self._steps), ((0, 0), (0, 1)), constant_values=1
            )
            log_outside = jax.nn.logsumexp(jnp.where(may_be, log_chances, _NEVER), axis=1)
        step_losses = -(shares @ labels * log_chances[:, :-1]).sum(axis=1)
        step_losses = self._emphasis(scene) * step_losses - outside * log_outside
        return losses.sum(where=whole) + self.step_weight * step_losses.sum(
            where=self._counts(crop)
        )
