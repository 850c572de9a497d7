"""The default recipe's targets and loss. Instances are a Poisson process on the grid."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.ops.overlap import iou
from bsn_jax.temporal.grid.segments import Grid


class Targets(NamedTuple):
    """What each segment of the grid should give."""

    mass: Float[Array, "n"]
    """Each instance spreads one unit over the segments most like it."""
    shifts: Float[Array, "n 2"]
    valid: Bool[Array, "n"]


def grid_targets(
    grid: Grid,
    instances: Float[Array, "slots 2"],
    valid: Bool[Array, "slots"],
    temperature: float = 0.02,
) -> Targets:
    """Spreads each instance over the grid, in proportion to exp(IoU / temperature).

    Args:
        grid: The segments, from `model.scorer.grid(size, length)`.
        instances: Each one's start and end, in steps.
        valid: False for instances that are padding.
        temperature: A lower one puts more of an instance on the segment most like it.
    """
    likeness = iou(jnp.where(valid[:, None], instances, 0), grid.segments) / temperature
    # Plain arithmetic and one product: a CPU is slow at masked reductions and at exp(−∞).
    likeness = jnp.where(grid.valid[None], likeness, 0)
    weights = jnp.exp(jnp.maximum(likeness - likeness.max(axis=1, keepdims=True), -60))
    weights *= grid.valid[None]
    norms = valid / jnp.maximum(weights.sum(axis=1), 1e-30)
    columns = jnp.stack([jnp.ones(len(instances)), *jnp.where(valid[None], instances.T, 0)])
    mass, *ends = jnp.dot(columns * norms[None], weights, precision="highest")
    moved = jnp.stack(ends, axis=1) - mass[:, None] * grid.segments
    shifts = moved / (jnp.maximum(mass, 1e-12) * grid.strides)[:, None]
    return Targets(mass, shifts.clip(-0.5, 0.5), grid.valid)


def poisson_loss(
    log_rates: Float[Array, "n"], targets: Targets, exposure: Float[Array, "n"] | float = 1.0
) -> Float[Array, ""]:
    """Computes Σ rate − mass × log rate. Past a rate of e² it is linear, and cannot overflow.

    Args:
        log_rates: For each segment of the grid, the prior plus PEM's evidence.
        targets: The output of `grid_targets`.
        exposure: For each segment, the chance that an instance there would have been labelled.
    """
    losses = exposure * tamed_exp(log_rates) - targets.mass * log_rates
    return jnp.where(targets.valid, losses, 0).sum()


def tamed_exp(log_rates: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Gives the rates. Past e² it goes on in a straight line, and so cannot overflow."""
    capped = jnp.minimum(log_rates, 2)
    return jnp.exp(capped) * (1 + log_rates - capped)
