"""`train`: from a data set to a trained model, with its run folder and its score."""

import dataclasses
import functools
import logging
import re
import zlib
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.features.sources import Expected, FeatureSequence, InputKind
from bsn_jax.data.files import AnyPath, PathName, optional_path
from bsn_jax.data.timing import Timing
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.datasets.inspection import read_checked
from bsn_jax.encoders.config import PREFIX, EncoderConfig
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.encoders.encoder_files import EncoderLink, check_replaceable
from bsn_jax.encoders.extraction import config_for, with_encoder
from bsn_jax.errors import InputError
from bsn_jax.metrics.recall import check_scorable
from bsn_jax.metrics.scores import Scores
from bsn_jax.temporal import runs
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.corpus import PIECE_MARK, Example, fingerprint, make_examples
from bsn_jax.temporal.familiarity import Footage
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.preparation import continued_config
from bsn_jax.temporal.recipes import get_config
from bsn_jax.temporal.scoring import cross_validate, expectation, score, split_into_folds
from bsn_jax.training import hosts, run_files
from bsn_jax.training.fitting import Trainer, memory_for_data
from bsn_jax.training.run import Run

log = logging.getLogger(__name__)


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
        **options: The other keywords of `train_and_evaluate`, such as `init`, `tem` and `encoder`.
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
    folds: int | None = None,
    init: Model | PathName | None = None,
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
        folds: Also cross-validates on the training videos, in so many folds.
        init: A model or its folder, whose weights training starts from. It may have other classes.
        seed: It decides all random choices.
        workdir: As in `train`.
        overwrite: Whether to replace another run in that folder. The same run always continues.
        tem: A Flax module to use as the temporal evaluation module (TEM). It takes one video's
            features and its length, and gives a row of any width for each time step.
        encoder: For videos, an encoder or its settings.
        checkpoint_seconds: The time from one checkpoint to the next.
        memory_gb: More data than this is streamed. By default, whatever fits is held.

    Returns:
        The model, and its scores: on the other subset, else in the folds, else on the videos that
        the validation run held out.
    """
    config, folder = get_config(config), optional_path(workdir)
    start = init if isinstance(init, Model | None) else runs.load(init, tem=tem)
    if start:
        config, tem = continued_config(config, start), tem or start.custom_tem
        encoder = encoder or (start.encoder.load() if data.clips else None)
    training, other = data.split(subset, eval_subset)
    training = training.of_classes(classes, other_classes_than)
    if unseen and not classes:
        raise InputError("`unseen=` scores on the classes that `classes=` leaves out. Give that.")
    if scored := other.of_classes(other_than=classes if unseen else ()).videos if other else []:
        check_scorable(scored, config.protocol)
    if data.clips and not isinstance(encoder, Encoder):
        encoder = config_for(training, encoder, None if overwrite else folder)
    elif encoder and not data.clips:
        raise InputError("The encoder and its settings have no effect without `videos=`.")
    kind = "features" if data.clips else data.require_source().kind
    memory = memory_for_data() if memory_gb is None else 1e9 * memory_gb
    trainer = Trainer(seed, checkpoint_seconds, memory)
    settings = _settings(config, kind, tem, encoder, start)
    if folds and settings.get(f"{PREFIX}fine_tune"):
        raise InputError(
            "`folds=` would score an encoder on videos that it was tuned on. Drop one."
        )
    with Run(folder, settings, trainer, overwrite, migrate=runs.migrated_settings) as run:
        if encoder:
            training = _encoded(training, encoder, trainer, folder, overwrite)
        examples, digest, sequences, link, names = _read(training, scored, memory, start)
        if folder:
            hosts.on_first(lambda: check_replaceable(folder, link.identity, overwrite))
        if start:
            _check_start(start, kind, examples, link, bool(folds))
        parts = split_into_folds(examples, folds, seed) if folds else []
        own_stride = Timing(snippet_seconds=examples[0].timeline.snippet_seconds)
        stride = own_stride if link.identity else data.timing.stride()

        def fit(examples: list[Example], trainer: Trainer) -> Model:
            model = fit_model(config, examples, kind, trainer, tem, start)
            channels = link.load().scene_channels if link.is_at_hand() else 0
            footage = Footage.of(examples, channels) if channels else None
            facts = dataclasses.replace(model.facts, channel_names=names, footage=footage)
            return model.replace(stride=stride, facts=facts)

        def fit_fold(number: int, examples: list[Example]) -> Model:
            own_folder = folder and folder / run_files.FOLDS / f"{number + 1}_of_{folds}"
            own = Trainer(seed, checkpoint_seconds, memory)
            with Run(own_folder, settings, own) as fold:
                return fold.trained(digest, lambda: fit(examples, own), runs.write, load)

        load = functools.partial(runs.load, tem=tem)
        model = run.trained(
            digest, lambda: fit(examples, trainer).replace(encoder=link), runs.write, load
        )
        in_folds = cross_validate(parts, fit_fold) if parts else None
        read = {sequence.id for sequence in sequences}
        truth = [video for video in scored if video.id in read]
        on_subset = score(model, examples, truth, sequences) if truth else None
        if scores := _combined(model, on_subset, in_folds):
            run.record(scores)
            scores = dataclasses.replace(scores, notes=[*scores.notes, expectation(model)])
        else:
            log.info("%s", expectation(model))
        return model, scores


def fit_model(
    config: Config,
    examples: list[Example],
    kind: InputKind,
    trainer: Trainer | None = None,
    tem: nn.Module | None = None,
    start: Model | None = None,
) -> Model:
    """Trains on examples that are already read and checked."""
    classes = classes_of(label for example in examples for label in example.labels)
    if len(classes) > 1 and (kind == "curves" or not config.classifier.enabled):
        classes = ()
    model = Model({}, config, kind, examples[0].values.shape[1], classes, custom_tem=tem)
    with matrix_precision(config.precision):
        model = model.scorer.train(model, examples, trainer or Trainer(), start)
    strides = [example.timeline.snippet_seconds for example in examples]
    facts = dataclasses.replace(
        model.facts,
        snippet_seconds=None if model.config.rescale_to else (min(strides), max(strides)),
        videos=tuple(
            sorted(
                {e.id.partition(PIECE_MARK)[0] for e in examples}
                | set(start.facts.videos if start else ())
            )
        ),
    )
    return model.replace(facts=facts)


def _check_start(
    start: Model, kind: InputKind, examples: list[Example], link: EncoderLink, in_folds: bool
) -> None:
    own = kind, examples[0].values.shape[1], link.identity
    if own != (start.input_kind, start.channels, start.encoder.identity):
        raise InputError(
            f"`init=` takes {start.input_kind} of {start.channels} channels, from the encoder that "
            f"it was trained with. These {kind} have {own[1]}, or come from another."
        )
    if in_folds and (not start.facts.videos or {e.id for e in examples} & set(start.facts.videos)):
        raise InputError(
            "`folds=` would score `init=` on videos that it may have learned. Drop one."
        )


def _settings(
    config: Config,
    kind: InputKind,
    tem: nn.Module | None,
    encoder: Encoder | EncoderConfig | None,
    start: Model | None,
) -> dict[str, Any]:
    """What a folder's run has to agree in, for this one to continue it."""
    # A function among the module's fields has another address in every process.
    module = tem and re.sub(r" at 0x\w+|\s+", "", repr(tem))
    weights = start and zlib.crc32(
        b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(start.params))
    )
    settings = {"takes": kind, "custom_tem": module, "init": weights} | config.used()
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
        from bsn_jax.encoders.stream_tuning import with_tuned_encoder

        return with_tuned_encoder(data, config, trainer, run, overwrite)
    if isinstance(config, EncoderConfig):
        encoder = hosts.on_first(lambda: Encoder.pretrained(config))
    assert isinstance(encoder, Encoder)
    if run:
        hosts.on_first(lambda: check_replaceable(run, encoder.identity, overwrite))
    return with_encoder(data, encoder, run and run / "features", overwrite)


