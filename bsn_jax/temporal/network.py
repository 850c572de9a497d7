"""`Network`: a recipe with its weights, and the pure functions from features to segments."""

import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Key

from bsn_jax.data.features.curves import CURVE_NAMES
from bsn_jax.data.features.sources import InputKind
from bsn_jax.errors import InputError
from bsn_jax.ops.coverage import cover
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import one_by_one_on_cpu
from bsn_jax.ops.proposals import (
    Detections,
    Found,
    Proposals,
    first_rows,
    in_order_of_time,
    joined,
    strongest,
)
from bsn_jax.ops.suppression import greedy_nms, soft_nms
from bsn_jax.platforms import jit_for_once
from bsn_jax.temporal.classifier import pooled_rows
from bsn_jax.temporal.config import Config, SuppressionConfig, resolved
from bsn_jax.temporal.curves import Curves
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.grid.scorer import GridScorer
from bsn_jax.temporal.inputs import Steps, in_steps, unit_scaling
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.paper.config import PaperConfig
from bsn_jax.temporal.paper.scorer import PeakScorer
from bsn_jax.temporal.scorer import ONLY_SEGMENTS, Encoded, Kinds, Params, Scorer
from bsn_jax.training.calibration import DEFAULT_CALIBRATION, Calibration

CANDIDATES_PER_PROPOSAL, _CANDIDATES_PER_STEP = 8, 4
static = functools.partial(flax.struct.field, pytree_node=False)


class Candidates(NamedTuple):
    """What the networks make of one video, before any segment is chosen."""

    encoded: Encoded
    found: Proposals | None
    """The segments, in steps. Each kind of result reads as many of the first rows as it needs."""


