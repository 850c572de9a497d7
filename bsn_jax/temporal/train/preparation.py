"""What every scorer's training begins with: settings from the data, and the first weights."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bsn_jax.data.annotations.videos import respelled
from bsn_jax.data.features.pose_description import SPEED_SECONDS, is_described
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.predict.batching import usual_steps
from bsn_jax.temporal.train.corpus import Corpus, examples_in_steps
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.relevance import FEWEST_CHANNELS, channel_weights
from bsn_jax.temporal.train.scaling import measure_scaling
from bsn_jax.temporal.train.statistics import statistics
from bsn_jax.training.fitting import Trainer

log = logging.getLogger(__name__)

_ARCHITECTURE = (
    *("rescale_to", "rescale_by_mean", "downsample", "tem.hidden", "tem.dilations", "pem.hidden"),
    *("grid.durations", "grid.levels", "grid.bands", "grid.position"),
    *("grid.change", "grid.change_lags", "grid.change_floor"),
)
_FOR_SEGMENTS = (
    *("min_duration", "max_duration", "max_candidates", "detection."),
    *("grid.durations", "grid.position"),
)


def prepared(
    model: Model, examples: list[Example], trainer: Trainer, held_out: int = 0
) -> tuple[Model, Corpus]:
    """Chooses every `auto` setting, draws random weights, and puts the examples in steps.

    The weights of the channels learn nothing from the labels of the last `held_out` examples.
    """
    given = model.config.flat()
    videos = [example for example in examples if not example.is_view]
    measured = statistics(videos, len(model.classes) > 1)
    if is_described(model.facts.channel_names):
        rows = SPEED_SECONDS / np.median([video.timeline.snippet_seconds for video in videos])
        measured = measured._replace(pose_rows=max(round(rows), 1))
    config = model.config.chosen_for(measured)
    corpus = Corpus.of(examples_in_steps(examples, config), trainer.memory)
    model = Model(model.network.replace(config=config).initialised(trainer.seed), model.metadata)
    model = model.with_facts(usual_steps=usual_steps(corpus.lengths.tolist()))
    if choices := [
        f"{key}={value}"
        for key, value in config.used().items()
        if given[key] == "auto" != value and _has_effect(key, model)
    ]:
        log.info("Chosen from the data: %s", "  ".join(choices))
    if not isinstance(corpus.table, np.ndarray):
        log.info("Streaming the training data.")
    if "scaling" in model.params:
        is_weighted = given.get("grid.relevance") and (
            model.channels >= FEWEST_CHANNELS or len(videos) < len(examples)
        )
        weigh = functools.partial(channel_weights, corpus.examples[: len(examples) - held_out])
        values = [example.values for example in corpus.examples]
        scaling = measure_scaling(values, config, model.input_kind, weigh if is_weighted else None)
        model = model.with_params(scaling=scaling)
    return model, corpus


def _has_effect(key: str, model: Model) -> bool:
    """Says whether the model has the network that this setting is for."""
    if key.startswith("points."):
        return "point_head" in model.params
    if key.startswith(_FOR_SEGMENTS):
        return model.network.kinds.has_segments
    return "classifier" in model.params or not key.startswith("classifier.")


def continued_config(config: Config, start: Model) -> Config:
    """Fits the recipe to the model to start from: its scorer, and networks of the same shape."""
    default, stored = Config().flat(), start.config.flat()
    if config.scorer != start.config.scorer:
        changes = {k: v for k, v in config.flat().items() if v != default.get(k)}
        if changes.get("scorer"):
            raise InputError(f"`init=` has scorer={start.config.scorer}. Leave out `config=`.")
        return start.config.merged({"min_duration": "auto", "max_duration": "auto"} | changes)
    kept = {key: stored[key] for key in _ARCHITECTURE if key in stored}
    return config.merged(kept)


def continued(model: Model, start: Model | None, parts: Sequence[str] | None = None) -> Model:
    """Copies the weights of `start` that fit, or only these `parts`. New classes stay random."""
    if not start:
        return model
    params, old = (flatten_dict(jax.tree.map(np.array, m.params)) for m in (model, start))
    for path in params.keys() & old.keys():
        # The points' prior is measured anew.
        if (parts and path[0] not in parts) or path[:2] == ("prior", "points"):
            continue
        if path[-2:] == ("change", "kernel"):  # Only a model with several tiers has the last row.
            rows = min(len(params[path]), len(old[path]))
            params[path][:rows] = old[path][:rows]
        if params[path].shape[:-1] != old[path].shape[:-1]:
            continue
        if names := _class_columns(path, model, model.classes):
            old_names = _class_columns(path, start, model.classes)
            for name in set(names) & set(old_names):
                params[path][..., names.index(name)] = old[path][..., old_names.index(name)]
        elif params[path].shape == old[path].shape:
            params[path] = old[path]
    return model.replace(params=unflatten_dict(params))


def _class_columns(path: tuple[str, ...], model: Model, spellings: Sequence[str]) -> list[Any]:
    """Says what each column of a layer's output stands for, if it has some for each class."""
    names, first = respelled(model.classes, spellings), model.network.first_point_class
    classes, points = names[:first], names[first:]
    layers: dict[tuple[str, str], list[Any]] = {
        ("head", "roles"): [(role, name) for role in range(3) for name in classes],
        ("head", "duration"): [*classes],
        ("head", "own"): [*classes, None],
        ("point_head", "rates"): [*points],
        ("point_head", "shifts"): [*points],
        ("classifier", "fc2"): [*classes],
    }
    return layers.get((path[0], path[-2]), [])
