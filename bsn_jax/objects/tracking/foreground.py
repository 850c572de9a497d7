"""Finds the object in a box: the part that moves, and is coloured, unlike the surroundings.

The answer is a mask on a grid around the box. It weights the flow that carries the box, and its
extent draws the sides along. Where nothing stands out, the mask is the box, and the sides stay.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.objects.geometry import around, centres, sizes
from bsn_jax.objects.tracking.hog import Pyramid, colours_around, smoothed
from bsn_jax.objects.tracking.motion import FLOW_SIDE, Flow, flow_at

POINTS, BOX_POINTS = 32, 20
"""The points across the grid, and across the box in its middle."""
_AXIS = (np.arange(POINTS, dtype=np.float32) - (POINTS - 1) / 2) / BOX_POINTS
_GRID = np.stack(np.meshgrid(_AXIS, _AXIS), axis=-1).reshape(-1, 2)
"""Offsets from the box's centre, in shares of its size."""
_BEYOND = abs(_GRID).max(axis=1) - 0.5
"""How far each point lies outside the box. It is negative inside."""
_LEVELS = 8
"""A histogram has this many levels of red, of green and of blue."""
_MAX_GROWTH, _MAX_LOG_ODDS = 0.2, 4.0
_REWEIGHTINGS = 3

Scalar = float | Float[Array, ""]


class Constants(NamedTuple):
    """The tracker's constants, as `python -m benchmarks.tracker_constants` chooses them."""

    memory: Scalar = 0.25
    """The share of the mask's log-odds that lasts from one frame to the next."""
    motion: Scalar = 1.0
    colour: Scalar = 1.0
    prior: Scalar = 1.0
    """The weights of the flow, of the colours, and of lying in the box, in the log-odds."""
    noise: Scalar = 0.25
    """A flow of up to this many pixels is taken for noise."""
    colour_rate: Scalar = 0.025
    thickness: Scalar = 2.0
    """The box includes a row or a column if this many of its points are on the object."""
    growing: Scalar = 1.0
    shrinking: Scalar = 0.25
    """The shares of the way to the mask's extent that a side goes in a frame."""
    leniency: Scalar = 0.5
    """Log-odds that a point in the box gains for the extent alone, since legs often stand still."""
    rigidity: Scalar = 2.0
    """The object's flow is fitted to within its departure from the background, divided by this."""
    search: Scalar = 0.25
    """The share of SPOT's correction that is taken, where the object clearly moves."""


class Foreground(NamedTuple):
    log_odds: Float[Array, "points"]
    colours: Int[Array, "points"]
    """Each point's bin in the histograms."""
    histograms: Float[Array, "2 bins"]
    """The colours of the object, and of its surroundings."""


def colour_bins(frame: Pyramid, box: Float[Array, "4"]) -> Int[Array, "points"]:
    """Returns the histograms' bin for the colour at each point of the grid around the box."""
    levels = (colours_around(frame, box, POINTS, BOX_POINTS) * (_LEVELS - 1e-3)).astype(int)
    return ((levels[0] * _LEVELS + levels[1]) * _LEVELS + levels[2]).ravel()


def first_foreground(colours: Int[Array, "points"], box: Float[Array, "4"]) -> Foreground:
    """Makes the mask of a new box, which takes all of the box for the object."""
    log_odds = jnp.asarray(np.where(_BEYOND < 0, 1, -_MAX_LOG_ODDS), jnp.float32)
    return Foreground(log_odds, colours, _histograms(colours, log_odds, box))


def carried(
    mask: Foreground, flow: Flow, box: Float[Array, "4"], constants: Constants
) -> tuple[Foreground, Float[Array, "4"], Float[Array, ""]]:
    """Updates the mask in the frame that `flow` leaves, and moves the box with the masked flow.

    The third result is how clearly the object moves against its surroundings, from 0 to 1.
    """
    moves, seen = flow_at(flow, box, _GRID), _is_seen(box)
    motion = _relative_motion(moves, jax.nn.sigmoid(mask.log_odds), seen, constants.noise)
    on, off = mask.histograms[:, mask.colours] + 1 / _LEVELS**3
    evidence = constants.motion * motion.log_odds + constants.colour * jnp.log(on / off)
    # Beyond the frame, the box has the evidence of the frame's edge.
    evidence = smoothed((evidence * (seen | (_BEYOND < 0))).reshape(1, POINTS, POINTS), 1, 2)
    prior = constants.prior * (jnp.where(_BEYOND < 0, 1, -1) - 10 * np.maximum(_BEYOND, 0))
    log_odds = constants.memory * mask.log_odds + evidence.ravel() + prior
    log_odds = log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    histograms = _histograms(mask.colours, log_odds, box)
    histograms = mask.histograms + constants.colour_rate * (histograms - mask.histograms)
    # The flow at an object's edge is a blend with the background's, and would hold the box back.
    weights = jax.nn.sigmoid(log_odds) * seen * (1 - motion.clarity * motion.likeness)
    model = _affine(moves, weights, constants.noise + motion.speed / constants.rigidity)
    gaps = _gaps(log_odds + constants.leniency * (_BEYOND < 0), constants.thickness)
    shares = jnp.where(gaps > 0, constants.growing, constants.shrinking)
    drawn = box + gaps * shares * jnp.concatenate([-sizes(box), sizes(box)])
    return Foreground(log_odds, mask.colours, histograms), _moved(drawn, box, model), motion.clarity


