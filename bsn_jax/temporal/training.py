"""`train`: from a data set to a trained model, with its run folder and its score."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import flax.linen as nn

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.dataset import Dataset
from bsn_jax.data.features.sources import FeatureSequence, InputKind
from bsn_jax.data.files import AnyPath, PathName, optional_path
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.metrics.evaluation import score_results
from bsn_jax.metrics.recall import REPORTED_NUMBERS, check_scorable, evaluate_proposals
from bsn_jax.metrics.scores import Scores
from bsn_jax.temporal import runs
from bsn_jax.temporal.blind import blind_results
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.corpus import Example, fingerprint, make_examples
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.recipes import get_config
from bsn_jax.training import hosts
from bsn_jax.training.fitting import Trainer, memory_for_data
from bsn_jax.training.run import Run
from bsn_jax.video.config import PREFIX, EncoderConfig
from bsn_jax.video.encoder import Encoder
from bsn_jax.video.encoder_files import EncoderLink, check_replaceable
from bsn_jax.video.extraction import config_for, with_encoder

_DETECTIONS_PER_VIDEO = {"activitynet": 100, "thumos14": 200}
"""As in the paper."""


def train(
    data: Dataset,
    config: str | Config = "default",
    *,
    seed: int = 0,
    workdir: PathName | None = None,
    **options: Any,
) -> Model:
    """Trains a model.

    Args:
        data: Annotated features, curves or videos. Of several subsets, only `training` or `train`
            is used.
        config: A recipe, or its name.
        seed: It decides all random choices.
        workdir: A run folder for the checkpoints, the logs and the model. The same call then
            continues where it stopped. Without it, no file is written.
        **options: The other keywords of `train_and_evaluate`, such as `tem` and `encoder`.
    """
    return train_and_evaluate(
        data, config, eval_subset="none", seed=seed, workdir=workdir, **options
    )[0]


def train_and_evaluate(
    data: Dataset,
    config: str | Config = "default",
    *,
    subset: str | None = None,
    eval_subset: str = "auto",
    classes: Sequence[str] = (),
    other_classes_than: Sequence[str] = (),
    unseen: bool = False,
    seed: int = 0,
    workdir: PathName | None = None,
    overwrite: bool = False,
    tem: nn.Module | None = None,
    encoder: Encoder | EncoderConfig | None = None,
    checkpoint_seconds: float = 60,
    memory_gb: float | None = None,
) -> tuple[Model, Scores | None]:
    """Trains on one subset and scores on another, as `bsn train` does.

    Args:
        data: Annotated features, curves or videos.
        config: A recipe, or its name.
        subset: The one to train on, as in `Dataset.split`.
        eval_subset: The one to score on, as in `Dataset.split`.
        classes: Trains only on these classes' instances.
        other_classes_than: Or only on those of all other classes.
        unseen: Whether to score only on the classes that `classes` leaves out.
        seed: It decides all random choices.
        workdir: As in `train`.
        overwrite: Whether to replace another run in that folder. The same run always continues.
        tem: A Flax module to use as the temporal evaluation module (TEM). It takes one video's
            features and its length, and gives a row of any width for each time step.
        encoder: For videos, an encoder or its settings.
        checkpoint_seconds: The time from one checkpoint to the next.
        memory_gb: More data than this is streamed. By default, whatever fits is held.

    Returns:
        The model, and its scores beside those of the blind baseline if there is a subset for them.
    """
    config, folder = get_config(config), optional_path(workdir)
    training, other = data.split(subset, eval_subset)
    training = training.of_classes(classes, other_classes_than)
    if unseen and not classes:
        raise InputError("--unseen scores on the classes that --classes leaves out. Give that.")
    if scored := other.of_classes(other_than=classes if unseen else ()).videos if other else []:
        check_scorable(scored, config.protocol)
    if data.clips and not isinstance(encoder, Encoder):
        encoder = config_for(data, encoder)
    elif encoder and not data.clips:
        raise InputError("The encoder and its settings have no effect without --videos.")
    kind = "features" if data.clips else data.require_source().kind
    memory = memory_for_data() if memory_gb is None else 1e9 * memory_gb
    trainer = Trainer(seed, checkpoint_seconds, memory)
    with Run(folder, _settings(config, kind, tem, encoder), trainer, overwrite) as run:
        if encoder:
            training = _encoded(training, encoder, trainer, folder, overwrite)
        examples, digest, sequences, link = _read(training, scored, memory)
        if folder:
            hosts.on_first(lambda: check_replaceable(folder, link.identity, overwrite))
        own_stride = Timing(snippet_seconds=examples[0].timeline.snippet_seconds)
        stride = own_stride if link.identity else data.timing.stride()
        model = run.trained(
            digest,
            lambda: fit_model(config, examples, kind, trainer, tem).replace(
                stride=stride, encoder=link
            ),
            runs.write,
            lambda folder: runs.load(folder, tem=tem),
        )
        if not sequences:
            return model, None
        read = {sequence.id for sequence in sequences}
        run.record(
            scores := _score(model, examples, [v for v in scored if v.id in read], sequences)
        )
        return model, scores


def fit_model(
    config: Config,
    examples: list[Example],
    kind: InputKind,
    trainer: Trainer | None = None,
    tem: nn.Module | None = None,
) -> Model:
    """Trains on examples that are already read and checked."""
    classes = classes_of(label for example in examples for label in example.labels)
    if kind == "curves" or len(classes) < 2 or not config.classifier.enabled:
        classes = ()
    model = Model({}, config, kind, examples[0].values.shape[1], classes, custom_tem=tem)
    with matrix_precision(config.precision):
        return model.scorer.train(model, examples, trainer or Trainer())


def _settings(
    config: Config, kind: InputKind, tem: nn.Module | None, encoder: Encoder | EncoderConfig | None
) -> dict[str, Any]:
    """What a folder's run has to agree in, for this one to continue it."""
    # A function among the module's fields has another address in every process.
    module = tem and re.sub(r" at 0x\w+|\s+", "", repr(tem))
    settings = {"takes": kind, "custom_tem": module} | config.used()
    own = encoder.config if isinstance(encoder, Encoder) else encoder
    return settings | {PREFIX + key: value for key, value in (own.flat() if own else {}).items()}


