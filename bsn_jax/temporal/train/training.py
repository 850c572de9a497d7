"""`train`: from a data set to a trained model, with its run folder and its score."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import flax.linen as nn

from bsn_jax.data.files import AnyPath, PathName, optional_path
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.encoders.extraction import config_for
from bsn_jax.errors import InputError
from bsn_jax.metrics.recall import check_scorable
from bsn_jax.metrics.scores import Scores
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.model import Model, load
from bsn_jax.temporal.recipes import get_config
from bsn_jax.temporal.run_folder import write_run
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.expectation import expectation
from bsn_jax.temporal.train.fitting import fit_model
from bsn_jax.temporal.train.jobs import Job, Prepared, prepare
from bsn_jax.temporal.train.preparation import continued_config
from bsn_jax.temporal.train.scoring import cross_validate, score
from bsn_jax.training import run_files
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
    tolerance: float | None = None,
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
        folds: Also cross-validates on the training videos, in this number of folds.
        tolerance: The seconds within which a point is right, for its score and in the figures.
            It is the setting `points.tolerance`.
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
    config.check_trainable()
    start = init if isinstance(init, Model | None) else load(init, tem=tem)
    if start:
        config, tem = continued_config(config, start), tem or start.custom_tem
        encoder = encoder or (start.encoder.load() if data.clips else None)
    if tolerance is not None:
        config = config.updated({"points.tolerance": tolerance})
    if unseen and not classes:
        raise InputError("`unseen=` scores on the classes that `classes=` leaves out. Give that.")
    training, other = data.split(subset, eval_subset)
    training = training.of_classes(classes, other_classes_than)
    if scored := other.of_classes(other_than=classes if unseen else ()).videos if other else []:
        check_scorable(scored, config.protocol)
    if data.clips and not isinstance(encoder, Encoder):
        encoder = config_for(training, encoder, None if overwrite else folder)
    elif encoder and not data.clips:
        raise InputError(
            "The encoder and its settings have no effect without `videos=` or `audio=`."
        )
    job = Job(config, training, scored, encoder, tem, start, folds, folder, overwrite)
    if folds and job.encoder_config and job.encoder_config.fine_tune:
        raise InputError(
            "`folds=` would score an encoder on videos that it was tuned on. Drop one."
        )
    memory = memory_for_data() if memory_gb is None else 1e9 * memory_gb
    trainer = Trainer(seed, checkpoint_seconds, memory)
    with Run(folder, job.settings(), trainer, overwrite) as run:
        prepared = prepare(job, run, trainer)
        model = _fit(job, prepared, prepared.examples, run, trainer)
        return model, _evaluate(job, prepared, model, run, trainer)


def _fit(
    job: Job, prepared: Prepared, examples: list[Example], run: Run, trainer: Trainer
) -> Model:
    """Trains on all the examples or on a fold's, unless the run has its model already."""

    def train() -> Model:
        model = fit_model(
            job.config,
            examples,
            job.input_kind,
            trainer,
            job.tem,
            job.start,
            prepared.viewing_encoder,
            prepared.channel_names,
        ).replace(stride=prepared.stride)
        # A fold's model only reads features, and so needs no copy of the encoder.
        return model.replace(encoder=prepared.encoder) if examples is prepared.examples else model

    def write(model: Model, folder: AnyPath) -> None:
        write_run(model.network, model.metadata, folder)

    return run.trained(prepared.digest, train, write, functools.partial(load, tem=job.tem))


def _evaluate(
    job: Job, prepared: Prepared, model: Model, run: Run, trainer: Trainer
) -> Scores | None:
    """Scores the model on the other subset and its recipe in folds, and records the figures."""

    def fit_fold(number: int, examples: list[Example]) -> Model:
        folder = job.folder and job.folder / run_files.FOLDS / f"{number + 1}_of_{job.folds}"
        fold_trainer = Trainer(trainer.seed, trainer.checkpoint_seconds, trainer.memory)
        with Run(folder, job.settings(), fold_trainer) as fold:
            return _fit(job, prepared, examples, fold, fold_trainer)

    in_folds = cross_validate(prepared.folds, fit_fold) if prepared.folds else None
    on_subset = None
    if prepared.scored:
        on_subset = score(model, prepared.examples, prepared.scored, prepared.scored_inputs)
    if not (scores := _combined(model, on_subset, in_folds)):
        log.info("%s", expectation(model))
        return None
    run.record(scores)
    return dataclasses.replace(scores, notes=[*scores.notes, expectation(model)])


def _combined(model: Model, on_subset: Scores | None, in_folds: Scores | None) -> Scores | None:
    """Takes the best figures that there are, with the folds' beside a subset's."""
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
