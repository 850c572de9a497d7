"""What a way of scoring candidate segments has to provide."""

import abc
import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from bsn_jax.data.features.sources import InputKind
from bsn_jax.errors import InputError
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.proposals import Detections, Proposals
from bsn_jax.ops.suppression import greedy_nms
from bsn_jax.temporal.classifier import Classifier, label, pooled_rows
from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.curves import Curves
from bsn_jax.temporal.inputs import Steps, standardise
from bsn_jax.temporal.layers import forward

Params = dict[str, Any]
SAME_EVENT_IOU = 0.3
"""Two segments that overlap by more than this are one event."""
_LEAST_SCORE, _USUAL_REACH = 0.05, 8


class Kinds(NamedTuple):
    """The kinds of event that a network finds. Its point classes follow those of segments."""

    has_segments: bool = True
    point_classes: int = 0


ONLY_SEGMENTS = Kinds()


class Encoded(NamedTuple):
    """TEM's output for each step of one video."""

    curves: Curves
    hidden: Float[Array, "*batch rows hidden"]


class Extent(NamedTuple):
    """How far a scorer sees, in steps. Windows take their margins from it."""

    reach: int
    """How far beyond a segment's ends the networks read."""
    longest_event: int
    widest_stride: int
    point_gap: float = 0.0
    """Different points usually lie at least this far apart."""


@dataclasses.dataclass(frozen=True)
class Scorer(abc.ABC):
    """Leads from one video's time steps to scored candidates, in pure JAX."""

    config: Config
    input_kind: InputKind
    classes: int = 0
    """How many classes of segments it tells apart. With one class or none, this is 0."""
    custom_tem: nn.Module | None = None
    kinds: Kinds = ONLY_SEGMENTS

    @abc.abstractmethod
    def init(self, key: Key[Array, ""], channels: int) -> Params:
        """Makes random weights for the scorer's Flax modules, by name."""

    @abc.abstractmethod
    def encode(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> Encoded:
        """Runs TEM."""

    @abc.abstractmethod
    def score(
        self, params: Params, video: Steps, encoded: Encoded, capacity: int, count: Length
    ) -> Proposals:
        """Scores the `count` strongest candidates, in up to `capacity` rows.

        The first rows must be the same for a smaller count.
        """

    def extent(self) -> Extent:
        longest = resolved(self.config.max_duration)
        return Extent(_USUAL_REACH + longest // 4, longest, 1)

    @property
    def events_exclude_each_other(self) -> bool:
        return False

    @property
    def points_exclude_each_other(self) -> bool:
        return False

    @property
    def classifier(self) -> Classifier | None:
        """The network that labels segments apart from TEM, if there is one."""
        return Classifier(self.classes, self.config.classifier.hidden) if self.classes else None

    def points(self, params: Params, video: Steps, encoded: Encoded, ranked: bool) -> Detections:
        """Gives different points, uncalibrated, with labels that count the point classes alone.

        Only a `ranked` list has the less likely classes of an instant too.
        """
        raise InputError(f"With scorer={self.config.scorer}, there are no point events.")

    def unlabelled(self, found: Proposals) -> Proposals:
        """Scores the candidates for a list without classes."""
        return found

    def labelled(
        self, params: Params, video: Steps, encoded: Encoded, found: Proposals, capacity: int
    ) -> Detections:
        """Pairs the candidates with classes, and keeps up to `capacity` pairs, strongest first."""
        if not self.classifier:
            return Detections(*found, jnp.zeros(len(found.scores), "int32"))
        # Padding may be NaN, which would reach the gradient even where it is never read.
        values = jnp.where(jnp.arange(len(video.values))[:, None] < video.length, video.values, 0)
        logits = forward(
            self.classifier,
            params["classifier"],
            standardise(values, params["scaling"], self.input_kind),
            pooled_rows(found.segments, video.length),
            jnp.diff(found.segments)[:, 0] * video.snippets_per_step,
        )
        return label(found, logits, self.config.detection.top_classes, capacity)

    def events(
        self, params: Params, video: Steps, encoded: Encoded, found: Detections
    ) -> Detections:
        """Gives a row for each step, of which the valid ones are different events, uncalibrated."""
        found = found._replace(valid=found.valid & (found.scores > _LEAST_SCORE))
        return greedy_nms(found, len(video.values), SAME_EVENT_IOU)