def _encoded(
    data: Dataset,
    encoder: Encoder | EncoderConfig,
    trainer: Trainer,
    run: AnyPath | None,
    overwrite: bool,
) -> Dataset:
    """The videos as features, which the run's folder keeps."""
    if isinstance(config := encoder, EncoderConfig) and config.fine_tune:
        from bsn_jax.video.stream_tuning import tuned_encoder

        own_trainer = Trainer(trainer.seed, trainer.checkpoint_seconds)
        encoder = tuned_encoder(data, config, own_trainer, run, overwrite)
    elif isinstance(config, EncoderConfig):
        encoder = hosts.on_first(lambda: Encoder.pretrained(config))
    assert isinstance(encoder, Encoder)
    if run:
        hosts.on_first(lambda: check_replaceable(run, encoder.identity, overwrite))
    return with_encoder(data, encoder, run and run / "features", overwrite)


def _read(
    training: Dataset, scored: list[Video], memory: float
) -> tuple[list[Example], str, list[FeatureSequence], EncoderLink]:
    """The training examples and their digest, the inputs to score on, and their encoder."""
    sequences, summaries = training.read_checked(memory, hosts.spread, scored)
    videos = [video for video in training.videos if video.id in sequences]
    examples = make_examples(videos, sequences.values())
    digest = fingerprint(examples, {name: summary.checksum for name, summary in summaries.items()})
    link = EncoderLink(summaries[videos[0].id].encoder, training.require_source().encoder_home)
    return examples, digest, [sequences[v.id] for v in scored if v.id in sequences], link


def _score(
    model: Model, examples: list[Example], truth: list[Video], videos: list[FeatureSequence]
) -> Scores:
    """The model's figures, and those of the blind baseline under `blind/`."""

    def results(count: int, labelled: bool) -> dict[str, Result]:
        found = hosts.in_rounds(lambda some: model.rank_sequences(some, count, labelled), videos)
        return dict(sorted(found, key=lambda pair: pair[0]))

    protocol, detections = model.config.protocol, None
    most = REPORTED_NUMBERS[protocol][-1]
    if set(model.classes) & {label for video in truth for label in video.labels}:
        detections = results(_DETECTIONS_PER_VIDEO[protocol], True)
    scores = score_results(truth, results(most, False), protocol, "fixed", (), detections)
    blind = evaluate_proposals(truth, blind_results(examples, videos, most), protocol, "fixed")
    figures = scores.figures | {f"blind/{name}": value for name, value in blind.metrics().items()}
    return dataclasses.replace(scores, figures=figures)
