"""Annotated frames for the object detector, whichever layout they came in."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bsn_jax.data.annotations.videos import parse_label
from bsn_jax.data.boxes import Boxes
from bsn_jax.data.clips import Picture
from bsn_jax.errors import InputError, some_of


class Still(NamedTuple):
    video: str
    frame: int
    image: Picture
    truth: Boxes
    size: tuple[float, float] | None = None
    """The width and height that the annotation was made for, if it says."""


def selected_classes(truths: Iterable[Boxes], names: Iterable[str]) -> tuple[str, ...]:
    """The named classes or, if none is named, all that have an object that is not difficult."""
    known = sorted({label for truth in truths for label in truth.labels[~truth.difficult]})
    wanted = sorted({parse_label(name) for name in names} - {""})
    if not known:
        raise InputError("The ground truth has no objects, other than difficult ones.")
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(
            f"The ground truth has no class {unknown[0]!r}. Choose from: {some_of(known, 30)}."
        )
    return tuple(wanted or known)


def of_classes(boxes: Boxes, classes: Iterable[str]) -> Boxes:
    return boxes.at(np.isin(boxes.labels, np.array([*classes], object)))
