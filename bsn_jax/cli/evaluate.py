"""Scores proposals or detections against annotations."""

import functools
import typing

from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.cli.summary import detection_summary, recall_summary
from bsn_jax.data.annotation_files import read_annotations
from bsn_jax.data.annotations import Video, classes_of
from bsn_jax.data.files import write_json
from bsn_jax.data.results import Result, read_results
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.detection import evaluate_detections
from bsn_jax.metrics.evaluation import Budget, Protocol, evaluate, lack_fps, missing_videos


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    choice = functools.partial(flags.DEFINE_enum, flag_values=values)
    text("annotations", None, "The ground truth, in any form that `train` reads.")
    text("subset", None, "The subset to score on.")
    text("results", None, "The output of `propose` or `detect`, or a THUMOS14 CSV of proposals.")
    text("output", None, "A JSON file for the figures.")
    text("plot", None, "A PNG file for the curves of AR against AN, and recall against tIoU.")
    inputs.define_class_flags(values, __name__)
    choice("protocol", "activitynet", typing.get_args(Protocol), "Whose rules to score by.")
    choice(
        "budget",
        "official",
        typing.get_args(Budget),
        "`official` shares proposals among videos; `fixed` takes the best N of each.",
    )


def run(values: flags.FlagValues) -> None:
    truth_path, results_path = (required_path(values, name) for name in ("annotations", "results"))
    output, plot = optional_path(values, "output"), optional_path(values, "plot")
    for path, other in ((output, plot), (plot, None)):
        if path:
            check_not_an_input(path, truth_path, results_path, other)
    annotations = read_annotations(truth_path)
    if values.subset is None and len(names := annotations.subset_names()) > 1:
        raise InputError(f"--subset is required. {truth_path} has: {some_of(names)}.")
    subset = annotations.subset(values.subset)
    videos = inputs.with_chosen_classes(values, subset)
    results = read_results(results_path, {video.id: video.timing.fps for video in videos})
    # Videos that the choice of classes left out must not use up the official budget.
    for name in {video.id for video in subset} - {video.id for video in videos}:
        results.pop(name, None)
    labels = {label for result in results.values() for label in result.labels or ()}
    classes = set(classes_of(label for video in videos for label in video.labels))
    # Some tools give all their proposals one label, such as "action".
    labelled = bool(classes) and (len(labels) > 1 or bool(labels & classes))
    figures: dict[str, float] = {}
    texts = []
    if labelled and not plot and lack_fps(videos, values.protocol):
        texts.append(_without_recall(videos, results, values.subset))
    else:
        evaluation = evaluate(videos, results, values.protocol, values.budget)
        figures |= evaluation.metrics()
        texts.append(recall_summary(evaluation, values.subset))
    if labelled:
        scores = evaluate_detections(videos, results, values.protocol)
        figures |= scores.metrics() | scores.by_class()
        texts.append(detection_summary(scores))
    elif any(labels):
        texts.append(
            f"No mAP: the results' labels ({some_of(sorted(labels), 3)}) are no annotated class."
        )
    if plot:
        from bsn_jax.report.plots import write_recall_plots

        write_recall_plots(plot, evaluation)
    if output:
        write_json(output, figures)
    print("\n".join(texts))


def _without_recall(videos: list[Video], results: dict[str, Result], subset: str | None) -> str:
    missing = missing_videos(videos, results)
    return (
        f"{subset or 'All videos'}: thumos14 protocol\n"
        f"{len(videos)} videos, {len(missing)} videos missing from the results\n"
        'No AR: this protocol counts it in frames, and the annotations have no "fps".'
    )
