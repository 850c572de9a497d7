"""`Model`: one pure function from features to final proposals, and the calls that wrap it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key

from bsn_jax.data.features.curves import CURVE_NAMES
from bsn_jax.data.features.sources import Expected, InputKind
from bsn_jax.data.files import PathName, as_path
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.encoder_files import EncoderLink
from bsn_jax.errors import InputError
from bsn_jax.media.clips import as_clip
from bsn_jax.ops.coverage import cover
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import one_by_one_on_cpu
from bsn_jax.ops.proposals import Detections, Found, Proposals
from bsn_jax.ops.suppression import greedy_nms, soft_nms
from bsn_jax.platforms import jit_for_once
from bsn_jax.temporal.classifier import pooled_rows
from bsn_jax.temporal.config import Config, SuppressionConfig, resolved
from bsn_jax.temporal.curves import Curves
from bsn_jax.temporal.familiarity import Footage
from bsn_jax.temporal.inference import Inference, run_on_array
from bsn_jax.temporal.inputs import snippets_per_step, to_steps, unit_scaling
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.running import Query
from bsn_jax.temporal.scorer import Encoded
from bsn_jax.temporal.streams import Stream, events_in_video
from bsn_jax.training.calibration import DEFAULT_CALIBRATION, Calibration

_CANDIDATES_PER_PROPOSAL, _CANDIDATES_PER_STEP = 8, 4
_static = functools.partial(flax.struct.field, pytree_node=False)


@dataclasses.dataclass(frozen=True)
class TrainingFacts:
    """What a model remembers of its training data."""

    snippet_seconds: tuple[float, float] | None = None
    """The shortest and the longest stride. Features of another are resampled to the nearer."""
    longest_video: float | None = None
    """In seconds. A model that relies on position takes longer videos in windows."""
    held_out: dict[str, float] = dataclasses.field(default_factory=dict, compare=False)
    """The scores of the events in the videos that the validation run left out."""
    held_out_instances: int = 0
    videos: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    channel_names: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """If the features had named columns, those of later ones are matched to these."""
    footage: Footage | None = dataclasses.field(default=None, compare=False, repr=False)
    """For features of the default encoder, what the training videos look like."""


class Model(flax.struct.PyTreeNode):
    """A recipe with its weights. It is a pytree, so it can be an argument of a jitted function.

    `train`, `load` and `import_model` give one.

    Attributes:
        params: The weights of each network, by name.
        config: The recipe, with the values that training chose.
        input_kind: Whether it takes "features" or "curves".
        channels: The width of that input.
        classes: The labels that it can give.
        stride: The timing that training was given. It holds wherever no other is given.
        encoder: Which of our encoders its features come from, if any.
        custom_tem: The user's own temporal evaluation module (TEM), if there is one.
        facts: What it remembers of its training data, such as its `held_out` scores.
        calibration: Turns an event's raw score into a probability, and holds the `cut`.
        ranked_calibration: The same for the ranked list, if training could measure that.
    """

    params: dict[str, Any]
    config: Config = _static()
    input_kind: InputKind = _static()
    channels: int = _static()
    classes: tuple[str, ...] = _static(default=())
    stride: Timing = _static(default=Timing())
    encoder: EncoderLink = _static(default=EncoderLink())
    custom_tem: nn.Module | None = _static(default=None)
    facts: TrainingFacts = _static(default=TrainingFacts())
    calibration: Calibration = DEFAULT_CALIBRATION
    ranked_calibration: Calibration | None = None

    @classmethod
    def create(
        cls,
        config: Config,
        input_kind: InputKind,
        channels: int,
        seed: int = 0,
        classes: tuple[str, ...] = (),
    ) -> "Model":
        """A model with random weights from this `seed`. The other arguments are its attributes."""
        return cls({}, config, input_kind, channels, classes).initialised(seed)

    def initialised(self, seed: int) -> "Model":
        """The same model with random weights from this `seed`."""
        empty = self.replace(params={})
        return self.replace(params=jit_for_once(Model.initial_params)(empty, jax.random.key(seed)))

    def initial_params(self, key: Key[Array, ""]) -> dict[str, Any]:
        params = self.scorer.init(key, self.channels)
        if state := sorted(params.get("tem", {}).keys() - {"params"}):
            raise InputError(f"A TEM may have only `params`, but this one has {state[0]!r} too.")
        if classifier := self.scorer.classifier:
            inputs = jnp.zeros((1, self.channels)), pooled_rows(jnp.zeros((1, 2)), 1), jnp.ones(1)
            params["classifier"] = classifier.init(jax.random.fold_in(key, 1), *inputs)
            params["scaling"] = unit_scaling(self.channels)
        return params

    def with_params(self, **params: Any) -> "Model":
        """The same model with other weights for the networks that are named."""
        return self.replace(params=self.params | params)

    @property
    def scorer(self) -> Any:
        """The recipe's `Scorer`. Its attributes `tem` and `pem` are the Flax modules."""
        classes = len(self.classes) if len(self.classes) > 1 else 0
        return self.config.scorer_type()(self.config, self.input_kind, classes, self.custom_tem)

    def without_tem(self) -> "Model":
        """The same model, taking curves that were made elsewhere."""
        if self.input_kind == "curves":
            return self
        if self.config.scorer != "peaks":
            raise InputError(
                "This model's PEM reads its TEM's hidden features, so curves cannot stand in for "
                "them. Give it features, or train a model on the curves."
            )
        return Model({"pem": self.params["pem"]}, self.config, "curves", 3, stride=self.stride)

    def apply(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Proposals:
        """One video's proposals, as a pure function of fixed shapes.

        It works under `jit`, `vmap`, `grad` and `shard_map`.

        Args:
            features: Snippets × channels.
            length: Rows from here on are padding, and may hold anything.
            max_proposals: The number of rows in the result.

        Returns:
            The proposals, best first, in units of snippets.
        """
        return self._find(
            features, length, functools.partial(Model._proposals, count=max_proposals)
        )

    def apply_with_labels(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Detections:
        """As `apply`, with the same arguments, and with each row's index into `classes`."""
        return self._find(features, length, functools.partial(Model._ranked, count=max_proposals))

    def apply_events(
        self, features: Float[ArrayLike, "time channels"], length: Length
    ) -> Detections:
        """One video's events in order of time, as a pure function with the arguments of `apply`.

        There is a row for every time step, and the valid ones come first. A score is the
        probability that the row is a new, right event.
        """
        return self._find(features, length, Model._events)

    def curves(self, features: Float[ArrayLike, "time channels"], length: Length) -> Curves:
        """TEM's three curves, with one value for each time step. The arguments are `apply`'s."""
        with matrix_precision(self.config.precision):
            return self.scorer.encode(self.params, *self._to_steps(features, length))[0]

    def propose(
        self,
        features: Any,
        duration: float | None = None,
        *,
        max_proposals: int | None = None,
        **timing: float | None,
    ) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]]:
        """One video's proposals: segments in seconds and their scores, best first.

        Args:
            features: An array of snippets × channels.
            duration: The seconds in the video.
            max_proposals: The most rows to give. By default it is 100, and more for long videos.
            **timing: `snippet_seconds` or `snippet_frames`, `offset_seconds` or `offset_frames`,
                and `fps`. Whichever of the three is not given is as in training.
        """
        query = Query("proposals", max_proposals)
        return run_on_array(self, features, Timing(duration, **timing), query)[:2]

    def detect(
        self,
        features: Any,
        duration: float | None = None,
        *,
        ranked: bool = False,
        max_proposals: int | None = None,
        min_score: float | None = None,
        **timing: float | None,
    ) -> Result:
        """One video's events in order of time: segments in seconds, probabilities and labels.

        Args:
            features: As in `propose`.
            duration: As in `propose`.
            ranked: Whether to give the long list of candidates instead, best first.
            max_proposals: The most rows of that list. It implies `ranked`.
            min_score: The lowest score to give, in place of the cut that training chose.
            **timing: As in `propose`.
        """
        query = Query.of_detections(ranked, max_proposals, min_score)
        return run_on_array(self, features, Timing(duration, **timing), query)

    def stream(
        self,
        *,
        delay_seconds: float | None = None,
        min_score: float | None = None,
        **timing: float | None,
    ) -> Stream:
        """Finds the events of a recording whose features are still coming.

        Args:
            delay_seconds: An event is final this long after its end. By default that is 32 time
                steps. With more, the events come closer to those of the whole recording.
            min_score: As in `detect`.
            **timing: As in `propose`. The stride has to be known.
        """
        return Stream(self, Timing(**timing), delay_seconds, min_score)

    def stream_video(
        self, video: Any, fps: float | None = None, **options: Any
    ) -> Iterator[Result]:
        """Yields a video's events as they become final, while it is being decoded.

        Args:
            video: As in `Encoder.encode`; or "-" for standard input.
            fps: As in `Encoder.encode`.
            **options: `delay_seconds` and `min_score`, as in `stream`.
        """
        return events_in_video(self, as_clip(video, fps), **options)

    def propose_all(
        self, data: Dataset, max_proposals: int | None = None, min_score: float | None = None
    ) -> dict[str, Result]:
        """The proposals of every video, by id.

        Args:
            data: Features, curves, or videos for a model that has an encoder.
            max_proposals: As in `propose`.
            min_score: Rows with a lower score are left out.

        Raises:
            BadVideosError: If some videos are bad, and the data set does not skip them.
        """
        return Inference(self, data, Query("proposals", max_proposals, min_score)).collect()

    def detect_all(self, data: Dataset, **options: Any) -> dict[str, Result]:
        """The events of every video, by id.

        Args:
            data: As in `propose_all`.
            **options: `ranked`, `max_proposals` and `min_score`, as in `detect`; and
                `class_scores`, which label a ranked list in place of the model. They are the
                scores of whole videos, as a JSON file or a mapping of id → class → score.
        """
        return Inference(self, data, Query.of_detections(**options)).collect()

    def write_proposals(
        self,
        data: Dataset,
        output: PathName,
        *,
        curves_output: PathName | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        """As `propose_all`, but writes each video's rows as they come, and keeps none in memory.

        Args:
            data: As in `propose_all`.
            output: A file whose ending names its form, as in `Dataset.write_annotations`.
                With "-", the rows of a CSV table are printed as they are found.
            curves_output: A folder for a CSV file with the curves of each video.
            overwrite: Whether an output may replace an input, or a file of another form.
            **options: The other arguments of `propose_all`.
        """
        Inference(self, data, Query("proposals", **options), output).write(
            output, overwrite, curves=curves_output
        )

    def write_detections(
        self,
        data: Dataset,
        output: PathName,
        *,
        summary: PathName | None = None,
        clips: PathName | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        """As `write_proposals`, for the results of `detect_all`.

        Args:
            data: As in `propose_all`.
            output: As in `write_proposals`.
            summary: A CSV file for the count and the total time of each video and class.
            clips: A new folder for a short video of each event.
            overwrite: As in `write_proposals`.
            **options: Those of `detect_all`.
        """
        Inference(self, data, Query.of_detections(**options), output).write(
            output, overwrite, summary=summary, clips=clips
        )

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Writes a run folder, which `load` and the commands read. Call it on one host.

        Args:
            folder: It must not hold a run yet.
            overwrite: Whether to replace the run that it holds.
        """
        from bsn_jax.temporal.runs import save

        save(self, as_path(folder), overwrite)

    def apply_several(
        self,
        features: Float[ArrayLike, "time channels"],
        length: Length,
        wanted: tuple[tuple[str, int], ...],
    ) -> list[Any]:
        """Several kinds of `Query`, each with its number of rows. The networks run only once."""
        methods = {"proposals": Model._proposals, "ranked": Model._ranked}

        def choose(model: Model, video: Encoded) -> list[Any]:
            return [
                methods[kind](model, video, count) if kind in methods else model._events(video)
                for kind, count in wanted
            ]

        return self._find(features, length, choose)

    def bare(self) -> "Model":
        """Without what the pure functions ignore, so that other models share their programs."""
        scales = jax.tree.map(np.float32, (self.calibration, self.ranked_calibration))
        own = self.params, self.config, self.input_kind, self.channels, self.classes
        model = Model(*own, custom_tem=self.custom_tem)
        return model.replace(calibration=scales[0], ranked_calibration=scales[1])

    def _find(
        self,
        features: Float[ArrayLike, "time channels"],
        length: Length,
        choose: Callable[..., Any],
    ) -> Any:
        values, steps = self._to_steps(features, length)
        scale = jnp.float32(
            snippets_per_step(self.config, jnp.minimum(length, jnp.shape(features)[0]))
        )

        def after_tem(model: Model, video: Encoded) -> Any:
            # The scale follows from the length alone.
            constant = jax.lax.stop_gradient(video.snippets_per_step)
            return choose(model, video._replace(snippets_per_step=constant))

        with matrix_precision(self.config.precision):
            curves, hidden = self.scorer.encode(self.params, values, steps)
            video = Encoded(values, curves, hidden, steps, scale)
            picks = one_by_one_on_cpu(after_tem)(self, video)
        return jax.tree.map(
            lambda own: own._replace(segments=jnp.minimum(own.segments * scale, length)),
            picks,
            is_leaf=lambda node: isinstance(node, Proposals | Detections),
        )

    def _proposals(self, video: Encoded, count: int) -> Proposals:
        found = self.scorer.score(
            self.params, video, self._candidates(_CANDIDATES_PER_PROPOSAL * count)
        )
        return suppress(found, count, video.steps, self.config.suppression)

    def _ranked(self, video: Encoded, count: int) -> Detections:
        most, method = (
            self._candidates(_CANDIDATES_PER_PROPOSAL * count),
            self.config.detection.suppression,
        )
        found = suppress(
            self.scorer.labelled(self.params, video, most, most), count, video.steps, method
        )
        if self.ranked_calibration and method.method == "coverage":
            return self.ranked_calibration.chances(found)
        return found

    def _events(self, video: Encoded) -> Detections:
        room = self._candidates(_CANDIDATES_PER_STEP * len(video.hidden))
        # Padding makes room for more candidates, which must not change the events.
        most = jnp.maximum(self._candidates(0), _CANDIDATES_PER_STEP * video.steps)
        found = self.scorer.labelled(self.params, video, room, most)
        return self.calibration.likely(self.scorer.events(self.params, video, found))

    def _candidates(self, least: int) -> int:
        return max(resolved(self.config.max_candidates), least)

    def _to_steps(
        self, features: Float[ArrayLike, "time channels"], length: Length
    ) -> tuple[Float[Array, "steps channels"], Length]:
        values = jnp.asarray(features, jnp.float32)
        self.check_width(values.shape[1])
        return to_steps(self.config, values, length)

    def expected_input(self) -> Expected:
        return Expected(self.stride, self.channels, self.facts.channel_names, self.encoder.identity)

    def check_width(self, channels: int) -> None:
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
