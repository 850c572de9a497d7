"""The commands that check and prepare data, and that score and show results."""

import bsn_jax
from bsn_jax.cli import flags
from bsn_jax.cli.command import command
from bsn_jax.cli.flags import Flag, Values, keywords, number, required, switch
from bsn_jax.cli.wording import with_flags
from bsn_jax.data.tables import parse_number
from bsn_jax.encoders.config import encoder_config
from bsn_jax.errors import InputError, some_of

_RESULTS = Flag(
    "results", "The output of `propose` or `detect`, or a file in any form of annotations."
)
_RULES = (
    Flag(
        "protocol",
        "Whose rules to score by: `activitynet` or `thumos14`; or for the mAP of points, "
        "`e2e_spot`, `soccernet` or `soccernet_loose`.",
        "activitynet",
    ),
    Flag(
        "budget", "`official` shares proposals among videos; `fixed` takes N of each.", "official"
    ),
    flags.TOLERANCE,
)
_FIGURES = (
    Flag("output", "A JSON file for the figures."),
    Flag("plot", "A PNG file for the curves of recall."),
    flags.OVERWRITE,
)
_PAGE = (
    required("output", "The HTML file to write."),
    _RESULTS,
    flags.VIDEOS,
    flags.AUDIO,
    flags.REGIONS,
    Flag("curves", "The --curves_output of `propose`, or other curves of TEM."),
    Flag("boxes", "The CSV of `bsn objects detect`, for the timelines and the pictures."),
    switch("bundle", "Makes --output a folder with the page and its videos, to send to someone."),
    number("fps", "Frames a second, for files that count frames."),
    flags.OVERWRITE,
)


@command(*flags.DATA, flags.VIDEOS, flags.AUDIO, flags.REGIONS, flags.SUBSET)
def check(values: Values) -> None:
    """Says what it understands of the annotations and inputs, and lists all their problems."""
    errors, notes = (data := flags.open_data(values)).subset(values.subset).check()
    print(with_flags("\n".join(notes)))
    if errors:
        raise InputError(some_of(errors, 100, "\n"))
    has_inputs = data.source or data.clips
    print("Nothing stands in the way of training." if has_inputs else "No features were checked.")


@command(
    flags.ANNOTATIONS._replace(is_required=True),
    required("output", f"The file to write: {flags.ENDINGS}."),
    flags.VIDEOS._replace(help="The video files, for their frame rates, lengths and paths."),
    flags.AUDIO._replace(help="The files of sound, for the same."),
    flags.OVERWRITE._replace(help="Replaces files that are there."),
    *(flags.REGIONS, flags.COLUMNS, flags.FPS, flags.SUBSET),
)
def convert(values: Values) -> None:
    """Writes annotations, or results, in another tool's form."""
    data = flags.open_data(values).subset(values.subset)
    data.write_annotations(values.output, overwrite=values.overwrite)


@command(*flags.DATA, required("output", "A new folder for the data set."), flags.OVERWRITE)
def prepare(values: Values) -> None:
    """Turns annotations and features into a TFDS data set, for --dataset."""
    flags.open_data(values).save(values.output, overwrite=values.overwrite)


@command(
    flags.VIDEOS,
    flags.AUDIO,
    flags.REGIONS,
    required("output", "The folder for the features."),
    Flag("model", "A run folder, whose encoder is used in place of the settings."),
    flags.ANNOTATIONS._replace(
        help="Only these videos, with the settings that `train` would choose."
    ),
    flags.COLUMNS,
    number("fps", "Frames a second, for folders of frames and raw streams."),
    flags.OVERWRITE._replace(help="Replaces the folder's features, if another encoder made them."),
    *(flags.STRIDE, flags.SKIP_BAD, flags.SET, *flags.CLUSTER),
)
def extract(values: Values) -> None:
    """Turns videos or sound into features. Run again, it skips those that are finished."""
    if not (values.videos or values.audio):
        raise InputError(f"--videos is required, or --audio: {flags.VIDEOS.help}")
    if values.model and (values.set or values.snippet_seconds):
        raise InputError("--model brings its own encoder. Drop --set and --snippet_seconds.")
    data, config = flags.open_data(values), encoder_config(flags.setting_changes(values))
    encoder = bsn_jax.load_encoder(values.model) if values.model else config
    bsn_jax.extract(data, values.output, encoder=encoder, overwrite=values.overwrite)


@command(
    *(flag._replace(is_required=True) for flag in (flags.ANNOTATIONS, _RESULTS)),
    flags.listing("iou", "Thresholds of tIoU for precision, recall, F1 and mAP, such as 0.3,0.5."),
    *(flags.COLUMNS, flags.FPS, flags.SUBSET, *flags.CLASSES, *_RULES, *_FIGURES),
)
def evaluate(values: Values) -> None:
    """Scores events, detections or proposals against annotations."""
    ious, options = (
        [parse_number(text) for text in values.iou],
        keywords(values, *_RULES, *_FIGURES),
    )
    data = _truth(values).of_classes(values.classes, values.other_classes_than)
    if len(data.subsets) > 1:
        raise InputError(f"--subset is required. {data.annotations} has: {some_of(data.subsets)}.")
    print(with_flags(bsn_jax.evaluate(data, values.results, iou=ious, **options)))


@command(
    *(flags.ANNOTATIONS, flags.COLUMNS, flags.SUBSET, *flags.CLASSES, *_RULES, *_PAGE),
    Flag("model", "The run that made the results. The page opens at its cut."),
    number("min_score", "Or the score at which the page opens."),
)
def report(values: Values) -> None:
    """Writes one HTML file that shows what is right and wrong, and in which to correct it."""
    data, score = _truth(values) if values.annotations else None, values.min_score
    if score is None and values.model:
        score = bsn_jax.load(values.model).lowest_cut
    options = keywords(values, *flags.CLASSES, *_RULES, *_PAGE)
    bsn_jax.write_report(data=data, min_score=score, **options)


def _truth(values: Values) -> bsn_jax.Dataset:
    return flags.open_data(values, *flags.TRUTH).subset(values.subset)
