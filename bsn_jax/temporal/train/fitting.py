"""Trains a model of any recipe, on examples that are already read and checked."""

import flax.linen as nn

from bsn_jax.data.features.sources import InputKind
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.layers import matrix_precision
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.scorer import Kinds
from bsn_jax.temporal.train.examples import Example, any_events, classes_by_kind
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
    channel_names: tuple[str, ...] = (),
) -> Model:
    """Runs the recipe's stages, from the weights of `start` if there is one."""
    classes, kinds = _classes_and_kinds(examples, kind != "curves" and config.classifier.enabled)
    if kinds.point_classes and not isinstance(config, GridConfig):
        raise InputError(
            "The paper's recipes cannot learn point events. Leave out `config=`, or leave out the "
            "point classes with `other_classes_than=`."
        )
    network = Network({}, config, kind, examples[0].values.shape[1], len(classes), tem, kinds=kinds)
    model = Model(network, Metadata(classes)).with_facts(channel_names=channel_names)
    trainer = trainer or Trainer()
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


def _classes_and_kinds(examples: list[Example], by_class: bool) -> tuple[tuple[str, ...], Kinds]:
    """Names the model's classes, with the points last. Unless `by_class`, it has at most one."""
    has_segments, has_points = (
        any_events([example.of_kind(is_point) for example in examples])
        for is_point in (False, True)
    )
    segments, points = classes_by_kind(examples)
    if not (segments or points) or (len(segments + points) > 1 and not by_class):
        return (), Kinds(has_segments, int(has_points))
    # Beside a kind that has classes, one that has none gets a blank label.
    segments, points = segments or ("",) * has_segments, points or ("",) * has_points
    return segments + points, Kinds(has_segments, len(points))
