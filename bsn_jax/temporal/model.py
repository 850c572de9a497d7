"""The model that joins the stages: one pure function from features to final proposals."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key

from bsn_jax.data.checks import wrong_stride
from bsn_jax.data.features.arrays import as_rows
from bsn_jax.data.features.curves import CURVE_NAMES
from bsn_jax.data.features.sequences import FeatureSequence, InputKind
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.ops.coverage import cover
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.mapping import one_by_one_on_cpu
from bsn_jax.ops.proposals import Detections, Found, Proposals
from bsn_jax.ops.suppression import greedy_nms, soft_nms
from bsn_jax.temporal.batching import map_videos
from bsn_jax.temporal.classifier import Classifier, label, pooled_rows
from bsn_jax.temporal.config import Config, SuppressionConfig, resolved
from bsn_jax.temporal.layers import forward, matrix_precision
from bsn_jax.temporal.paper.tem import Curves
from bsn_jax.temporal.scaling import standardise, unit_scaling
from bsn_jax.temporal.scorer import GridScorer, PeakScorer
from bsn_jax.temporal.steps import step_count, to_steps

_CANDIDATES_PER_PROPOSAL = 8


class Model(flax.struct.PyTreeNode):
    """A config with its weights. It is a pytree, so it can be an argument of a jitted function."""

    params: dict[str, Any]
    config: Config = flax.struct.field(pytree_node=False)
    input_kind: InputKind = flax.struct.field(pytree_node=False)
    channels: int = flax.struct.field(pytree_node=False)
    classes: tuple[str, ...] = flax.struct.field(pytree_node=False, default=())
    """The classifier's labels, if there is one."""
    stride: Timing = flax.struct.field(pytree_node=False, default=Timing())
    """The timing flags that training was given, which hold until others are."""
    encoder: str = flax.struct.field(pytree_node=False, default="")
    """The identity of the encoder that its features come from, if that is one of ours."""

    @classmethod
    def create(
        cls,
        config: Config,
        input_kind: InputKind,
        channels: int,
        seed: int = 0,
        classes: tuple[str, ...] = (),
    ) -> "Model":
        """A model with random weights."""
        empty = cls({}, config, input_kind, channels, classes)
        return empty.replace(params=jax.jit(cls.initial_params)(empty, jax.random.key(seed)))

    def initial_params(self, key: Key[Array, ""]) -> dict[str, Any]:
        params = self.scorer.init(key, self.channels)
        if self.classes or self.config.scorer == "grid":
            params["scaling"] = unit_scaling(self.channels)
        if self.classes:
            inputs = jnp.zeros((1, self.channels)), pooled_rows(jnp.zeros((1, 2)), 1), jnp.ones(1)
            params["classifier"] = self.classifier.init(jax.random.fold_in(key, 1), *inputs)
        return params

    @property
    def scorer(self) -> GridScorer | PeakScorer:
        return (GridScorer if self.config.scorer == "grid" else PeakScorer)(
            self.config, self.input_kind
        )

    @property
    def classifier(self) -> Classifier:
        return Classifier(len(self.classes), self.config.classifier.hidden)

    def without_tem(self) -> "Model":
        """The same model, taking curves that were made elsewhere."""
        if self.input_kind == "curves":
            return self
        if self.config.scorer == "grid":
            raise InputError(
                "This model's PEM reads its TEM's hidden features, so curves cannot stand in for "
                "them. Give it features, or train a model on the curves."
            )
        return Model({"pem": self.params["pem"]}, self.config, "curves", 3)

    def for_detection(self) -> "Model":
        """The same model, suppressing proposals as it does detections."""
        changes = {
            f"suppression.{k}": v for k, v in self.config.detection.suppression.flat().items()
        }
        return self.replace(config=self.config.updated(changes))

    def apply(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Proposals:
        """One video's proposals, best first, in units of its snippets. Pure, of fixed shapes.

        Rows of `features` from `length` on are padding, and may hold anything.
        """
        return self._find(features, length, max_proposals, labelled=False)

    def apply_with_labels(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Detections:
        """As `apply`, with each row's index into `classes`."""
        if not self.classes:
            raise InputError(
                "This model has no classifier: that takes training on features, with several "
                "labels. Give video-level class scores instead."
            )
        return self._find(features, length, max_proposals, labelled=True)

    def curves(self, features: Float[ArrayLike, "time channels"], length: Length) -> Curves:
        """TEM's three curves, with one value for each step."""
        values, steps, _ = self._to_steps(features, length)
        return self.scorer.curves(self.params, values, steps)

    def propose(
        self,
        features: Any,
        duration: float | None = None,
        *,
        snippet_seconds: float | None = None,
        max_proposals: int = 100,
    ) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]]:
        """One video's segments in seconds and their scores, best first."""
        video = self.as_sequence(features, Timing(duration, None, snippet_seconds))
        [(_, result)] = self.propose_all([video], max_proposals)
        return result.segments, result.scores

    def detect(
        self,
        features: Any,
        duration: float | None = None,
        *,
        snippet_seconds: float | None = None,
        max_proposals: int = 100,
    ) -> Result:
        """One video's segments in seconds, their scores and their labels, best first."""
        video = self.as_sequence(features, Timing(duration, None, snippet_seconds))
        [(_, result)] = self.propose_all([video], max_proposals, labelled=True)
        return result

    def propose_all(
        self, videos: Iterable[FeatureSequence], max_proposals: int = 100, labelled: bool = False
    ) -> Iterator[tuple[str, Result]]:
        """Each video's id and proposals, in the order in which they finish."""
        if max_proposals < 1:
            raise InputError(f"max_proposals must be at least 1, not {max_proposals}.")
        function = Model.apply_with_labels if labelled else Model.apply
        usual = resolved(self.config.rescale_to)
        for video, found in map_videos(function, self, videos, max_proposals, usual_length=usual):
            segments = video.timeline.to_seconds(found.segments)
            keep = found.valid & (segments[:, 1] > segments[:, 0])
            labels = tuple(self.classes[i] for i in found.labels[keep]) if labelled else None
            yield video.id, Result(segments[keep], found.scores[keep], labels)

    def curves_of_all(
        self, videos: Iterable[FeatureSequence]
    ) -> Iterator[tuple[str, Float[np.ndarray, "steps 3"], Float[np.ndarray, "edges"], float]]:
        """Each video's id, its curves, the seconds at their steps' edges, and its duration."""
        size = resolved(self.config.rescale_to)
        for video, curves in map_videos(Model.curves, self, videos, usual_length=size):
            steps, timeline = step_count(self.config, len(video.values)), video.timeline
            scale = len(video.values) / size if size else resolved(self.config.downsample)
            edges = timeline.offset + timeline.snippet_seconds * scale * np.arange(steps + 1)
            yield video.id, np.column_stack(curves)[:steps], edges, timeline.duration

    def as_sequence(self, features: Any, timing: Timing, name: str = "") -> FeatureSequence:
        """Checks an array that a caller hands in, and gives it its times."""
        values = as_rows(np.asarray(features), f"The array of {self.input_kind}")
        self._check_width(values.shape[1])
        if self.input_kind == "curves" and not 0 <= values.min() <= values.max() <= 1:
            raise InputError("This model takes curves, which are probabilities from 0 to 1.")
        if not timing.snippet_seconds:
            timing = timing.filled_from(self.stride)
        timeline = timing.of_even_snippets(len(values))
        for error in wrong_stride([(len(values), timeline)]):
            raise InputError(error)
        return FeatureSequence(name, values[: timeline.snippets_inside()], timeline)

    def _find(
        self,
        features: Float[ArrayLike, "time channels"],
        length: Length,
        count: int,
        labelled: bool,
    ) -> Any:
        values, steps, scale = self._to_steps(features, length)
        with matrix_precision(self.config.precision):
            encoded = self.scorer.encode(self.params, values, steps)
            choose = one_by_one_on_cpu(functools.partial(Model._choose, count=count))
            picks = choose(self, encoded, values if labelled else None, steps, scale)
        return picks._replace(segments=jnp.minimum(picks.segments * scale, length))

    def _choose(
        self,
        encoded: Float[Array, "size _"],
        to_classify: Float[Array, "size channels"] | None,
        steps: Length,
        scale: Float[Array, ""],
        count: int,
    ) -> Proposals | Detections:
        """Everything after TEM."""
        most = max(resolved(self.config.max_candidates), _CANDIDATES_PER_PROPOSAL * count)
        found = self.scorer.score(self.params, encoded, steps, scale, most)
        if to_classify is None:
            return suppress(found, count, steps, self.config.suppression)
        logits = forward(
            self.classifier,
            self.params["classifier"],
            standardise(to_classify, self.params["scaling"], self.input_kind),
            pooled_rows(found.segments, steps),
            jnp.diff(found.segments)[:, 0] * scale,
        )
        labelled = label(found, logits, self.config.detection.top_classes, most)
        return suppress(labelled, count, steps, self.config.detection.suppression)

    def _to_steps(
        self, features: Float[ArrayLike, "time channels"], length: Length
    ) -> tuple[Float[Array, "steps channels"], Length, Float[Array, ""]]:
        values = jnp.asarray(features, jnp.float32)
        self._check_width(values.shape[1])
        return to_steps(self.config, values, length)

    def _check_width(self, channels: int) -> None:
        if channels != self.channels:
            names = f" ({', '.join(CURVE_NAMES)})" if self.input_kind == "curves" else ""
            raise InputError(
                f"This model takes {self.input_kind} as snippets × {self.channels}{names}, "
                f"not snippets × {channels}."
            )


def suppress(found: Found, count: int, steps: Length, config: SuppressionConfig) -> Found:
    """The final `count` proposals, by the config's method."""
    if config.method == "coverage":
        picks = cover(found, count, config.lowest_iou, config.highest_iou)
        # From an expected number of instances to the chance of at least one.
        return picks._replace(scores=-jnp.expm1(-picks.scores))
    if config.method == "greedy":
        return greedy_nms(found, count, config.threshold)
    slope = config.threshold_slope / jnp.maximum(steps, 1)
    return soft_nms(
        found, count, config.threshold, config.epsilon, threshold_slope=slope, strict=config.strict
    )
