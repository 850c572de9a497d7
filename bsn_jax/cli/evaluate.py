"""Scores proposals against annotations."""

import functools
import typing

from absl import flags

from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.data.annotations import read_annotations
from bsn_jax.data.files import write_json
from bsn_jax.data.results import read_results
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.evaluation import Budget, Evaluation, Protocol, evaluate


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    choice = functools.partial(flags.DEFINE_enum, flag_values=values)
    text("annotations", None, "The ground truth: ActivityNet JSON, or THUMOS14's CSV.")
    text("subset", None, "The subset to score on.")
    text("results", None, "The output of `bsn propose`, or a THUMOS14 CSV of proposals.")
    text("output", None, "A JSON file for the figures.")
    choice("protocol", "activitynet", typing.get_args(Protocol), "Whose rules to score by.")
    choice(
        "budget",
        "official",
        typing.get_args(Budget),
        "`official` shares proposals among videos; `fixed` takes the best N of each.",
    )


def run(values: flags.FlagValues) -> None:
    truth_path, results_path = (required_path(values, name) for name in ("annotations", "results"))
    if output := optional_path(values, "output"):
        check_not_an_input(output, truth_path, results_path)
    annotations = read_annotations(truth_path)
    if values.subset is None and len(names := annotations.subset_names()) > 1:
        raise InputError(f"--subset is required. {truth_path} has: {some_of(names)}.")
    videos = annotations.subset(values.subset)
    results = read_results(results_path, {video.id: video.timing.fps for video in videos})
    evaluation = evaluate(videos, results, values.protocol, values.budget)
    if output:
        write_json(output, evaluation.metrics())
    print(summary(evaluation, values.subset))


def summary(evaluation: Evaluation, subset: str | None) -> str:
    """The figures, under a heading that says how they were measured."""
    missing = evaluation.missing
    lines = [
        f"{subset or 'All videos'}: {evaluation.protocol} protocol, {evaluation.budget} budget",
        f"{evaluation.videos} videos, {evaluation.instances} instances, "
        f"{len(missing)} videos missing from the results"
        + (f" and scored as zero: {some_of(missing, 3)}" if missing else ""),
    ]
    if evaluation.longest_list < len(evaluation.recall):
        lines.append(f"No video has over {evaluation.longest_list} proposals, so AR stops rising.")
    lines += [f"  {name:8}{value:6.2f}" for name, value in evaluation.metrics().items()]
    return "\n".join(lines)
