"""What every scorer's training begins with: the settings from the data, and random weights."""

import logging

import numpy as np

from bsn_jax.temporal.corpus import Corpus, Example, in_steps
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.scaling import measure_scaling
from bsn_jax.training.fitting import Trainer

log = logging.getLogger(__name__)


def prepared(model: Model, examples: list[Example], trainer: Trainer) -> tuple[Model, Corpus]:
    """The model without any `auto` and with its first weights, and the examples in its steps."""
    lengths = np.repeat([len(e.values) for e in examples], [len(e.instances) for e in examples])
    config = model.config.with_step_size(_durations(examples), lengths)
    corpus = Corpus.of(in_steps(examples, config), trainer.memory)
    config = config.with_choices(_durations(corpus.examples), int(corpus.lengths.max()))
    given = model.config.flat()
    if choices := [
        f"{key}={value}"
        for key, value in config.used().items()
        if given[key] == "auto" and (model.classes or not key.startswith("classifier."))
    ]:
        log.info("Chosen from the data: %s", "  ".join(choices))
    if not isinstance(corpus.table, np.ndarray):
        log.info("Streaming the training data.")
    model = model.replace(config=config).initialised(trainer.seed)
    if "scaling" in model.params:
        values = [example.values for example in corpus.examples]
        model = model.with_params(scaling=measure_scaling(values, model.input_kind))
    return model, corpus


def _durations(examples: list[Example]) -> np.ndarray:
    return np.concatenate([np.diff(example.instances).ravel() for example in examples])
