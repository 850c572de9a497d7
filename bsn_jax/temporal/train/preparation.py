"""What every scorer's training begins with: settings from the data, and the first weights."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bsn_jax.data.annotations.videos import respelled
from bsn_jax.errors import InputError
from bsn_jax.ops.overlap import cores
from bsn_jax.temporal.config import Config, Statistics
from bsn_jax.temporal.model import Model
from bsn_jax.temporal.predict.batching import usual_steps
from bsn_jax.temporal.train.corpus import Corpus, Example, examples_in_steps
from bsn_jax.temporal.train.relevance import FEWEST_CHANNELS, channel_weights
from bsn_jax.temporal.train.scaling import measure_scaling
from bsn_jax.training.fitting import Trainer

log = logging.getLogger(__name__)

_NO_GAP = 3
"""Instances of one class that are fewer steps apart look like one to TEM."""
_ARCHITECTURE = (
    *("rescale_to", "rescale_by_mean", "downsample", "tem.hidden", "tem.dilations", "pem.hidden"),
    *("grid.durations", "grid.change", "grid.position"),
)


def prepared(
    model: Model, examples: list[Example], trainer: Trainer, held_out: int = 0
) -> tuple[Model, Corpus]:
    """Chooses every `auto` setting, draws random weights, and puts the examples in steps.

    The weights of the channels learn nothing from the labels of the last `held_out` examples.
    """
    given, config = model.config.flat(), model.config.with_step_size(statistics(examples, model))
    corpus = Corpus.of(examples_in_steps(examples, config), trainer.memory)
    config = config.with_choices(statistics(corpus.examples, model))
    model = Model(model.network.replace(config=config).initialised(trainer.seed), model.metadata)
    model = model.with_facts(usual_steps=usual_steps(corpus.lengths.tolist()))
    if choices := [
        f"{key}={value}"
        for key, value in config.used().items()
        if given[key] == "auto" and ("classifier" in model.params or "classifier." not in key)
    ]:
        log.info("Chosen from the data: %s", "  ".join(choices))
    if not isinstance(corpus.table, np.ndarray):
        log.info("Streaming the training data.")
    if "scaling" in model.params:
        values = [example.values for example in corpus.examples]
        is_weighted = given.get("grid.relevance") and model.channels >= FEWEST_CHANNELS
        weigh = functools.partial(channel_weights, corpus.examples[: len(values) - held_out])
        model = model.with_params(
            scaling=measure_scaling(values, model.input_kind, weigh if is_weighted else None)
        )
    return model, corpus


def statistics(examples: list[Example], model: Model) -> Statistics:
    durations = np.concatenate([np.diff(example.instances).ravel() for example in examples])
    lengths = np.array([len(example.values) for example in examples], float)
    stretches = [length for e in examples for length in _stretches(e, len(model.classes) > 1)]
    return Statistics(
        durations,
        lengths.repeat([len(example.instances) for example in examples]),
        int(lengths.max()),
        model.channels,
        any(map(_has_overlaps, examples)),
        max(stretches) if len(stretches) > 0.9 * len(durations) else 0,
    )


def _has_overlaps(example: Example) -> bool:
    starts, ends = np.sort(cores(example.instances), axis=0).T
    return bool((ends[:-1] > starts[1:]).any())


def _stretches(example: Example, by_class: bool) -> list[float]:
    """Measures how long each class lasts. Instances that follow without a gap count as one."""
    by_label: dict[str, list[list[float]]] = {}
    for (start, end), label in zip(example.instances.tolist(), example.labels, strict=True):
        stretches = by_label.setdefault(label if by_class else "", [])
        if stretches and start < stretches[-1][1] + _NO_GAP:
            stretches[-1][1] = max(stretches[-1][1], end)
        else:
            stretches.append([start, end])
    return [end - start for stretches in by_label.values() for start, end in stretches]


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


def continued(model: Model, start: Model | None) -> Model:
    """Copies every weight of `start` that fits the model. New classes stay random."""
    if not start:
        return model
    params, old = (flatten_dict(jax.tree.map(np.array, m.params)) for m in (model, start))
    for path in params.keys() & old.keys():
        if params[path].shape[:-1] != old[path].shape[:-1]:
            continue
        if names := _class_columns(path, model.classes):
            old_names = _class_columns(path, respelled(start.classes, model.classes))
            for name in set(names) & set(old_names):
                params[path][..., names.index(name)] = old[path][..., old_names.index(name)]
        elif params[path].shape == old[path].shape:
            params[path] = old[path]
    return model.replace(params=unflatten_dict(params))


def _class_columns(path: tuple[str, ...], classes: Sequence[str]) -> list[Any]:
    """Says what each column of a layer's output stands for, if it has some for each class."""
    layers: dict[tuple[str, str], list[Any]] = {
        ("head", "roles"): [(role, name) for role in range(3) for name in classes],
        ("head", "duration"): [*classes],
        ("head", "own"): [*classes, None],
        ("classifier", "fc2"): [*classes],
    }
    return layers.get((path[0], path[-2]), [])
