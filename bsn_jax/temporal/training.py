"""From annotated videos to a trained model."""

import logging
import math

import numpy as np

from bsn_jax.data.sequences import Kind
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.corpus import Example, rescale_examples
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.staged_training import train_in_stages

log = logging.getLogger(__name__)


def train(config: Config, examples: list[Example], takes: Kind, seed: int = 0) -> Model:
    """Settles what the config leaves to the data, and trains every network."""
    if config.rescale_to:
        examples = rescale_examples(examples, config.rescale_to)
    config = _with_durations(config, examples)
    model = Model.create(config, takes, examples[0].values.shape[1], seed)
    return train_in_stages(model, examples, seed)


def _with_durations(config: Config, examples: list[Example]) -> Config:
    durations = np.concatenate([np.diff(example.instances).ravel() for example in examples])
    low, high = config.min_duration, config.max_duration
    if high == "auto":
        high = max(math.ceil(durations.max()), 1 if low == "auto" else low)
    if low == "auto":
        low = min(max(math.floor(durations.min()), 1), high)
    log.info("Durations: %d to %d cells.", low, high)
    return config.updated({"min_duration": low, "max_duration": high})
