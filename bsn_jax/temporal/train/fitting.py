"""Trains a model of any recipe, on examples that are already read and checked."""

import flax.linen as nn

from bsn_jax.data.annotations.videos import classes_of
from bsn_jax.data.features.sources import InputKind
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.grid import train_grid
from bsn_jax.temporal.train.paper import train_in_stages
from bsn_jax.training.fitting import Trainer


def fit_model(
    config: Config,
    examples: list[Example],
    kind: InputKind,
    trainer: Trainer | None = None,
    tem: nn.Module | None = None,
    start: Model | None = None,
    encoder: Encoder | None = None,
) -> Model:
    """Runs the recipe's stages, from the weights of `start` if there is one."""
    classes = classes_of(label for example in examples for label in example.labels)
    if len(classes) > 1 and (kind == "curves" or not config.classifier.enabled):
        classes = ()
    network = Network({}, config, kind, examples[0].values.shape[1], len(classes), tem)
    model, trainer = Model(network, Metadata(classes)), trainer or Trainer()
    with matrix_precision(config.precision):
        if isinstance(config, GridConfig):
            model = train_grid(model, examples, trainer, start, encoder)
        else:
            model = train_in_stages(model, examples, trainer, start)
    strides = [example.timeline.snippet_seconds for example in examples]
    videos = {example.recording for example in examples}
    return model.with_facts(
        snippet_seconds=None if model.config.rescale_to else (min(strides), max(strides)),
        videos=tuple(sorted(videos.union(start.facts.videos if start else ()))),
    )
