"""The score that training ends with."""

import functools

from bsn_jax.cli.summary import detection_summary, recall_summary
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.sequences import FeatureSequence
from bsn_jax.data.results.reading import Result
from bsn_jax.metrics.detection import evaluate_detections
from bsn_jax.metrics.proposals import REPORTED_NUMBERS, evaluate
from bsn_jax.temporal.blind import blind_results
from bsn_jax.temporal.corpus import Example
from bsn_jax.temporal.model import Model
from bsn_jax.training import hosts

_DETECTIONS = {"activitynet": 100, "thumos14": 200}
"""For each video, as in the paper."""


def score(
    model: Model, examples: list[Example], truth: list[Video], videos: list[FeatureSequence]
) -> tuple[dict[str, float], str]:
    """The figures of the model and of the blind baseline, and the same as text."""

    def results(count: int, labelled: bool) -> dict[str, Result]:
        run = functools.partial(model.propose_all, max_proposals=count, labelled=labelled)
        return dict(sorted(hosts.in_rounds(run, videos), key=lambda pair: pair[0]))

    protocol = model.config.protocol
    most = REPORTED_NUMBERS[protocol][-1]
    ours = evaluate(truth, results(most, False), protocol, "fixed")
    blind = evaluate(truth, blind_results(examples, videos, most), protocol, "fixed")
    text = recall_summary(ours, truth[0].subset, blind)
    figures = ours.metrics() | {f"blind/{name}": value for name, value in blind.metrics().items()}
    if not set(model.classes) & {label for video in truth for label in video.labels}:
        return figures, text
    scores = evaluate_detections(truth, results(_DETECTIONS[protocol], True), protocol)
    return figures | scores.metrics() | scores.by_class(), f"{text}\n{detection_summary(scores)}"
