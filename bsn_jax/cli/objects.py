"""Finds objects in video: shots, boxes, tracks and classes."""

from typing import Any, TypeVar

from bsn_jax import objects
from bsn_jax.cli import flags
from bsn_jax.cli.command import command
from bsn_jax.cli.flags import Flag, Values, integer, keywords, number, required, switch
from bsn_jax.cli.wording import with_flags
from bsn_jax.errors import InputError

_Paths = TypeVar("_Paths", str, list[str])
_VOC = Flag("voc", "A folder in the layout of VOC or of YouTube-Objects.")
_SUBSET = Flag("subset", "Which of its images.")
_CONFIG = Flag("config", "`default`, `paper`, or a .py file.", "default")
_CLASSES = flags.CLASSES[0]._replace(help="Only these classes. All else is background.")
_FPS = number("fps", "Frames a second, for a folder of frames.")
_BOXES = (
    required("output", "The file to write: .csv, or .json for COCO's form."),
    Flag("drawn", "A folder for copies of the videos with their boxes drawn."),
    number(
        "drawn_score", "Draws only boxes from this score on; 0.5 for a ranked list.", None, 0, 1
    ),
    number(
        "min_score", "Leaves out rows with a lower score, in place of the run's cut.", None, 0, 1
    ),
    *(_FPS, flags.SKIP_BAD, flags.OVERWRITE),
)
_DETECTION = (
    switch("ranked", "Gives each frame's best candidates, in place of the likely boxes."),
    Flag("summary", "A file for when each class is in view, in any form that `bsn detect` writes."),
)
_INFERENCE = (
    required("model", "A run folder, from `bsn objects train`."),
    integer("max_proposals", "The length of a frame's ranked list. By default, 20.", None, 1, 1000),
    *(flags.VIDEOS, _VOC, _SUBSET, *_BOXES, flags.SET, *flags.CLUSTER),
)
_SHOTS = required("output", "The JSON file to write."), _FPS, flags.SKIP_BAD, flags.OVERWRITE
_SCORING = (
    required("results", "The CSV of `bsn objects propose` or `detect`."),
    Flag("output", "A JSON file for the figures."),
    number("iou", "The overlap that counts as found.", 0.5, 0.01, 1),
    *(_CLASSES, flags.OVERWRITE),
)


@command(flags.VIDEOS._replace(is_required=True), _CONFIG, flags.SET, *_SHOTS)
def shots(values: Values) -> None:
    """Finds each video's cuts and key frames. It needs no model."""
    changes = flags.setting_changes(values)
    config = objects.get_config(values.config).with_overrides(changes, ("shots.",))
    objects.find_all_shots(values.videos, config, **keywords(values, *_SHOTS))


@command(
    _VOC._replace(is_required=True),
    Flag("subset", "The subset to train on.", "train"),
    *(*flags.RUN, _CONFIG, _CLASSES, flags.SET, *flags.CLUSTER),
)
def train(values: Values) -> None:
    """Trains a detector, and scores it on another subset."""
    config = objects.get_config(values.config).with_overrides(flags.setting_changes(values))
    options = keywords(values, *flags.RUN, _CLASSES)
    images = objects.ImageSet.open_split(values.voc, values.subset, options.pop("eval_subset"))
    if scores := objects.train_and_evaluate(*images, config, **options)[1]:
        print(with_flags(scores))


@command(*_INFERENCE)
def propose(values: Values) -> None:
    """Finds and tracks the boxes that hold an object, without labels."""
    _write_boxes(values, labelled=False)


@command(*_INFERENCE, *_DETECTION)
def detect(values: Values) -> None:
    """Finds, tracks and labels objects."""
    _write_boxes(values, labelled=True, **keywords(values, *_DETECTION))


@command(_VOC, _SUBSET, Flag("boxes", "The ground truth as a CSV, in place of --voc."), *_SCORING)
def evaluate(values: Values) -> None:
    """Scores boxes on the annotated frames: recall, and AP and F1 for those with labels."""
    truth = _voc_or(values, "boxes", values.boxes)
    print(with_flags(objects.evaluate(truth, **keywords(values, *_SCORING))))


def _write_boxes(values: Values, **options: Any) -> None:
    videos = _voc_or(values, "videos", values.videos)
    options |= keywords(values, *_BOXES)
    detector = objects.load_detector(values.model).with_settings(flags.setting_changes(values))
    objects.write_objects(detector, videos, max_boxes=values.max_proposals, **options)


def _voc_or(values: Values, other: str, path: _Paths | None) -> objects.ImageSet | _Paths:
    if path and not (values.voc or values.subset):
        return path
    if values.voc and not path:
        return objects.ImageSet.open(values.voc, values.subset, annotated=other == "boxes")
    raise InputError(f"Give either --{other}, or --voc with --subset.")
