"""Finds segments and labels them, by the model's classifier or by video-level class scores."""

from collections.abc import Iterable

from absl import flags

from bsn_jax.cli import cluster, inference
from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.data.features.sequences import FeatureSequence
from bsn_jax.data.results.class_scores import read_class_scores, with_classes
from bsn_jax.data.results.writing import Results
from bsn_jax.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    inference.define_flags(values, __name__)
    text = "A JSON file of each video's class scores. Without it, the model's classifier labels."
    flags.DEFINE_string("class_scores", None, text, flag_values=values)


def run(values: flags.FlagValues) -> None:
    path, count = optional_path(values, "class_scores"), values.max_proposals
    check_not_an_input(required_path(values, "output"), path)
    with cluster.running(values):
        model, reader = inference.prepare(values, ("detection.", "max_candidates", "precision"))
        if path:
            wanted = sorted(reader.timings.keys() - reader.bad())
            class_scores = read_class_scores(path, wanted)
        elif not model.classes:
            raise InputError(
                f"{values.model} cannot label {reader.source.kind} itself: its classifier needs "
                "features, and training annotations with several labels. Give --class_scores."
            )

        def detect(videos: Iterable[FeatureSequence]) -> Results:
            if not path:
                return model.propose_all(videos, count, labelled=True)
            # A video's classes are the same all along it, so one suppression serves them all.
            config = model.config.detection
            rule = config.top_classes, config.rule == "multiply", count
            found = model.for_detection().propose_all(videos, count)
            return ((name, with_classes(rows, class_scores[name], *rule)) for name, rows in found)

        inference.write(values, reader, model, detect)
        reader.settle(values.skip_bad)