class Network(flax.struct.PyTreeNode):
    """A recipe with its weights, as a pytree. Each function takes one video, of a fixed shape.

    The way from features to a result has two stages: `candidates` runs the networks, and then one
    of `proposals`, `ranked` and `events` chooses. A `capacity` is the static number of rows in an
    array. A `count` is how many of them to fill, and may be traced.

    Attributes:
        params: The weights of each Flax module, by name.
        config: The recipe, with the values that training chose.
        input_kind: Whether it takes "features" or "curves".
        channels: The width of that input.
        class_count: How many classes it knows.
        custom_tem: The user's temporal evaluation module (TEM), if it replaces the recipe's.
        calibration: Turns an event's raw score into a probability, and holds the `cut`.
        ranked_calibration: The same for the ranked list, if training could measure that.
        kinds: Whether it finds segments, and how many of the last classes are points.
        point_calibration: As `calibration`, for the points.
    """

    params: Params
    config: Config = static()
    input_kind: InputKind = static()
    channels: int = static()
    class_count: int = static(default=0)
    custom_tem: nn.Module | None = static(default=None)
    calibration: Calibration = DEFAULT_CALIBRATION
    ranked_calibration: Calibration | None = None
    kinds: Kinds = static(default=ONLY_SEGMENTS)
    point_calibration: Calibration = DEFAULT_CALIBRATION

    def __repr__(self) -> str:
        takes = f"{self.input_kind} of {self.channels} channels"
        return f"<Network: takes {takes}; scorer {self.config.scorer}; {', '.join(self.params)}>"

    @property
    def scorer(self) -> Scorer:
        """The recipe's Flax modules, and how they are joined."""
        classes = self.first_point_class if self.first_point_class > 1 else 0
        parts = self.input_kind, classes, self.custom_tem, self.kinds
        match self.config:
            case GridConfig():
                return GridScorer(self.config, *parts)
            case PaperConfig():
                return PeakScorer(self.config, *parts)
        raise InputError(f"There is no scorer for a {type(self.config).__name__}.")

    @property
    def first_point_class(self) -> int:
        """The label of the first point class, which is also the number of the other classes."""
        return max(self.class_count - self.kinds.point_classes, 0)

    @property
    def recipe_key(self) -> str | None:
        """Names all that the functions depend on but arrays. A user's TEM is code, and has none."""
        if self.custom_tem:
            return None
        settings = json.dumps(self.config.flat(), default=float)
        return f"{settings} {self.input_kind} {self.channels} {self.class_count} {self.kinds}"

    def with_cut(self, cut: float) -> "Network":
        """Returns the same network, whose events of either kind need a score of `cut`."""
        return self.replace(
            calibration=self.calibration._replace(cut=cut),
            point_calibration=self.point_calibration._replace(cut=cut),
        )

    def initialised(self, seed: int) -> "Network":
        """Returns the same network with random weights from this `seed`."""
        initialise = jit_for_once(Network.initial_params)
        return self.replace(params=initialise(self.replace(params={}), jax.random.key(seed)))

    def initial_params(self, key: Key[Array, ""]) -> Params:
        params = self.scorer.init(key, self.channels)
        if state := sorted(params.get("tem", {}).keys() - {"params"}):
            raise InputError(f"A TEM may have only `params`, but this one has {state[0]!r} too.")
        if classifier := self.scorer.classifier:
            inputs = jnp.zeros((1, self.channels)), pooled_rows(jnp.zeros((1, 2)), 1), jnp.ones(1)
            params["classifier"] = classifier.init(jax.random.fold_in(key, 1), *inputs)
            params["scaling"] = unit_scaling(self.config, self.channels)
        return params

    def without_tem(self) -> "Network":
        """Returns the same network, taking curves that were made elsewhere."""
        if self.input_kind == "curves":
            return self
        if self.config.scorer != "peaks":
            raise InputError(
                "This model's PEM reads its TEM's hidden features, so curves cannot stand in for "
                "them. Give it features, or train a model on the curves."
            )
        return Network({"pem": self.params["pem"]}, self.config, "curves", len(CURVE_NAMES))

    def check_width(self, channels: int) -> None:
        if channels != self.channels:
            names = f" ({', '.join(CURVE_NAMES)})" if self.input_kind == "curves" else ""
            raise InputError(
                f"This model takes {self.input_kind} as snippets × {self.channels}{names}, "
                f"not snippets × {channels}."
            )

    # From snippets to segments in snippets. `Model` documents these four.

    def apply(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Proposals:
        return self._apply(Network.proposals, features, length, max_proposals)

    def apply_with_labels(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Detections:
        return self._apply(Network.ranked, features, length, max_proposals)

    def apply_events(
        self, features: Float[ArrayLike, "time channels"], length: Length
    ) -> Detections:
        return self._apply(Network.events, features, length, None)

    def curves(self, features: Float[ArrayLike, "time channels"], length: Length) -> Curves:
        video = self._in_steps(features, length)
        with matrix_precision(self.config.precision):
            return self.scorer.encode(self.params, video.values, video.length).curves

    # The two stages, from steps to segments in steps.

    def candidates(self, video: Steps, capacity: int, count: Length) -> Candidates:
        """Runs TEM and PEM, and keeps the `count` strongest segments."""

        def score(params: Params, video: Steps, encoded: Encoded, count: Length) -> Proposals:
            return scorer.score(params, _with_constant_scale(video), encoded, capacity, count)

        scorer = self.scorer
        with matrix_precision(self.config.precision):
            encoded = scorer.encode(self.params, video.values, video.length)
            if not self.kinds.has_segments:
                return Candidates(encoded, None)
            return Candidates(encoded, one_by_one_on_cpu(score)(self.params, video, encoded, count))

    def proposals(
        self, video: Steps, candidates: Candidates, capacity: int, count: Length
    ) -> Proposals:
        """Chooses the best segments and points, without labels."""
        lists = []
        if self.kinds.has_segments:
            found = self._leading(candidates, *map(self.candidates_for_list, (capacity, count)))
            found = self.scorer.unlabelled(found)
            lists.append(suppress(found, capacity, video.length, self.config.suppression, count))
        if self.kinds.point_classes:
            points = self.point_calibration.chances(self._points(video, candidates, ranked=False))
            return _best_of([*lists, Proposals(*points[:3])], capacity, count)
        return lists[0]

    def ranked(
        self, video: Steps, candidates: Candidates, capacity: int, count: Length
    ) -> Detections:
        """Chooses the best pairs of a class and a segment or a point."""
        suppression, lists = self.config.detection.suppression, []
        if self.kinds.has_segments:
            sizes = map(self.candidates_for_list, (capacity, count))
            found = self._labelled(video, candidates, *sizes)
            found = suppress(found, capacity, video.length, suppression, count)
            if self.ranked_calibration and suppression.method == "coverage":
                found = self.ranked_calibration.chances(found)
            lists.append(found)
        if self.kinds.point_classes:
            points = self.point_calibration.chances(self._points(video, candidates, ranked=True))
            return _best_of([*lists, points], capacity, count)
        return lists[0]

    def events(self, video: Steps, candidates: Candidates) -> Detections:
        """Chooses the events that pass the cut, in order of time."""
        kinds = []
        if self.kinds.has_segments:
            sizes = map(self.candidates_for_events, (len(video.values), video.length))
            found = self._labelled(video, candidates, *sizes)
            with matrix_precision(self.config.precision):
                events = self.scorer.events(self.params, video, candidates.encoded, found)
            kinds.append(self.calibration.likely(events))
        if self.kinds.point_classes:
            kinds.append(self.point_calibration.likely(self._points(video, candidates, False)))
        return in_order_of_time(joined(kinds))

    def candidates_for_list(self, rows: Any) -> Any:
        """Says how many candidates a ranked list of this many rows is chosen from."""
        return self._candidates_for(rows, CANDIDATES_PER_PROPOSAL)

    def candidates_for_events(self, steps: Any) -> Any:
        """Says how many candidates the events of this many steps are chosen from."""
        return self._candidates_for(steps, _CANDIDATES_PER_STEP)

    def _candidates_for(self, count: Any, factor: int) -> Any:
        least, wanted = resolved(self.config.max_candidates), factor * count
        return max(wanted, least) if isinstance(wanted, int) else wanted.clip(min=least)

    def _leading(self, candidates: Candidates, capacity: int, count: Length) -> Proposals:
        assert candidates.found
        # A larger array has space for more candidates, which must not change the result.
        return first_rows(jax.tree.map(lambda field: field[:capacity], candidates.found), count)

    def _labelled(
        self, video: Steps, candidates: Candidates, capacity: int, count: Length
    ) -> Detections:
        found, video = self._leading(candidates, capacity, count), _with_constant_scale(video)
        with matrix_precision(self.config.precision):
            pairs = self.scorer.labelled(self.params, video, candidates.encoded, found, capacity)
        return first_rows(pairs, count)

    def _points(self, video: Steps, candidates: Candidates, ranked: bool) -> Detections:
        with matrix_precision(self.config.precision):
            found = self.scorer.points(self.params, video, candidates.encoded, ranked)
        return found._replace(labels=found.labels + self.first_point_class)

    def _apply(
        self,
        choose: Callable[..., Found],
        features: Float[ArrayLike, "time channels"],
        length: Length,
        rows: int | None,
    ) -> Found:
        video = self._in_steps(features, length)
        if rows is None:
            sizes = [self.candidates_for_events(n) for n in (len(video.values), video.length)]
        else:
            sizes = [self.candidates_for_list(rows)] * 2
            choose = functools.partial(choose, capacity=rows, count=rows)
        found = one_by_one_on_cpu(choose)(self, video, self.candidates(video, *sizes))
        return found._replace(
            segments=jnp.minimum(found.segments * video.snippets_per_step, length)
        )

    def _in_steps(self, features: Float[ArrayLike, "time channels"], length: Length) -> Steps:
        values = jnp.asarray(features, jnp.float32)
        self.check_width(values.shape[1])
        return in_steps(self.config, values, length)


def suppress(
    found: Found,
    capacity: int,
    steps: Length,
    config: SuppressionConfig,
    count: Length | None = None,
) -> Found:
    """Chooses the final rows of a ranked list, by the config's method."""
    if config.method == "coverage":
        picks = cover(found, capacity, config.lowest_iou, config.highest_iou, limit=count)
        # From an expected number of instances to the chance of at least one.
        return picks._replace(scores=-jnp.expm1(-picks.scores))
    if config.method == "greedy":
        return greedy_nms(found, capacity, config.threshold, limit=count)
    return soft_nms(
        found,
        capacity,
        config.threshold,
        config.epsilon,
        threshold_slope=config.threshold_slope / jnp.maximum(steps, 1),
        strict=config.strict,
        limit=count,
    )


def _best_of(lists: list[Found], capacity: int, count: Length) -> Found:
    """Merges lists into one of `capacity` rows, best first, of which `count` are filled."""

    def padded(field: Array) -> Array:
        return jnp.concatenate([field, jnp.zeros_like(field, shape=(capacity, *field.shape[1:]))])

    found: Found = jax.tree.map(padded, joined(lists))
    return first_rows(strongest(found, capacity), count)


def _with_constant_scale(video: Steps) -> Steps:
    """Stops the scale's gradient, since the scale follows from the length alone."""
    return video._replace(snippets_per_step=jax.lax.stop_gradient(video.snippets_per_step))
