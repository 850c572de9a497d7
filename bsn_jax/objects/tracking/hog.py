"""Histograms of oriented gradients, and colours, on a grid of cells around a box."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from bsn_jax.media.images import Image, resized
from bsn_jax.objects.geometry import centres, sizes

SIDE, _LEVELS = 512, 5
"""Every frame is squashed to this square, so that all videos share one compiled program."""
BOX_CELLS, CELLS, _CELL_PIXELS = 10, 24, 4
"""The cells across a box and across its window, whatever its size, and the pixels of a cell."""
_ORIENTATIONS = 12
_ANGLES = np.arange(_ORIENTATIONS, dtype="f")[:, None, None] * np.float32(2 * np.pi / _ORIENTATIONS)
CHANNELS = _ORIENTATIONS + 3
_COLOUR_WEIGHT = 1.0
_PIXELS = CELLS * _CELL_PIXELS
_LEVEL_STARTS = np.cumsum([0] + [(SIDE >> level) ** 2 for level in range(_LEVELS)])
_NEIGHBOURS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
"""The x and the y of the four pixels around a point."""

Pyramid = UInt32[Array | np.ndarray, "pixels"]


def pyramid(image: Image) -> Pyramid:
    """Lays five sizes of the frame end to end. A pixel's colours share a word, for one gather."""
    levels = [resized(image, (SIDE, SIDE))]
    for level in range(1, _LEVELS):
        levels.append(resized(levels[-1], (SIDE >> level,) * 2))
    return np.concatenate([cv2.cvtColor(x, cv2.COLOR_RGB2RGBA).view("<u4").ravel() for x in levels])


def window_features(frame: Pyramid, box: Float[Array, "4"]) -> Float[Array, "channels cells cells"]:
    """Describes each cell of the window around a box, which is in fractions of the frame."""
    colours = colours_around(frame, box, _PIXELS + 2, BOX_CELLS * _CELL_PIXELS)
    grey = colours[0] + colours[1] + colours[2]
    dx, dy = grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]
    along = np.cos(_ANGLES) * dx[None] + np.sin(_ANGLES) * dy[None]
    # A gradient votes for the two orientations nearest to its direction.
    spacing = float(np.cos(2 * np.pi / _ORIENTATIONS))
    votes = jnp.maximum(along - spacing * jnp.sqrt(dx * dx + dy * dy)[None], 0) / (1 - spacing)
    histograms = smoothed(votes, _CELL_PIXELS, _CELL_PIXELS)
    energy = smoothed((histograms**2).sum(axis=0, keepdims=True), 1, 2)
    histograms = jnp.minimum(histograms / jnp.sqrt(energy + 1e-3), 0.5)
    red, green, blue = smoothed(colours[:, 1:-1, 1:-1], _CELL_PIXELS, _CELL_PIXELS)
    tints = jnp.stack([(red + green + blue) / 3, 2 * (red - green), red + green - 2 * blue])
    return jnp.concatenate([histograms, _COLOUR_WEIGHT * tints])


def colours_around(
    frame: Pyramid, box: Float[Array, "4"], pixels: int, box_pixels: int
) -> Float[Array, "3 side side"]:
    """Samples a square with the box in its middle, from the level of the nearest resolution."""
    step = sizes(box) / box_pixels
    level = jnp.log2(SIDE * step).mean().round().clip(0, _LEVELS - 1).astype(int)
    side, first = SIDE >> level, jnp.asarray(_LEVEL_STARTS)[level]
    offsets = np.arange(pixels, dtype=np.float32) - (pixels - 1) / 2
    fractions = centres(box)[:, None] + step[:, None] * offsets[None]
    places = (side * fractions - 0.5).clip(0, side - 1)
    low = jnp.minimum(places.astype(int), side - 2)
    shifts = np.array([0, 8, 16], np.uint32)[:, None, None]

    def add_neighbour(total: Array, neighbour: Int[Array, "2 1"]) -> tuple[Array, None]:
        (columns, rows), (across, down) = low + neighbour, 1 - abs(places - low - neighbour)
        indices = (first + side * rows)[:, None] + columns[None]
        words = jnp.asarray(frame).at[indices].get(mode="promise_in_bounds")
        weights = down[:, None] * across[None] / 255
        return total + weights[None] * ((words[None] >> shifts) & 255), None

    # Without the loop, XLA repeats the interpolation in every operation that reads its result.
    zeros = jnp.zeros((3, pixels, pixels))
    return jax.lax.scan(add_neighbour, zeros, jnp.asarray(_NEIGHBOURS[..., None]))[0]


def smoothed(maps: Float[Array, "n side side"], stride: int, reach: int) -> Float[Array, "n _ _"]:
    """Averages the maps at every `stride`, with weights that fall linearly to 0 at `reach`."""
    places = np.arange(maps.shape[1], dtype=np.float32)
    middles = places[::stride] + (stride - 1) / 2
    weights = np.maximum(1 - abs(middles[:, None] - places[None]) / reach, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return ((maps @ weights.T).swapaxes(1, 2) @ weights.T).swapaxes(1, 2)
