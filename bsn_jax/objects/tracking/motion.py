"""What optical flow says about a box: where it goes, and how much it moves like an object."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float

from bsn_jax.objects.geometry import around, centres, sizes

FLOW_SIDE = 256
Flow = Float[Array | np.ndarray, "side side 2"]
"""In pixels of the frame, squashed to `FLOW_SIDE`."""

_POINTS, _INNER, _OUTER = 8, 0.35, 0.7
_MOST_GROWTH = 0.1
_NOISE = 0.25
"""Pixels of flow that mean nothing."""
_LEAST_SPREAD = 0.02


class Motion(NamedTuple):
    objectness: Float[Array | np.ndarray, "*batch"]
    is_still: Bool[Array | np.ndarray, "*batch"]


def carried(flow: Flow, box: Float[Array, "4"]) -> Float[Array, "4"]:
    """The box, in fractions of the frame, moved and stretched as most of its content is."""
    moves, half = _sampled(flow, box, _grid(_INNER)) / FLOW_SIDE, _POINTS // 2
    apart = sizes(box) * half * 2 * _INNER / (_POINTS - 1)
    pairs = moves[:, half:, 0] - moves[:, :half, 0], moves[half:, :, 1] - moves[:half, :, 1]
    growth = jnp.median(jnp.stack([pair.ravel() for pair in pairs]), axis=1) / apart
    growth = growth.clip(-_MOST_GROWTH, _MOST_GROWTH)
    shifts = moves - (growth * sizes(box))[None, None] * _grid(_INNER)
    return around(centres(box) + jnp.median(shifts, axis=(0, 1)), sizes(box) * (1 + growth))


def temporal_objectness(flow: Flow, before: Float[Array, "4"], after: Float[Array, "4"]) -> Motion:
    """From 0 to 1: coherence × (1 + contrast) / 2, so that a still object gets a half.

    Coherence is how well the flow inside follows the track. Contrast is how much more the flow
    around it differs from the track.
    """
    step = FLOW_SIDE * (centres(after) - centres(before))

    def departure(points: np.ndarray, velocity: Array) -> Array:
        return jnp.linalg.norm(_sampled(flow, before, points) - velocity[None], axis=-1).mean()

    inner, outer = _grid(_INNER).reshape(-1, 2), _grid(_OUTER).reshape(-1, 2)
    inside, outside = departure(inner, step), departure(outer[abs(outer).max(axis=1) > 0.6], step)
    scale = jnp.linalg.norm(step) + 4 * _NOISE
    contrast = jnp.maximum(outside - inside, 0) / (outside + _NOISE)
    is_still = departure(inner, jnp.zeros(2)) < _NOISE
    return Motion(scale / (scale + inside) * (1 + contrast) / 2, is_still)


def kept(motion: Motion, deviations: float) -> Bool[np.ndarray, "frames"]:
    """Of one track's boxes. Those at or above the mean always stay, so it is never emptied."""
    values = np.asarray(motion.objectness, np.float64)
    least = values.mean() - deviations * max(values.std(), _LEAST_SPREAD)
    return (values >= least) | np.asarray(motion.is_still)


def _grid(reach: float) -> Float[np.ndarray, "points points 2"]:
    """Offsets from a box's centre, in shares of its size."""
    return np.stack(np.meshgrid(*[np.linspace(-reach, reach, _POINTS, dtype=np.float32)] * 2), -1)


def _sampled(flow: Flow, box: Float[Array, "4"], points: np.ndarray) -> Float[Array, "*points 2"]:
    places = FLOW_SIDE * (centres(box)[None] + sizes(box)[None] * points.reshape(-1, 2)) - 0.5
    moves = [map_coordinates(flow[..., i], [*places.T[::-1]], 1, "nearest") for i in range(2)]
    return jnp.stack(moves, axis=1).reshape(points.shape)
