"""What `evaluate` and `report` share: their flags, and scoring a file of results."""

import functools
import typing
from typing import Any, NamedTuple

from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.cli.command import optional_path, required_path
from bsn_jax.cli.summary import detection_summary, recall_summary
from bsn_jax.data.annotations.activitynet import read_annotations
from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.results.reading import Result, read_results
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.detection import DetectionScores, evaluate_detections
from bsn_jax.metrics.proposals import (
    Budget,
    Evaluation,
    Protocol,
    evaluate,
    lack_fps,
    missing_videos,
)


class Grades(NamedTuple):
    figures: dict[str, float]
    text: str
    recall: Evaluation | None
    precision: DetectionScores | None


def define_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    text = functools.partial(flags.DEFINE_string, **own)
    choice = functools.partial(flags.DEFINE_enum, **own)
    text("annotations", None, "The ground truth, in any form that `train` reads.")
    text("subset", None, "The subset to score on.")
    text("results", None, "The output of `propose` or `detect`, or a THUMOS14 CSV of proposals.")
    inputs.define_class_flags(values, module)
    choice("protocol", "activitynet", typing.get_args(Protocol), "Whose rules to score by.")
    choice(
        "budget",
        "official",
        typing.get_args(Budget),
        "`official` shares proposals among videos; `fixed` takes the best N of each.",
    )


def read_both(
    values: flags.FlagValues, guess_subset: bool = False
) -> tuple[list[Video], dict[str, Result]]:
    """The videos to score, and the results. A guessed subset is the only one with any results."""
    annotations = read_annotations(required_path(values, "annotations"))
    path, name = optional_path(values, "results"), values.subset
    fps = {video.id: video.timing.fps for video in annotations.subset(name)}
    results = read_results(path, fps) if path else {}
    if name is None and len(names := annotations.subset_names()) > 1:
        found = {video.subset for video in annotations.videos if video.id in results}
        if not guess_subset or len(found) > 1:
            raise InputError(f"--subset is required. {annotations.path} has: {some_of(names)}.")
        name = next(iter(found), None)
    subset = annotations.subset(name)
    videos = inputs.with_chosen_classes(values, subset)
    # Videos that the choice of classes left out must not use up the official budget.
    for left_out in {video.id for video in subset} - {video.id for video in videos}:
        results.pop(left_out, None)
    return videos, results


def grade(values: flags.FlagValues, videos: list[Video], results: dict[str, Result]) -> Grades:
    labels = {label for result in results.values() for label in result.labels or ()}
    classes = set(classes_of(label for video in videos for label in video.labels))
    # Some tools give all their proposals one label, such as "action".
    labelled = bool(classes) and (len(labels) > 1 or bool(labels & classes))
    figures: dict[str, float] = {}
    texts, recall, precision = [], None, None
    subset = values.subset or next((video.subset for video in videos), None)
    if labelled and lack_fps(videos, values.protocol):
        texts.append(_without_recall(videos, results, subset))
    else:
        recall = evaluate(videos, results, values.protocol, values.budget)
        figures |= recall.metrics()
        texts.append(recall_summary(recall, subset))
    if labelled:
        precision = evaluate_detections(videos, results, values.protocol)
        figures |= precision.metrics() | precision.by_class()
        texts.append(detection_summary(precision))
    elif any(labels):
        texts.append(
            f"No mAP: the results' labels ({some_of(sorted(labels), 3)}) are no annotated class."
        )
    return Grades(figures, "\n".join(texts), recall, precision)


def _without_recall(videos: list[Video], results: dict[str, Result], subset: str | None) -> str:
    missing = missing_videos(videos, results)
    return (
        f"{subset or 'All videos'}: thumos14 protocol\n"
        f"{len(videos)} videos, {len(missing)} videos missing from the results\n"
        'No AR: this protocol counts it in frames, and the annotations have no "fps".'
    )
