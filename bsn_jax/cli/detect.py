"""Finds segments and labels them, by the model's classifier or by video-level class scores."""

import logging

from absl import flags

from bsn_jax.cli import inference
from bsn_jax.cli.command import check_not_an_input, optional_path
from bsn_jax.data.class_scores import read_class_scores, with_classes
from bsn_jax.data.results import write_results
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    inference.define_flags(values, __name__)
    text = "A JSON file of each video's class scores. Without it, the model's classifier labels."
    flags.DEFINE_string("class_scores", None, text, flag_values=values)


def run(values: flags.FlagValues) -> None:
    job, count = inference.Job.from_flags(values), values.max_proposals
    if path := optional_path(values, "class_scores"):
        check_not_an_input(job.output, path)
        class_scores = read_class_scores(path, job.timings)
    model = job.load_model(settings=("detection.", "max_candidates", "precision"))
    videos, config = job.source.read(job.timings, model.channels), model.config.detection
    if path:
        # A video's classes are the same all along it, so one suppression serves them all.
        rule = config.top_classes, config.rule == "multiply", count
        results = (
            (name, with_classes(proposals, class_scores[name], *rule))
            for name, proposals in model.for_detection().propose_all(videos, count)
        )
        write_results(job.output, results)
    elif model.classes:
        write_results(job.output, model.propose_all(videos, count, labelled=True))
    else:
        raise InputError(
            f"{job.model} cannot label {job.source.kind} itself: its classifier needs features, "
            "and training annotations with several labels. Give --class_scores."
        )
    log.info("Wrote the detections of %d videos to %s.", len(job.timings), job.output)
