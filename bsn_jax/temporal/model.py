"""`Model`: one pure function from features to final proposals, and the calls that wrap it."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key

from bsn_jax.data.dataset import Dataset
from bsn_jax.data.features.curves import CURVE_NAMES
from bsn_jax.data.features.sources import FeatureSequence, InputKind
from bsn_jax.data.files import PathName, as_path
from bsn_jax.data.results.class_scores import ClassScores
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.ops.coverage import cover
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import one_by_one_on_cpu
from bsn_jax.ops.proposals import Detections, Found, Proposals
from bsn_jax.ops.suppression import greedy_nms, soft_nms
from bsn_jax.temporal import inference
from bsn_jax.temporal.classifier import Classifier, label, pooled_rows
from bsn_jax.temporal.config import Config, SuppressionConfig, resolved
from bsn_jax.temporal.curves import Curves
from bsn_jax.temporal.inputs import snippets_per_step, standardise, to_steps, unit_scaling
from bsn_jax.temporal.layers import forward, matrix_precision
from bsn_jax.video.encoder_files import EncoderLink

_CANDIDATES_PER_PROPOSAL = 8
_static = functools.partial(flax.struct.field, pytree_node=False)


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
    """

    params: dict[str, Any]
    config: Config = _static()
    input_kind: InputKind = _static()
    channels: int = _static()
    classes: tuple[str, ...] = _static(default=())
    stride: Timing = _static(default=Timing())
    encoder: EncoderLink = _static(default=EncoderLink())
    custom_tem: nn.Module | None = _static(default=None)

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
        return self.replace(params=jax.jit(Model.initial_params)(empty, jax.random.key(seed)))

    def initial_params(self, key: Key[Array, ""]) -> dict[str, Any]:
        params = self.scorer.init(key, self.channels)
        if state := sorted(params.get("tem", {}).keys() - {"params"}):
            raise InputError(f"A TEM may have only `params`, but this one has {state[0]!r} too.")
        if self.classes:
            inputs = jnp.zeros((1, self.channels)), pooled_rows(jnp.zeros((1, 2)), 1), jnp.ones(1)
            params["classifier"] = self.classifier.init(jax.random.fold_in(key, 1), *inputs)
            params["scaling"] = unit_scaling(self.channels)
        return params

    def with_params(self, **params: Any) -> "Model":
        """The same model with other weights for the networks that are named."""
        return self.replace(params=self.params | params)

    @property
    def scorer(self) -> Any:
        """The recipe's `Scorer`. Its attributes `tem` and `pem` are the Flax modules."""
        return self.config.scorer_type()(self.config, self.input_kind, self.custom_tem)

    @property
    def classifier(self) -> Classifier:
        """The Flax module that labels segments."""
        return Classifier(len(self.classes), self.config.classifier.hidden)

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
        return self._find(features, length, max_proposals, labelled=False)

    def apply_with_labels(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Detections:
        """As `apply`, with the same arguments, and with each row's index into `classes`."""
        self.require_classes()
        return self._find(features, length, max_proposals, labelled=True)

    def curves(self, features: Float[ArrayLike, "time channels"], length: Length) -> Curves:
        """TEM's three curves, with one value for each time step. The arguments are `apply`'s."""
        with matrix_precision(self.config.precision):
            return self.scorer.encode(self.params, *self._to_steps(features, length))[0]

    def propose(
        self,
        features: Any,
        duration: float | None = None,
        *,
        max_proposals: int = 100,
        **timing: float | None,
    ) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]]:
        """One video's segments in seconds and their scores, best first.

        Args:
            features: An array of snippets × channels.
            duration: The seconds in the video.
            max_proposals: The most rows to give.
            **timing: `snippet_seconds` or `snippet_frames`, `offset_seconds` or `offset_frames`,
                and `fps`. Whichever of the three is not given is as in training.
        """
        return inference.run_on_array(
            self, features, Timing(duration, **timing), max_proposals, labelled=False
        )[:2]

    def detect(
        self,
        features: Any,
        duration: float | None = None,
        *,
        max_proposals: int = 100,
        **timing: float | None,
    ) -> Result:
        """As `propose`, with the same arguments. Gives segments, scores and labels."""
        return inference.run_on_array(
            self, features, Timing(duration, **timing), max_proposals, labelled=True
        )

    def propose_all(
        self, data: Dataset, max_proposals: int = 100, min_score: float = 0
    ) -> dict[str, Result]:
        """The proposals of every video, by id.

        Args:
            data: Features, curves, or videos for a model that has an encoder.
            max_proposals: The most rows to give for a video.
            min_score: Rows with a lower score are left out.

        Raises:
            BadVideosError: If some videos are bad, and the data set does not skip them.
        """
        return inference.Inference(self, data, max_proposals, min_score).collect()

    def detect_all(
        self,
        data: Dataset,
        max_proposals: int = 100,
        min_score: float = 0,
        class_scores: ClassScores | None = None,
    ) -> dict[str, Result]:
        """As `propose_all`, with labels.

        Args:
            data: As in `propose_all`.
            max_proposals: As in `propose_all`.
            min_score: As in `propose_all`.
            class_scores: Scores of whole videos, which label the proposals in place of the model:
                a JSON file, or a mapping of id → class → score.
        """
        return inference.Inference(
            self, data, max_proposals, min_score, True, class_scores
        ).collect()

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
            output: A .json or .csv file, or a .vtt file with `{video}` in its name.
            curves_output: A folder for a CSV file with the curves of each video.
            overwrite: Whether an output may replace an input, or a file of another form.
            **options: The other arguments of `propose_all`.
        """
        inference.Inference(self, data, **options).write(output, curves_output, overwrite)

    def write_detections(
        self, data: Dataset, output: PathName, *, overwrite: bool = False, **options: Any
    ) -> None:
        """As `write_proposals`, with the `options` of `detect_all`."""
        inference.Inference(self, data, labelled=True, **options).write(output, None, overwrite)

    def rank_sequences(
        self, videos: Iterable[FeatureSequence], count: int = 100, labelled: bool = False
    ) -> Iterator[tuple[str, Result]]:
        """The id and the best rows of videos that are already read, in the order they finish."""
        return (
            (video.id, result) for video, result, _ in inference.run(self, videos, count, labelled)
        )

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Writes a run folder, which `load` and the commands read. Call it on one host.

        Args:
            folder: It must not hold a run yet.
            overwrite: Whether to replace the run that it holds.
        """
        from bsn_jax.temporal.runs import save

        save(self, as_path(folder), overwrite)

    def require_classes(self) -> None:
        if not self.classes:
            raise InputError(
                "This model has no classifier: that takes training on features, with several "
                "labels. Give --class_scores instead."
            )

    def _find(
        self,
        features: Float[ArrayLike, "time channels"],
        length: Length,
        count: int,
        labelled: bool,
    ) -> Any:
        values, steps = self._to_steps(features, length)
        scale = jnp.float32(
            snippets_per_step(self.config, jnp.minimum(length, jnp.shape(features)[0]))
        )
        with matrix_precision(self.config.precision):
            _, encoded = self.scorer.encode(self.params, values, steps)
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
        scale = jax.lax.stop_gradient(scale)  # It follows from the length alone.
        most = max(resolved(self.config.max_candidates), _CANDIDATES_PER_PROPOSAL * count)
        found = self.scorer.score(self.params, encoded, steps, scale, most)
        if to_classify is None:
            return suppress(found, count, steps, self.config.suppression)
        # Padding may be NaN, which would reach the gradient even where it is never read.
        to_classify = jnp.where(jnp.arange(len(to_classify))[:, None] < steps, to_classify, 0)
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
    ) -> tuple[Float[Array, "steps channels"], Length]:
        values = jnp.asarray(features, jnp.float32)
        self.check_width(values.shape[1])
        return to_steps(self.config, values, length)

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