class _RelativeMotion(NamedTuple):
    log_odds: Float[Array, "points"]
    """The evidence that each point is on the object."""
    likeness: Float[Array, "points"]
    """How like the background's flow each point moves, from 0 to 1."""
    speed: Float[Array, ""]
    """The object's speed against the background, in pixels a frame."""
    clarity: Float[Array, ""]


def _relative_motion(
    moves: Float[Array, "points 2"],
    mask: Float[Array, "points"],
    seen: Bool[Array, "points"],
    noise: Scalar,
) -> _RelativeMotion:
    """Compares each point's flow with that of the background and that of the object."""
    on_object, around_it = mask * seen, (1 - mask) * seen * (_BEYOND > 0)
    departures = _squares(moves - _predicted(_affine(moves, around_it, noise)))
    inner, outer = (
        _mean(jnp.sqrt(departures), part) ** 2 + noise**2 for part in (on_object, around_it)
    )
    inner = jnp.maximum(inner, outer)
    likeness, speed = outer / (outer + departures), jnp.sqrt(inner - outer)
    # The ratio of two Cauchy densities, with the spreads on the object and around it.
    log_odds = jnp.log(inner / outer) / 2 - 1.5 * jnp.log(
        (inner + departures) / (outer + departures)
    )
    # What is further from the object's flow than from the background's is less likely still.
    misfit = _squares(
        moves - _predicted(_affine(moves, on_object * (1 - likeness), noise + speed / 4))
    )
    log_odds += jnp.minimum(jnp.log((departures + outer) / (misfit + outer)), 0)
    return _RelativeMotion(log_odds, likeness, speed, 1 - outer / inner)


def _gaps(log_odds: Float[Array, "points"], thickness: Scalar) -> Float[Array, "4"]:
    """Measures how far the mask reaches beyond each side, in shares of the box's size."""
    is_on = jax.nn.sigmoid(3 * log_odds).reshape(POINTS, POINTS)
    filled = (jnp.stack([is_on.sum(axis=0), is_on.sum(axis=1)]) / thickness).clip(max=1)
    filled = jax.nn.sigmoid(12 * (filled - 0.5))
    halves = filled[:, : POINTS // 2], filled[:, POINTS // 2 :]
    return jnp.concatenate([half.sum(axis=1) for half in halves]) / BOX_POINTS - 0.5


def _moved(
    box: Float[Array, "4"], grid_box: Float[Array, "4"], model: Float[Array, "3 2"]
) -> Float[Array, "4"]:
    """Moves and turns the ellipse in the box by the flow's model, and returns the box around it."""
    linear = model[:2] / (FLOW_SIDE * sizes(grid_box)[:, None])
    shift = model[2] / FLOW_SIDE + (centres(box) - centres(grid_box)) @ linear
    stretched = jnp.linalg.norm(sizes(box)[:, None] * (jnp.eye(2) + linear), axis=0)
    size = stretched.clip((1 - _MAX_GROWTH) * sizes(box), (1 + _MAX_GROWTH) * sizes(box))
    return around(centres(box) + shift, size)


def _affine(
    moves: Float[Array, "points 2"], weights: Float[Array, "points"], scale: Scalar
) -> Float[Array, "3 2"]:
    """Fits the flow as a linear function of the grid, by reweighted least squares."""
    inputs = np.column_stack([_GRID, np.ones(len(_GRID), np.float32)])

    def refit(_: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
        _, robust = last
        weighted = inputs.T * (robust / (robust.sum() + 1e-9))[None]
        normal = jnp.matmul(weighted, inputs, precision="highest") + 1e-4 * jnp.eye(3)
        moments = jnp.matmul(weighted, moves, precision="highest")
        model = jnp.matmul(_inverse(normal), moments, precision="highest")
        return model, weights / (1 + _squares(moves - _predicted(model)) / scale**2)

    return jax.lax.fori_loop(0, _REWEIGHTINGS, refit, (jnp.zeros((3, 2)), weights))[0]


def _inverse(matrix: Float[Array, "3 3"]) -> Float[Array, "3 3"]:
    """Inverts a symmetric matrix by its cofactors, without a call of LAPACK."""
    cofactors = jnp.cross(jnp.roll(matrix, -1, axis=0), jnp.roll(matrix, -2, axis=0))
    return cofactors / (cofactors[0] * matrix[0]).sum()


def _predicted(model: Float[Array, "3 2"]) -> Float[Array, "points 2"]:
    return _GRID[:, :1] * model[:1] + _GRID[:, 1:] * model[1:2] + model[2:]


def _histograms(
    colours: Int[Array, "points"], log_odds: Float[Array, "points"], box: Float[Array, "4"]
) -> Float[Array, "2 bins"]:
    mask = jax.nn.sigmoid(log_odds)
    weights = jnp.stack([mask * (_BEYOND < 0), 1 - mask]) * _is_seen(box)[None]
    counts = jnp.zeros((2, _LEVELS**3)).at[:, colours].add(weights)
    return counts / (counts.sum(axis=1, keepdims=True) + 1e-9)


def _is_seen(box: Float[Array, "4"]) -> Bool[Array, "points"]:
    """Tells which points of the grid lie in the frame."""
    return (abs(centres(box)[None] + sizes(box)[None] * _GRID - 0.5) <= 0.5).all(axis=1)


def _squares(vectors: Float[Array, "points 2"]) -> Float[Array, "points"]:
    return (vectors**2).sum(axis=1)


def _mean(values: Float[Array, "points"], weights: Float[Array, "points"]) -> Float[Array, ""]:
    return (values * weights).sum() / (weights.sum() + 1e-9)