def _read(
    training: Dataset, scored: list[Video], memory: float, start: Model | None
) -> tuple[list[Example], str, list[FeatureSequence], EncoderLink, tuple[str, ...]]:
    """The examples and their digest, the inputs to score on, their encoder and their channels."""
    expected = Expected(names=start.facts.channel_names if start else ())
    sequences, summaries = read_checked(training, memory, hosts.spread, scored, expected)
    videos = [video for video in training.videos if video.id in sequences]
    examples = make_examples(videos, sequences.values())
    digest = fingerprint(examples, {name: summary.checksum for name, summary in summaries.items()})
    link = EncoderLink(summaries[videos[0].id].encoder, training.require_source().encoder_home)
    inputs = [sequences[video.id] for video in scored if video.id in sequences]
    return examples, digest, inputs, link, summaries[videos[0].id].names


def _combined(model: Model, on_subset: Scores | None, in_folds: Scores | None) -> Scores | None:
    """The best figures that there are, with those of the folds beside a subset's."""
    scores = on_subset or in_folds
    if on_subset and in_folds:
        beside = {k if "/" in k else f"folds/{k}": value for k, value in in_folds.items()}
        scores = dataclasses.replace(
            on_subset, figures=on_subset.figures | beside, notes=on_subset.notes + in_folds.notes
        )
    if not scores and model.facts.held_out:
        note = (
            "These videos were held out of a first training, and also chose its length and the cut."
        )
        scores = Scores(model.facts.held_out, [note])
    return scores
