"""The optical flow in a box, and how much the box moves like an object."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float

from bsn_jax.objects.geometry import centres, sizes

FLOW_SIDE = 256
Flow = Float[Array | np.ndarray, "side side 2"]
"""The optical flow, in pixels of the frame after it is squashed to `FLOW_SIDE`."""

_POINTS, _INNER, _OUTER = 8, 0.35, 0.7
_NOISE = 0.25
"""A flow of up to this many pixels is taken for noise."""
_MIN_SPREAD = 0.02


class Motion(NamedTuple):
    objectness: Float[Array | np.ndarray, "*batch"]
    is_still: Bool[Array | np.ndarray, "*batch"]


def temporal_objectness(flow: Flow, before: Float[Array, "4"], after: Float[Array, "4"]) -> Motion:
    """Rates a box's move as coherence × (1 + contrast) / 2, from 0 to 1. A still object gets ½.

    Coherence is how well the flow inside follows the track. Contrast is how much more the flow
    around it differs from the track.
    """
    step = FLOW_SIDE * (centres(after) - centres(before))

    def departure(
        points: Float[np.ndarray, "_ 2"], velocity: Float[Array, "2"]
    ) -> Float[Array, ""]:
        return jnp.linalg.norm(flow_at(flow, before, points) - velocity[None], axis=-1).mean()

    inner, outer = _grid(_INNER).reshape(-1, 2), _grid(_OUTER).reshape(-1, 2)
    inside, outside = departure(inner, step), departure(outer[abs(outer).max(axis=1) > 0.6], step)
    scale = jnp.linalg.norm(step) + 4 * _NOISE
    contrast = jnp.maximum(outside - inside, 0) / (outside + _NOISE)
    is_still = departure(inner, jnp.zeros(2)) < _NOISE
    return Motion(scale / (scale + inside) * (1 + contrast) / 2, is_still)


def kept(motion: Motion, deviations: float) -> Bool[np.ndarray, "frames"]:
    """Marks the boxes of one track that pass the filter. A box at or above the mean always does."""
    values = np.asarray(motion.objectness, np.float64)
    limit = values.mean() - deviations * max(values.std(), _MIN_SPREAD)
    return (values >= limit) | np.asarray(motion.is_still)


def _grid(reach: float) -> Float[np.ndarray, "points points 2"]:
    """Returns a grid of offsets from a box's centre, in shares of its size."""
    return np.stack(np.meshgrid(*[np.linspace(-reach, reach, _POINTS, dtype=np.float32)] * 2), -1)


def flow_at(
    flow: Flow, box: Float[Array, "4"], points: Float[np.ndarray, "*points 2"]
) -> Float[Array, "*points 2"]:
    """Interpolates the flow at offsets from the box's centre, in shares of its size."""
    places = FLOW_SIDE * (centres(box)[None] + sizes(box)[None] * points.reshape(-1, 2)) - 0.5
    moves = [map_coordinates(flow[..., i], [*places.T[::-1]], 1, "nearest") for i in range(2)]
    return jnp.stack(moves, axis=1).reshape(points.shape)
