"""The commands that make a model of events, and use it."""

from typing import TYPE_CHECKING

import bsn_jax
from bsn_jax.cli import flags
from bsn_jax.cli.command import command
from bsn_jax.cli.flags import Flag, Values, integer, keywords, number, required, switch
from bsn_jax.cli.wording import with_flags
from bsn_jax.data.features.arrays import MAX_SNIPPETS
from bsn_jax.encoders.config import PREFIX, encoder_config
from bsn_jax.temporal.config import DETECTION_KEYS, PROPOSAL_KEYS
from bsn_jax.temporal.recipes import RECIPES

if TYPE_CHECKING:
    from bsn_jax.temporal.model import Model

_TRAINING = (
    *flags.RUN,
    Flag("subset", "The subset to train on. By default, `training` or `train`."),
    *flags.CLASSES,
    integer("folds", "Also cross-validates on the training videos, in this many folds.", None, 2),
    Flag("init", "A run folder to start from. The labels may be corrected, or have new classes."),
    number(
        "tolerance",
        "The seconds within which a point is right. By default 0.25, or more if marks are loose.",
    ),
    switch("unseen", "Scores only the classes that are not in --classes."),
    number(
        "memory_gb", "More data is streamed; with 0, all. By default, what fits is held.", None, 0
    ),
)
_DETECTION = (
    switch("ranked", "Gives the long list of candidates, best first, in place of the events."),
    Flag("class_scores", "A JSON file of whole videos' class scores, to label that list."),
    Flag("summary", "A CSV file for the count and total time of each video and class."),
    Flag("clips", "A new folder for a short video or sound of each event."),
)
_RESULTS = (
    required("output", f"The file to write: {flags.ENDINGS}. - prints CSV."),
    integer(
        "max_proposals",
        "The length of a video's ranked list. By default, 100 or more.",
        None,
        1,
        10**6,
    ),
    number(
        "min_score", "Leaves out rows with a lower score, in place of the run's cut.", None, 0, 1
    ),
    number("speed", "The share of real speed at which it plays: 0.25 for slow motion.", 1),
    flags.OVERWRITE,
)
_INFERENCE = (
    *(flags.MODEL, *flags.DATA, flags.VIDEOS, flags.AUDIO, flags.REGIONS),
    *(flags.SUBSET, flags.SET, *flags.CLUSTER),
)
_EXPORT = (
    required("output", "The file to write."),
    switch(
        "events", "Exports the events of `detect`, with the class names, in place of proposals."
    ),
    integer("max_proposals", "The rows of a ranked list. By default, 100.", None, 1, 10**6),
    Flag("dtype", "The type of the features: float32, float16 or bfloat16.", "float32"),
    integer("max_snippets", "The longest input. Shorter ones are padded.", 4096, 1, MAX_SNIPPETS),
    switch("labels", "Exports the ranked list with labels instead."),
    *flags.OFFSET,
    number("fps", "Frames a second, for an offset in frames."),
    flags.OVERWRITE,
)


@command(
    *_TRAINING,
    Flag("config", f"One of {', '.join(RECIPES)}; or a .py file.", "default"),
    *(flags.SET, *flags.DATA, flags.VIDEOS, flags.AUDIO, flags.REGIONS, *flags.CLUSTER),
)
def train(values: Values) -> None:
    """Trains on annotated videos, and scores on another subset. Run again, it continues."""
    changes = flags.setting_changes(values)
    of_encoder = {key: changes.pop(key) for key in list(changes) if key.startswith(PREFIX)}
    config = bsn_jax.get_config(values.config).with_overrides(changes)
    encoder = encoder_config(of_encoder) if of_encoder else None
    data, options = flags.open_data(values), keywords(values, *_TRAINING)
    if scores := bsn_jax.train_and_evaluate(data, config, encoder=encoder, **options)[1]:
        print(with_flags(scores))


@command(*_INFERENCE, *_RESULTS, Flag("curves_output", "A folder for TEM's curves of each video."))
def propose(values: Values) -> None:
    """Finds the segments in which something happens, with a trained model."""
    data, options = flags.open_data(values), keywords(values, *_RESULTS, "curves_output")
    _model(values, PROPOSAL_KEYS).write_proposals(data.subset(values.subset), **options)


@command(*_INFERENCE, *_RESULTS, *_DETECTION)
def detect(values: Values) -> None:
    """Finds the events in each video, with their labels, in order of time."""
    data, options = flags.open_data(values), keywords(values, *_RESULTS, *_DETECTION)
    _model(values, DETECTION_KEYS).write_detections(data.subset(values.subset), **options)


@command(
    required("pem", "PEM's checkpoint."),
    Flag("tem", "TEM's checkpoint. Without it, the model takes --curves."),
    required("workdir", "The run folder to create."),
    switch("overwrite", "Replaces the run in that folder."),
)
def import_checkpoints(values: Values) -> None:
    """Turns PyTorch checkpoints of BSN, the authors' or mmaction2's, into a run."""
    model = bsn_jax.import_model(values.pem, values.tem)
    model.save(values.workdir, overwrite=values.overwrite)
    print(f"Saved a model that takes {model.input_kind} of {model.channels} channels.")


@command(flags.MODEL, *_EXPORT)
def export(values: Values) -> None:
    """Writes a model's whole inference function with jax.export."""
    bsn_jax.export_model(bsn_jax.load(values.model), **keywords(values, *_EXPORT))
    print(f"Wrote {values.output}. It takes up to {values.max_snippets} snippets.")


def _model(values: Values, allowed: tuple[str, ...]) -> "Model":
    # Unlike `bsn_jax.load`, this spares a quick command the imports of training.
    from bsn_jax.temporal.model import load

    model = load(values.model)
    return model.replace(config=model.config.with_overrides(flags.setting_changes(values), allowed))
