"""Trains BSN on annotated videos, and scores it on another subset."""

import functools
import logging

from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.cli.command import required_path
from bsn_jax.cli.evaluate import summary
from bsn_jax.data.annotations import Annotations, Video, read_annotations
from bsn_jax.data.sequences import Source
from bsn_jax.errors import InputError
from bsn_jax.metrics.evaluation import REPORTED_NUMBERS, check_scorable, evaluate
from bsn_jax.temporal.recipes import RECIPES, get_config

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    text("annotations", None, "The ground truth, as ActivityNet JSON.")
    text("workdir", None, "The run folder to create.")
    text("subset", "training", "The subset to train on.")
    text("eval_subset", "auto", "The subset to score on at the end; `none` for no score.")
    text("config", "default", f"One of {', '.join(RECIPES)}; or a .py file.")
    flags.DEFINE_integer("seed", 0, "Of all random choices.", 0, 2**31 - 1, flag_values=values)
    inputs.define_source_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    annotations_path = required_path(values, "annotations")
    workdir, source = required_path(values, "workdir"), inputs.source(values)
    config = get_config(values.config).updated(inputs.setting_changes(values))
    annotations = read_annotations(annotations_path)
    videos = annotations.subset(values.subset)
    scored = _videos_to_score(annotations, source, values.subset, values.eval_subset)
    if scored:
        check_scorable(scored, config.protocol)

    from bsn_jax.temporal import corpus, runs, training

    runs.check_free(workdir)
    sequences = {s.id: s for s in source.read({v.id: v.timing for v in videos + scored})}
    examples = corpus.make_examples(videos, sequences.values())
    model = training.train(config, examples, source.kind, values.seed)
    runs.save(model, workdir)
    log.info("Saved the model in %s.", workdir)
    if not scored:
        return
    most = REPORTED_NUMBERS[config.protocol][-1]
    results = dict(model.propose_all((sequences[video.id] for video in scored), most))
    evaluation = evaluate(scored, results, config.protocol, "fixed")
    runs.save_metrics(evaluation.metrics(), workdir)
    print(summary(evaluation, scored[0].subset))


def _videos_to_score(
    annotations: Annotations, source: Source, trained_on: str, name: str
) -> list[Video]:
    """The named subset or, for `auto`, another one with ground truth and files."""
    if name == "none":
        return []
    if name != "auto":
        if not annotations.subset_names():
            raise InputError(f"{annotations.path} names no subsets, so none can be scored.")
        return annotations.subset(name)
    files = source.files()
    others = [other for other in annotations.subset_names() if other != trained_on.casefold()]
    # Validation sets first: a test set is for the very end.
    for other in sorted(others, key=lambda other: not other.lower().startswith("val")):
        videos = [video for video in annotations.subset(other) if len(video.segments)]
        if any(video.id in files for video in videos):
            return videos
    log.info("No other subset has annotations and %s, so there will be no score.", source.kind)
    return []
