"""Each cell of an image's maps predicts the box that it lies in, as in FCOS (Tian et al., 2019)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from bsn_jax.objects.geometry import centres, sizes

_USUAL_SIDE = 0.25
"""The side of an untrained cell's box, as a share of the image."""
_CORE = 0.3
"""The cells within this share of an object's sides from its centre learn its box."""
_RARITY = 3.0
"""Few cells lie on an object, so an untrained one starts from these log-odds against it."""


class CellBoxes(NamedTuple):
    boxes: Float[Array, "n 4"]
    objectness: Float[Array, "n"]
    """The logit of the box's IoU with an object."""


def cell_boxes(outputs: Float[Array, "cells cells 5"]) -> CellBoxes:
    """Decodes each cell's box, which is in fractions of the image and may reach beyond it."""
    rows = outputs.reshape(-1, 5)
    half = _USUAL_SIDE / 2 * jnp.exp(rows[:, 3:].clip(-4, 2))
    centre = _cell_centres(len(outputs)) + half * rows[:, 1:3]
    return CellBoxes(jnp.concatenate([centre - half, centre + half], axis=1), rows[:, 0] - _RARITY)


def cell_loss(
    predicted: CellBoxes, truth: Float[Array, "objects 4"], valid: Bool[Array, "objects"]
) -> Float[Array, ""]:
    """Computes the loss of the cells' boxes and of their objectness.

    Every object counts alike, whatever its size, and even the smallest gets its nearest cell.
    """
    cells = round(len(predicted.boxes) ** 0.5)
    reach = jnp.maximum(_CORE * sizes(truth), 0.75 / cells)
    distances = (abs(_cell_centres(cells)[:, None] - centres(truth)[None]) / reach[None]).max(2)
    # A cell in the core of two objects goes to the smaller.
    areas = jnp.where((distances <= 1) & valid[None], sizes(truth).prod(axis=1)[None], jnp.inf)
    owner, is_owned = areas.argmin(axis=1), jnp.isfinite(areas.min(axis=1))
    owned = jnp.zeros(len(truth)).at[owner].add(is_owned)
    weights = is_owned / jnp.maximum(owned[owner], 1)
    overlap, generalised = _overlaps(predicted.boxes, truth[owner])
    wanted = jax.lax.stop_gradient(overlap) * is_owned
    mistakes = optax.sigmoid_binary_cross_entropy(predicted.objectness, wanted)
    objectness = (mistakes * (weights + 4 * ~is_owned / cells**2)).sum()
    placement = (weights * (1 - generalised)).sum()
    return (objectness + 2 * placement) / jnp.maximum(valid.sum(), 1) ** 0.5


def _overlaps(
    boxes: Float[Array, "n 4"], others: Float[Array, "n 4"]
) -> tuple[Float[Array, "n"], Float[Array, "n"]]:
    """Returns each row's IoU and generalised IoU (Rezatofighi et al., CVPR 2019)."""
    low, high = jnp.minimum(boxes, others), jnp.maximum(boxes, others)
    shared = jnp.maximum(low[:, 2:] - high[:, :2], 0).prod(axis=1)
    union = sizes(boxes).prod(axis=1) + sizes(others).prod(axis=1) - shared
    hull = (high[:, 2:] - low[:, :2]).prod(axis=1)
    return shared / union, shared / union - 1 + union / hull


def _cell_centres(cells: int) -> Float[np.ndarray, "n 2"]:
    places = (np.arange(cells, dtype=np.float32) + 0.5) / cells
    return np.stack(np.meshgrid(places, places), axis=-1).reshape(-1, 2)
