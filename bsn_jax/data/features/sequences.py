"""A video's input to BSN, in memory or read on demand."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from bsn_jax.data.timing import Timeline

InputKind = Literal["features", "curves"]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Stored:
    """Rows that stay in their file. As with an array, `[first:last]` gives some and `[:]` all."""

    shape: tuple[int, int]
    read: Callable[[Any, slice], Float[np.ndarray, "rows channels"]]
    key: Any
    """For `read`, which many videos share: a closure for each would double their memory."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Float[np.ndarray, "rows channels"]:
        return self.read(self.key, slice(*rows.indices(len(self))[:2]))


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class FeatureSequence:
    """One video's features or curves, and their times."""

    id: str
    values: Float[np.ndarray, "snippets channels"] | Stored
    timeline: Timeline
