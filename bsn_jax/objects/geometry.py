"""Boxes as centres and sizes, and the moves that box regression predicts."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

_TINY = 1e-3


def corner_scale(image: UInt8[np.ndarray, "height width 3"]) -> Int[np.ndarray, "4"]:
    """Returns the factors that turn corners in fractions of the image into pixels."""
    return np.tile(image.shape[1::-1], 2)


def centres(boxes: Float[Any, "*batch 4"]) -> Float[Any, "*batch 2"]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Float[Any, "*batch 4"]) -> Float[Any, "*batch 2"]:
    return boxes[..., 2:] - boxes[..., :2]


def around(centre: Float[Any, "*batch 2"], size: Float[Any, "*batch 2"]) -> Float[Any, "*batch 4"]:
    return centre.__array_namespace__().concat([centre - size / 2, centre + size / 2], axis=-1)


def moved(boxes: Float[Array, "n 4"], moves: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
    """Moves each side by a share of the box's size, and keeps it between 0 and 1."""
    return in_image(boxes + moves * jnp.tile(sizes(boxes), 2))


def in_image(boxes: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
    """Clips the boxes to between 0 and 1, and gives an empty box a tiny size."""
    low = jnp.minimum(boxes[:, :2], centres(boxes)).clip(0, 1 - _TINY)
    return jnp.concatenate([low, boxes[:, 2:].clip(low + _TINY, 1)], axis=1)


def moves_to(boxes: Float[Array, "n 4"], goals: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
    """Returns the moves with which `moved` takes the boxes to the goals."""
    return (goals - boxes) / jnp.tile(jnp.maximum(sizes(boxes), _TINY), 2)
