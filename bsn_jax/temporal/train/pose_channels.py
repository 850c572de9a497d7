"""Chooses the channels of described poses: those of each animal and of places, only if needed."""

import dataclasses
import logging
from typing import TypeVar

import numpy as np

from bsn_jax.data.features.pose_description import IN_PICTURE, LEAST, MOST, OF_ANIMAL, OTHER
from bsn_jax.data.features.sources import FeatureSequence, Stored
from bsn_jax.errors import some_of
from bsn_jax.temporal.train.corpus import reader_of
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.probe import Probe

log = logging.getLogger(__name__)

_WAVES, _WAVES_PER_DEVIATION = 32, 1.5
_S = TypeVar("_S", bound=FeatureSequence)


def needed_channels(
    examples: list[Example], names: tuple[str, ...], has_subjects: bool, seed: int
) -> list[int]:
    """Leaves out what no class needs, so that swapped animals or a moved camera change nothing.

    An animal that is always alone also needs no distances to another, and no least and most.
    """
    probe = Probe.of(examples, seed)
    of_animal = np.array([name.startswith(OF_ANIMAL) for name in names])
    is_place = np.array([name.endswith(IN_PICTURE) for name in names])
    least, most = (probe.rows[:, [name.startswith(k) for name in names]] for k in (LEAST, MOST))
    is_alone = np.array_equal(least, most)
    is_void = np.array([is_alone and (k.startswith(MOST) or k.endswith(OTHER)) for k in names])
    always = ~of_animal & ~is_place & ~is_void
    # The probe is linear, and a zone is not, so it gets waves across the picture.
    places = probe.rows[:, is_place & ~of_animal]
    places = (places - places.mean(axis=0)) / (places.std(axis=0) + 1e-6)
    slopes = np.random.default_rng(seed).normal(size=(places.shape[1], _WAVES))
    phases = places @ slopes * _WAVES_PER_DEVIATION / np.sqrt(places.shape[1])
    extras = probe.rows[:, of_animal & ~is_place], np.hstack([np.sin(phases), np.cos(phases)])
    probe = probe._replace(rows=probe.rows[:, always])
    by_animal, by_place = (probe.classes_helped_by(extra) for extra in extras)
    for classes, what in (
        (by_animal, "which animal is which"),
        (by_place, "places in the picture"),
    ):
        if classes:
            log.info("The model learns %s, for the sake of %s.", what, some_of(classes))
    is_kept = (~of_animal | has_subjects | bool(by_animal)) & (~is_place | bool(by_place))
    return np.flatnonzero(is_kept & ~is_void).tolist()


def with_channels(sequence: _S, channels: list[int]) -> _S:
    read = reader_of(lambda rows: rows[:, channels])
    values = Stored((len(sequence.values), len(channels)), read, sequence.values)
    is_held = isinstance(sequence.values, np.ndarray)
    return dataclasses.replace(sequence, values=values[:] if is_held else values)
