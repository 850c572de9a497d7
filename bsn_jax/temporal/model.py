"""`Model`: a network with what it remembers of its training, and the calls that users make."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any, Generic, TypeVar, overload

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from bsn_jax.data.features.sources import InputKind
from bsn_jax.data.files import PathName, as_path
from bsn_jax.data.regions import RegionSource
from bsn_jax.data.results.result import Result, Results
from bsn_jax.data.timing import Timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.display import html_table
from bsn_jax.encoders.link import EncoderLink
from bsn_jax.errors import InputError, some_of
from bsn_jax.media.clips import id_of
from bsn_jax.media.recordings import as_recording
from bsn_jax.media.regions import in_regions
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.proposals import Detections, Proposals
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.curves import Curves
from bsn_jax.temporal.metadata import Metadata, TrainingFacts
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.exporting import INPUT_TYPES, write_export
from bsn_jax.temporal.predict.live import events_in_video
from bsn_jax.temporal.predict.predictor import FEWEST_ROWS, Predictor, Query
from bsn_jax.temporal.predict.single import checked_features, predict_one
from bsn_jax.temporal.predict.streams import Stream
from bsn_jax.temporal.predict.writing import DatasetPass
from bsn_jax.temporal.run_folder import read_run, save_run
from bsn_jax.temporal.scorer import Params, Scorer
from bsn_jax.training.calibration import Calibration

_T = TypeVar("_T")
Scored = tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]]


class _FieldOf(Generic[_T]):
    """Shows a field of a model's `network` or `metadata` as an attribute of the model."""

    def __init__(self, part: str) -> None:
        self._part = part

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: object, owner: type) -> _T:
        return self if model is None else getattr(getattr(model, self._part), self._name)  # type: ignore[return-value]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """A trained recipe. It is a pytree, so it can be an argument of a jitted function.

    `train`, `load` and `import_model` give one.

    Attributes:
        network: The weights and the recipe alone, with the pure functions.
        params: The weights of each Flax module, by name.
        config: The recipe, with the values that training chose.
        input_kind: Whether it takes "features" or "curves".
        channels: The width of that input.
        custom_tem: The user's temporal evaluation module (TEM), if it replaces the recipe's.
        calibration: Turns an event's raw score into a probability, and holds the `cut`.
        ranked_calibration: The same for the ranked list, if training could measure that.
        point_calibration: As `calibration`, for point events.
        scorer: The recipe's `Scorer`. Its attributes `tem` and `pem` are the Flax modules.
        classes: The labels that it can give.
        stride: The timing that training was given. It holds wherever no other is given.
        encoder: Which of our encoders its features come from, if any.
        facts: What it remembers of its training data, such as its `held_out` scores.
    """

    network: Network
    metadata: Metadata = dataclasses.field(default=Metadata(), metadata={"static": True})

    params = _FieldOf[Params]("network")
    config = _FieldOf[Config]("network")
    input_kind = _FieldOf[InputKind]("network")
    channels = _FieldOf[int]("network")
    custom_tem = _FieldOf[nn.Module | None]("network")
    calibration = _FieldOf[Calibration]("network")
    ranked_calibration = _FieldOf[Calibration | None]("network")
    point_calibration = _FieldOf[Calibration]("network")
    scorer = _FieldOf[Scorer]("network")
    classes = _FieldOf[tuple[str, ...]]("metadata")
    stride = _FieldOf[Timing]("metadata")
    encoder = _FieldOf[EncoderLink]("metadata")
    facts = _FieldOf[TrainingFacts]("metadata")

    @property
    def point_classes(self) -> tuple[str, ...]:
        """The last of the `classes`, whose events are points: rows that start where they end."""
        return self.classes[self.network.first_point_class :]

    @property
    def lowest_cut(self) -> float:
        """The lowest score that an event of any kind may have."""
        both = zip((self.calibration, self.point_calibration), self.network.kinds, strict=True)
        return min(float(calibration.cut) for calibration, has_kind in both if has_kind)

    @classmethod
    def create(
        cls,
        config: Config,
        input_kind: InputKind,
        channels: int,
        seed: int = 0,
        classes: tuple[str, ...] = (),
    ) -> "Model":
        """Makes a model with random weights from this `seed`. The rest are its attributes."""
        network = Network({}, config, input_kind, channels, len(classes))
        return cls(network.initialised(seed), Metadata(classes))

    def replace(self, **changes: Any) -> "Model":
        """Returns a copy with other attributes, such as `config` or `params`."""
        names = changes.keys() & {field.name for field in dataclasses.fields(Metadata)}
        metadata = dataclasses.replace(self.metadata, **{name: changes.pop(name) for name in names})
        return Model(self.network.replace(**changes, class_count=len(metadata.classes)), metadata)

    def with_params(self, **params: Any) -> "Model":
        """Returns a copy with other weights for the modules that are named."""
        return self.replace(params=self.params | params)

    def with_facts(self, **facts: Any) -> "Model":
        """Returns a copy that remembers these `facts`, in place of the ones of those names."""
        return self.replace(facts=dataclasses.replace(self.facts, **facts))

    def without_tem(self) -> "Model":
        """Returns the same model, taking curves that were made elsewhere."""
        if self.input_kind == "curves":
            return self
        return Model(self.network.without_tem(), self.metadata.for_curves())

    def __repr__(self) -> str:
        return f"<Model: {'; '.join(f'{name} {text}' for name, text in self._summary().items())}>"

    def _repr_html_(self) -> str:
        return html_table(["Model", ""], self._summary().items())

    def _summary(self) -> dict[str, str]:
        videos = ", or videos" if self.encoder.identity else ""
        summary = {
            "takes": f"{self.input_kind} of {self.channels} channels{videos}",
            "classes": some_of(self.classes) or "none",
            "scorer": self.config.scorer,
            "weights": f"{sum(map(np.size, jax.tree.leaves(self.params))):,}",
        }
        if "F1@0.5" in (held_out := self.facts.held_out):
            summary["held-out F1"] = f"{held_out['F1@0.5']:.1f}"
        return summary

    def apply(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Proposals:
        """Finds one video's proposals, as a pure function of fixed shapes.

        It works under `jit`, `vmap`, `grad` and `shard_map`.

        Args:
            features: Snippets × channels.
            length: Rows from here on are padding, and may hold anything.
            max_proposals: The number of rows in the result.

        Returns:
            The proposals, best first, in units of snippets.
        """
        return self.network.apply(features, length, max_proposals)

    def apply_with_labels(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Detections:
        """Finds a ranked list as `apply` does, with each row's index into `classes`."""
        return self.network.apply_with_labels(features, length, max_proposals)

    def apply_events(
        self, features: Float[ArrayLike, "time channels"], length: Length
    ) -> Detections:
        """Finds one video's events in order of time, as a pure function like `apply`.

        There is at least a row for every time step, and the valid ones come first. A score is
        the probability that the row is a new, right event.
        """
        return self.network.apply_events(features, length)

    def curves(self, features: Float[ArrayLike, "time channels"], length: Length) -> Curves:
        """Gives TEM's three curves, with a value for each time step, from `apply`'s arguments."""
        return self.network.curves(features, length)

    def features_of(self, table: Any, **timing: float | None) -> Float[np.ndarray, "time channels"]:
        """Gives the rows that `apply`, a stream and an export take. It describes any poses.

        Args:
            table: An array or a DataFrame, as `detect` takes it.
            **timing: As in `propose`.
        """
        return checked_features(self.network, self.metadata, table, Timing(**timing)).values[:]

    def warm_up(self, *, max_proposals: int | None = None) -> None:
        """Compiles now, so that no later `detect`, `propose` or stream does, at any length.

        Args:
            max_proposals: The longest ranked list that will be asked for, if it has more rows than
                an eighth of `config.max_candidates`.
        """
        # Each power of two has a program, unless the usual one has as many rows.
        doublings = range((max_proposals or 1).bit_length() + 1)
        counts = {None, *(min(2**power, max_proposals or 1) for power in doublings)}
        for count in counts:
            queries = [Query("events"), Query("ranked", count), Query("proposals", count)]
            Predictor(self.network, self.metadata, queries).warm_up()
        # Many models take only features, and `detect` says why if it is given a video.
        with contextlib.suppress(InputError):
            self.encoder.load().warm_up()

    @overload
    def propose(
        self,
        features: Any = None,
        duration: float | None = None,
        *,
        regions: None = None,
        **options: Any,
    ) -> Scored: ...

    @overload
    def propose(
        self, features: Any, duration: float | None = None, *, regions: RegionSource, **options: Any
    ) -> dict[str, Scored]: ...

    def propose(
        self,
        features: Any = None,
        duration: float | None = None,
        *,
        audio: PathName | None = None,
        max_proposals: int | None = None,
        regions: RegionSource | None = None,
        speed: float = 1.0,
        **timing: float | None,
    ) -> Scored | dict[str, Scored]:
        """Finds one video's proposals: segments in seconds and their scores, best first.

        Args:
            features: An array of snippets × channels. Or, for a model that has an encoder, the
                path of a video, of a folder of frames or of a file of sound.
            duration: The seconds in the video, for an array.
            audio: The file with the sound, for a model that reads sound. It may be the video.
            max_proposals: The most rows to give. By default it is 100, and more for long videos.
            regions: For a video, as in `Dataset.open`. The answer is then a dictionary with one
                for each VIDEO@REGION.
            speed: The share of real speed at which the recording plays, such as 0.25 for slow
                motion or 60 for a time-lapse. All times, given and found, are the player's.
            **timing: `snippet_seconds` or `snippet_frames`, `offset_seconds` or `offset_frames`,
                and `fps`. Whichever of the three is not given is as in training.
        """
        query = Query("proposals", max_proposals)
        found = self._answer(features, audio, query, regions, speed, duration=duration, **timing)
        return {k: v[:2] for k, v in found.items()} if isinstance(found, Results) else found[:2]

    @overload
    def detect(
        self,
        features: Any = None,
        duration: float | None = None,
        *,
        regions: None = None,
        **options: Any,
    ) -> Result: ...

    @overload
    def detect(
        self, features: Any, duration: float | None = None, *, regions: RegionSource, **options: Any
    ) -> Results: ...

    def detect(
        self,
        features: Any = None,
        duration: float | None = None,
        *,
        audio: PathName | None = None,
        ranked: bool = False,
        max_proposals: int | None = None,
        min_score: float | None = None,
        regions: RegionSource | None = None,
        speed: float = 1.0,
        **timing: float | None,
    ) -> Result | Results:
        """Finds one video's events in order of time: segments in seconds, probabilities and labels.

        Args:
            features: As in `propose`.
            duration: As in `propose`.
            audio: As in `propose`.
            ranked: Whether to give the long list of candidates instead, best first.
            max_proposals: The most rows of that list. It implies `ranked`.
            min_score: The lowest score to give, in place of the cut that training chose.
            regions: As in `propose`.
            speed: As in `propose`.
            **timing: As in `propose`.
        """
        query = Query.of_detections(ranked, max_proposals, min_score)
        return self._answer(features, audio, query, regions, speed, duration=duration, **timing)

    def stream(
        self,
        *,
        delay_seconds: float | None = None,
        min_score: float | None = None,
        speed: float = 1.0,
        **timing: float | None,
    ) -> Stream:
        """Finds the events of a recording whose features are still coming.

        Args:
            delay_seconds: An event is final this long after its end. By default that is 32 time
                steps. With more, the events come closer to those of the whole recording.
            min_score: As in `detect`.
            speed: As in `propose`.
            **timing: As in `propose`. The stride has to be known.
        """
        return Stream(
            self.network, self.metadata.at_speed(speed), Timing(**timing), delay_seconds, min_score
        )

    def stream_video(
        self,
        video: Any = None,
        fps: float | None = None,
        *,
        audio: PathName | None = None,
        regions: RegionSource | None = None,
        speed: float = 1.0,
        **options: Any,
    ) -> Iterator[Any]:
        """Yields a video's events as they become final, while it is being decoded.

        Args:
            video: As in `Encoder.encode`; or a named pipe, or "-" for standard input.
            fps: As in `Encoder.encode`.
            audio: As in `Encoder.encode`; or a named pipe, or "-".
            regions: As in `Dataset.open`. It then yields pairs of VIDEO@REGION and a `Result`.
            speed: As in `propose`.
            **options: `delay_seconds` and `min_score`, as in `stream`.
        """
        clip = as_recording(video, audio, fps)
        clips = in_regions({id_of(clip): clip}, regions)
        found = events_in_video(self.network, self.metadata.at_speed(speed), clips, **options)
        return found if regions else (events for _, events in found)

    def propose_all(
        self,
        data: Dataset,
        max_proposals: int | None = None,
        min_score: float | None = None,
        *,
        speed: float = 1.0,
    ) -> Results:
        """Finds the proposals of every video, by id.

        Args:
            data: Features, curves, or videos for a model that has an encoder.
            max_proposals: As in `propose`.
            min_score: Rows with a lower score are left out.
            speed: As in `propose`.

        Raises:
            BadVideosError: If some videos are bad, and the data set does not skip them.
        """
        return self._over(data, Query("proposals", max_proposals, min_score), speed).collect()

    def detect_all(self, data: Dataset, *, speed: float = 1.0, **options: Any) -> Results:
        """Finds the events of every video, by id.

        Args:
            data: As in `propose_all`.
            speed: As in `propose`.
            **options: `ranked`, `max_proposals` and `min_score`, as in `detect`; and
                `class_scores`, which label a ranked list in place of the model. They are the
                scores of whole videos, as a JSON file or a mapping of id → class → score.
        """
        return self._over(data, Query.of_detections(**options), speed).collect()

    def write_proposals(
        self,
        data: Dataset,
        output: PathName,
        *,
        curves_output: PathName | None = None,
        speed: float = 1.0,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        """Writes the rows of `propose_all` as they come, and keeps none in memory.

        Args:
            data: As in `propose_all`.
            output: A file whose ending names its form, as in `Dataset.write_annotations`.
                With "-", the rows of a CSV table are printed as they are found.
            curves_output: A folder for a CSV file with the curves of each video.
            speed: As in `propose`.
            overwrite: Whether an output may replace an input, or a file of another form.
            **options: The other arguments of `propose_all`.
        """
        self._over(data, Query("proposals", **options), speed, output).write(
            output, overwrite, curves=curves_output
        )

    def write_detections(
        self,
        data: Dataset,
        output: PathName,
        *,
        summary: PathName | None = None,
        clips: PathName | None = None,
        speed: float = 1.0,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        """Writes the rows of `detect_all` as they come, and keeps none in memory.

        Args:
            data: As in `propose_all`.
            output: As in `write_proposals`.
            summary: A CSV file for the count and the total time of each video and class.
            clips: A new folder for a short video or sound of each event.
            speed: As in `propose`.
            overwrite: As in `write_proposals`.
            **options: Those of `detect_all`.
        """
        self._over(data, Query.of_detections(**options), speed, output).write(
            output, overwrite, summary=summary, clips=clips
        )

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Writes a run folder, which `load` and the commands read. Call it on one host.

        Args:
            folder: It must not hold a run yet.
            overwrite: Whether to replace the run that it holds, which stays until this is whole.
        """
        save_run(self.network, self.metadata, as_path(folder), overwrite)

    def _answer(
        self,
        recording: Any,
        audio: PathName | None,
        query: Query,
        regions: RegionSource | None,
        speed: float,
        **timing: Any,
    ) -> Result | Results:
        if recording is None and not audio:
            raise InputError("Give features, the path of a recording, or `audio=`.")
        if regions is None:
            return predict_one(
                self.network,
                self.metadata.at_speed(speed),
                recording,
                Timing(**timing),
                query,
                audio,
            )
        if not isinstance(recording, str | os.PathLike):
            raise InputError("`regions=` needs a video's path, and not its features.")
        data = Dataset.open(videos=recording, audio=audio, regions=regions, **timing)
        return self._over(data, query, speed).collect()

    def _over(
        self, data: Dataset, query: Query, speed: float, output: PathName | None = None
    ) -> DatasetPass:
        return DatasetPass(self.network, self.metadata.at_speed(speed), data, query, output)


def load(folder: PathName, *, tem: nn.Module | None = None) -> Model:
    """Loads the model in a run folder. That executes no code from the folder.

    Args:
        folder: The `workdir` of a training, or a folder from `Model.save`.
        tem: The user's temporal evaluation module (TEM), if the model was trained with one.
    """
    return Model(*read_run(as_path(folder), tem))


def export_model(
    model: Model,
    output: PathName,
    *,
    events: bool = False,
    labels: bool = False,
    max_snippets: int = 4096,
    max_proposals: int | None = None,
    dtype: str = "float32",
    overwrite: bool = False,
    **timing: float | None,
) -> None:
    """Writes the model as a program of `jax.export`, for CPU, CUDA and TPU.

    The program takes the features and the seconds in a snippet. Rows of NaN at the end are padding,
    so inputs that are padded to one length share one compiled program. It gives the segments in
    seconds, with the offset added, their scores, which rows are valid, and any labels.

    Args:
        model: The model to export.
        output: The file to write.
        events: Whether to export the events of `detect`, in place of the proposals. The program
            then also gives a dictionary from each class's name to its label.
        labels: Whether to export the ranked list with labels, in place of the proposals.
        max_snippets: The longest input. Shorter ones are padded to it, so less is quicker.
        max_proposals: The number of rows in a ranked list, 100 by default.
        dtype: The type of the features: "float32", "float16" or "bfloat16".
        overwrite: Whether to replace a file that is no export.
        **timing: `offset_seconds` or `offset_frames`, and `fps`, in place of those of training.
    """
    if events and (labels or max_proposals is not None):
        raise InputError("`labels=` and `max_proposals=` are for a ranked list, not for `events=`.")
    if dtype not in INPUT_TYPES:
        raise InputError(f"`dtype=` must be one of {some_of(INPUT_TYPES)}, not {dtype!r}.")
    rows = FEWEST_ROWS if max_proposals is None else max_proposals
    query = Query("events") if events else Query("ranked" if labels else "proposals", rows)
    options = as_path(output), max_snippets, dtype, timing, overwrite
    write_export(model.network, model.metadata, query, *options)
