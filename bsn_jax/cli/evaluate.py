"""Scores proposals or detections against annotations."""

import functools

from absl import flags

from bsn_jax.cli import grading
from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.data.files import write_json
from bsn_jax.metrics.proposals import check_scorable


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    grading.define_flags(values, __name__)
    text("output", None, "A JSON file for the figures.")
    text("plot", None, "A PNG file for the curves of AR against AN, and recall against tIoU.")


def run(values: flags.FlagValues) -> None:
    truth_path, results_path = (required_path(values, name) for name in ("annotations", "results"))
    output, plot = optional_path(values, "output"), optional_path(values, "plot")
    for path, other in ((output, plot), (plot, None)):
        if path:
            check_not_an_input(path, truth_path, results_path, other)
    videos, results = grading.read_both(values)
    if plot:
        check_scorable(videos, values.protocol)
    grades = grading.grade(values, videos, results)
    if plot:
        from bsn_jax.metrics.plots import write_plots

        write_plots(plot, grades.recall)
    if output:
        write_json(output, grades.figures)
    print(grades.text)
