"""`View`: another way to record the same events, which streams apply to finished features.

So training can draw any number of views, from extracted features too, and encodes nothing again.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Grid = Float[np.ndarray, "_snippets _cells _cells _depth"]


class Placing(NamedTuple):
    """A zoom about the centre of a square, and then a shift in shares of its side."""

    zoom: float = 1.0
    shift: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def random(
        cls, rng: np.random.Generator, zooms: tuple[float, float], shift: float
    ) -> "Placing":
        x, y = rng.uniform(-shift, shift, 2).tolist()
        return cls(math.exp(rng.uniform(*np.log(zooms))), (x, y))


class Hearing(NamedTuple):
    """How far the sound stands out of its noise, against the recording itself."""

    contrast: tuple[float, ...] = (0.0, 0.0)
    """The logs of the factors at even steps from the lowest band to the highest."""
    top: float = 1.0
    """The bands above this share of them are lost, as with a codec or a lower sample rate."""

    def gains(self, places: Float[np.ndarray, "bands"]) -> Float[np.ndarray, "bands"]:
        """Returns the factor at each place from 0 to 1."""
        logs = np.interp(places, np.linspace(0, 1, len(self.contrast)), self.contrast)
        return np.asarray(np.exp(logs) * (places <= self.top))


class View(NamedTuple):
    """The default changes nothing."""

    is_mirrored: bool = False
    subject: Placing = Placing()
    """Where the subject lies in its square."""
    picture: Placing = Placing()
    """Where the scene lies in the picture."""
    light: float = 0.0
    """The log of how much darker it is. Framing evens light out, so only its reading changes."""
    drift: tuple[float, ...] = (0.0,) * 4
    """This is added to the readings of the camera's speeds."""
    restyling: float = 0.0
    """How much the appearance changes, from 0 to 1."""
    seed: int = 0
    """It decides in what way."""
    hearing: Hearing = Hearing()

    def vectors(self, vectors: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        """Mirrors vectors whose parts point right and down."""
        return np.stack([-vectors[..., 0], vectors[..., 1]], -1) if self.is_mirrored else vectors

    def directions(self, count: int) -> np.ndarray:
        """For directions that go clockwise from the right, says which each one was before."""
        return (count // 2 - np.arange(count)) % count if self.is_mirrored else np.arange(count)

    def grid(self, grid: Grid, placing: Placing) -> Grid:
        """Moves the cells of a map. What comes in from beyond its edges is 0."""
        grid = grid[:, :, ::-1] if self.is_mirrored else grid
        across, down = (_overlaps(grid.shape[1], placing.zoom, shift) for shift in placing.shift)
        return np.einsum("ij,njkd,lk->nild", down, grid, across, optimize=True)


def _overlaps(cells: int, zoom: float, shift: float) -> Float[np.ndarray, "cells cells"]:
    """Finds the share of each cell that each of the zoomed and shifted cells covers."""
    fixed = np.arange(cells + 1, dtype=np.float32)
    moved = (fixed - cells / 2) * zoom + cells * (0.5 + shift)
    ends = np.minimum.outer(fixed[1:], moved[1:])
    return np.maximum(ends - np.maximum.outer(fixed[:-1], moved[:-1]), 0)
