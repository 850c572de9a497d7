"""From annotated videos to a trained model."""

import logging

import numpy as np

from bsn_jax.data.annotations.videos import Video, classes_of
from bsn_jax.data.features.sequences import InputKind
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.metrics.proposals import evaluate
from bsn_jax.temporal import choices
from bsn_jax.temporal.blind import blind_results
from bsn_jax.temporal.classifier_training import train_classifier
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.corpus import Corpus, Example, in_steps
from bsn_jax.temporal.grid.training import rehearse, train_on_all
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.paper.training import train_in_stages
from bsn_jax.temporal.scaling import measure_scaling
from bsn_jax.training import hosts
from bsn_jax.training.fitting import Trainer

log = logging.getLogger(__name__)

_FEWEST_TO_HOLD_OUT = 2
_MOST_TO_SCORE = 256


def train(
    config: Config, examples: list[Example], input_kind: InputKind, trainer: Trainer | None = None
) -> Model:
    """Settles what the config leaves to the data, and trains every network."""
    trainer, held_out = trainer or Trainer(), 0
    if config.scorer == "grid":
        examples, held_out = _held_out_last(examples, config.grid.held_out, trainer.seed)
    settled = choices.with_step_size(config, examples)
    corpus = Corpus.of(in_steps(examples, settled), trainer.memory)
    settled = choices.with_the_rest(settled, corpus.examples)
    model, given = _untrained(settled, corpus.examples, input_kind, trainer.seed), config.flat()
    chosen = [
        f"{key}={value}"
        for key, value in settled.used().items()
        if given[key] == "auto" and (model.classes or not key.startswith("classifier."))
    ]
    if chosen:
        log.info("Chosen from the data: %s", "  ".join(chosen))
    if not isinstance(corpus.table, np.ndarray):
        log.info("Streaming the training data.")
    with matrix_precision(config.precision):
        if config.scorer == "peaks":
            model = train_in_stages(model, corpus, trainer)
        else:
            model, trust = rehearse(model, corpus, held_out, trainer)
            may_add_position = config.grid.position == "auto" and not settled.grid.position
            if may_add_position and held_out and _loses_to_blind(model, examples, held_out):
                log.info("Position says more than the features do, so: grid.position=True")
                settled = settled.updated({"grid.position": True})
                model = _untrained(settled, corpus.examples, input_kind, trainer.seed)
                model, trust = rehearse(model, corpus, held_out, trainer)
            model = train_on_all(model, corpus, trust, trainer)
        return train_classifier(model, corpus, trainer) if model.classes else model


def _untrained(config: Config, examples: list[Example], input_kind: InputKind, seed: int) -> Model:
    classes = classes_of(label for example in examples for label in example.labels)
    if input_kind == "curves" or len(classes) < 2 or not config.classifier.enabled:
        classes = ()
    model = Model.create(config, input_kind, examples[0].values.shape[1], seed, classes)
    if "scaling" not in model.params:
        return model
    scaling = measure_scaling([example.values for example in examples], input_kind)
    return model.replace(params=model.params | {"scaling": scaling})


def _held_out_last(examples: list[Example], share: float, seed: int) -> tuple[list[Example], int]:
    """The examples with a random share of the annotated ones at the end, and how many those are."""
    annotated = [index for index, example in enumerate(examples) if len(example.instances)]
    if not share or len(annotated) < _FEWEST_TO_HOLD_OUT:
        return examples, 0
    count = max(round(share * len(annotated)), 1)
    last = np.random.default_rng(seed).permutation(annotated)[:count]
    order = [*np.setdiff1d(np.arange(len(examples)), last), *last]
    return [examples[index] for index in order], count


def _loses_to_blind(model: Model, examples: list[Example], held_out: int) -> bool:
    training, videos = examples[:-held_out], examples[-held_out:][:_MOST_TO_SCORE]
    truth = [
        Video(e.id, None, Timing(), e.timeline.to_seconds(e.instances), e.labels) for e in videos
    ]

    def auc(results: dict[str, Result]) -> float:
        return evaluate(truth, results, budget="fixed").metrics()["AUC"]

    ours, blind = (
        auc(dict(hosts.in_rounds(model.propose_all, videos))),
        auc(blind_results(training, videos, 100)),
    )
    log.info("AUC on %d held-out videos: %.2f; blind, %.2f.", held_out, ours, blind)
    return ours < blind
