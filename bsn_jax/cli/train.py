"""Trains BSN on annotated videos, and scores it on another subset."""

import functools
import logging
from typing import Any

from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.cli.command import required_path
from bsn_jax.cli.summary import detection_summary, recall_summary
from bsn_jax.data.annotations import Annotations, Video, read_annotations
from bsn_jax.data.sequences import Sequence, Source
from bsn_jax.errors import InputError
from bsn_jax.metrics.detection import evaluate_detections
from bsn_jax.metrics.evaluation import REPORTED_NUMBERS, check_scorable, evaluate
from bsn_jax.temporal.recipes import RECIPES, get_config

log = logging.getLogger(__name__)

_DETECTIONS = {"activitynet": 100, "thumos14": 200}
"""For each video, as in the paper."""


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    text("annotations", None, "The ground truth, as ActivityNet JSON.")
    text("workdir", None, "The run folder to create.")
    text("subset", "training", "The subset to train on.")
    text("eval_subset", "auto", "The subset to score on at the end; `none` for no score.")
    text("config", "default", f"One of {', '.join(RECIPES)}; or a .py file.")
    flags.DEFINE_integer("seed", 0, "Of all random choices.", 0, 2**31 - 1, flag_values=values)
    inputs.define_source_flags(values, __name__)
    inputs.define_class_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    annotations_path = required_path(values, "annotations")
    workdir, source = required_path(values, "workdir"), inputs.source(values)
    config = get_config(values.config).with_overrides(inputs.setting_changes(values))
    annotations = read_annotations(annotations_path)
    videos = inputs.with_chosen_classes(values, annotations.subset(values.subset))
    scored = _videos_to_score(annotations, source, values.subset, values.eval_subset)
    if scored:
        check_scorable(scored, config.protocol)

    from bsn_jax.compiling import enable_cache
    from bsn_jax.temporal import corpus, runs, training

    enable_cache()
    runs.check_free(workdir)
    sequences = {s.id: s for s in source.read({v.id: v.timing for v in videos + scored})}
    examples = corpus.make_examples(videos, sequences.values())
    model = training.train(config, examples, source.kind, values.seed)
    runs.save(model, workdir)
    log.info("Saved the model in %s.", workdir)
    if scored:
        inputs_of_scored = [sequences[video.id] for video in scored]
        runs.save_metrics(_score(model, examples, scored, inputs_of_scored), workdir)


def _score(
    model: Any, examples: list[Any], truth: list[Video], videos: list[Sequence]
) -> dict[str, float]:
    """Prints and returns the figures of the model, and of the blind baseline."""
    from bsn_jax.temporal.blind import blind_results

    protocol = model.config.protocol
    most = REPORTED_NUMBERS[protocol][-1]
    ours = evaluate(truth, dict(model.propose_all(videos, most)), protocol, "fixed")
    blind = evaluate(truth, blind_results(examples, videos, most), protocol, "fixed")
    print(recall_summary(ours, truth[0].subset, blind))
    figures = ours.metrics() | {f"blind/{name}": value for name, value in blind.metrics().items()}
    if not set(model.classes) & {label for video in truth for label in video.labels}:
        return figures
    detections = dict(model.propose_all(videos, _DETECTIONS[protocol], labelled=True))
    scores = evaluate_detections(truth, detections, protocol)
    print(detection_summary(scores))
    return figures | scores.metrics() | scores.by_class()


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
