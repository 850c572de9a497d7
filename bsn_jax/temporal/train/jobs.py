"""What a training is asked to do, and its data once that is encoded, read and checked."""

import contextlib
import dataclasses
import re
import zlib
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.encoder_folder import check_replaceable
from bsn_jax.data.features.pose_description import is_described
from bsn_jax.data.features.sources import Expected, FeatureSequence, InputKind
from bsn_jax.data.files import AnyPath, read_json
from bsn_jax.data.timing import Timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.config import PREFIX, EncoderConfig
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.encoders.extraction import with_encoder
from bsn_jax.encoders.link import EncoderLink
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.train.examples import Example, fingerprint, make_examples
from bsn_jax.temporal.train.pose_channels import needed_channels, with_channels
from bsn_jax.temporal.train.scoring import split_into_folds
from bsn_jax.training import hosts, run_files
from bsn_jax.training.fitting import Trainer
from bsn_jax.training.run import Run


@dataclasses.dataclass(frozen=True)
class Job:
    """The arguments of `train_and_evaluate`, checked before any input is read."""

    config: Config
    training: Dataset
    scored: list[Video]
    """The annotations of the videos to score on."""
    encoder: Encoder | EncoderConfig | None
    tem: nn.Module | None
    start: Model | None
    folds: int | None
    folder: AnyPath | None
    overwrite: bool

    @property
    def input_kind(self) -> InputKind:
        return "features" if self.training.clips else self.training.require_source().kind

    @property
    def encoder_config(self) -> EncoderConfig | None:
        return self.encoder.config if isinstance(self.encoder, Encoder) else self.encoder

    def settings(self) -> dict[str, Any]:
        """Lists what a folder's run has to agree in, for this one to continue it."""
        # A function among the module's fields has another address in every process.
        module = self.tem and re.sub(r" at 0x\w+|\s+", "", repr(self.tem))
        weights = self.start and zlib.crc32(
            b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(self.start.params))
        )
        of_encoder = self.encoder_config.used() if self.encoder_config else {}
        return (
            {"takes": self.input_kind, "custom_tem": module, "init": weights}
            | self.config.used()
            | {PREFIX + key: value for key, value in of_encoder.items()}
        )


class Prepared(NamedTuple):
    """A job's data, ready to train and to score on."""

    examples: list[Example]
    digest: str
    folds: list[list[Example]]
    scored: list[Video]
    scored_inputs: list[FeatureSequence]
    """These two hold the videos to score on that could be read."""
    encoder: EncoderLink
    stride: Timing
    channel_names: tuple[str, ...]

    @property
    def viewing_encoder(self) -> Encoder | None:
        """The encoder of the features, if its framing or its sound can give other views."""
        with contextlib.suppress(InputError):  # Features serve without their encoder too.
            encoder = self.encoder.load()
            return encoder if encoder.config.framing or encoder.config.has_sound else None
        return None


def prepare(job: Job, run: Run, trainer: Trainer) -> Prepared:
    """Encodes any videos, reads all inputs, and refuses whatever training would fail on."""
    data = _encoded(job, job.encoder, run, trainer) if job.encoder else job.training
    if run.is_finished and job.folder and _has_plain_channels(job.folder):
        data = dataclasses.replace(data, source=data.require_source().without_poses())
    expected = Expected(names=job.start.facts.channel_names if job.start else ())
    sequences, summaries = data.read_checked(trainer.memory, hosts.spread, job.scored, expected)
    videos = [video for video in data.videos if video.id in sequences]
    examples, first = make_examples(videos, sequences.values()), summaries[videos[0].id]
    link = EncoderLink(first.encoder, data.require_source().encoder_home)
    if folder := job.folder:
        hosts.on_first(lambda: check_replaceable(folder, link.identity, job.overwrite))
    if job.start:
        _check_start(job.start, job.input_kind, examples, link, bool(job.folds))
    scored = [video for video in job.scored if video.id in sequences]
    inputs, names = [sequences[video.id] for video in scored], first.names
    if is_described(names) and not job.start:
        kept = needed_channels(examples, names, data.has_subjects, trainer.seed)
        examples = [with_channels(example, kept) for example in examples]
        inputs, names = [with_channels(v, kept) for v in inputs], tuple(names[k] for k in kept)
    encoded_stride = Timing(snippet_seconds=examples[0].timeline.snippet_seconds)
    given_timing = dataclasses.replace(job.training.timing, duration=None, covered=None)
    return Prepared(
        examples,
        fingerprint(examples, {name: summary.checksum for name, summary in summaries.items()}),
        split_into_folds(examples, job.folds, trainer.seed) if job.folds else [],
        scored,
        inputs,
        link,
        encoded_stride if link.identity else given_timing,
        names,
    )


def _has_plain_channels(folder: AnyPath) -> bool:
    """Says whether the folder's model takes no described poses, and so is scored without them."""
    facts = read_json(run_files.home_of(folder) / run_files.DESCRIPTION).get("facts", {})
    return not is_described(tuple(facts.get("channel_names", ())))


def _encoded(job: Job, encoder: Encoder | EncoderConfig, run: Run, trainer: Trainer) -> Dataset:
    """Turns the videos into features, which the run's folder keeps."""
    data, folder, overwrite = job.training, job.folder, job.overwrite
    if isinstance(config := encoder, EncoderConfig) and config.fine_tune:
        from bsn_jax.encoders.stream_tuning import with_tuned_encoder

        workspace = run.workspace(["encoder", "features"])
        return with_tuned_encoder(data, config, trainer, workspace, overwrite)
    if isinstance(config, EncoderConfig):
        encoder = hosts.on_first(lambda: Encoder.pretrained(config))
    assert isinstance(encoder, Encoder)
    if folder:
        hosts.on_first(lambda: check_replaceable(folder, encoder.identity, overwrite))
    return with_encoder(data, encoder, folder and folder / "features", overwrite)


def _check_start(
    start: Model, kind: InputKind, examples: list[Example], link: EncoderLink, in_folds: bool
) -> None:
    given = kind, examples[0].values.shape[1], link.identity
    if given != (start.input_kind, start.channels, start.encoder.identity):
        raise InputError(
            f"`init=` takes {start.input_kind} of {start.channels} channels, from the encoder that "
            f"it was trained with. These {kind} have {given[1]}, or come from another."
        )
    if in_folds and (
        not start.facts.videos or {e.recording for e in examples} & set(start.facts.videos)
    ):
        raise InputError(
            "`folds=` would score `init=` on videos that it may have learned. Drop one."
        )
