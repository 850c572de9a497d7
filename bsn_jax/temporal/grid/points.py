"""Point events: a Poisson process on the steps, whose instants people mark early or late."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.proposals import Detections
from bsn_jax.ops.spans import span_ends

_DEVIATION_OF_LOGISTIC = math.pi / math.sqrt(3)
_WIDTHS_PER_SCATTER, _WIDTHS_IN_GAP, _WIDTHS_READ = 1.5, 3, 2.5
"""These concern the width of the Gaussian that smooths the rates."""
_FAINT = 1e-4
"""A peak with a lower expected number of instances is no candidate."""


class PointRates(NamedTuple):
    """What is expected of each point class at each step."""

    log_rates: Float[Array, "size classes"]
    """The log of the number of instances."""
    shifts: Float[Array, "size classes"]
    """How far after the step's centre they lie, in steps."""


class PointHead(nn.Module):
    """Rates each point class at each step, from TEM's hidden features.

    Its `log_rates` are evidence, to which the prior has yet to be added.

    Attributes:
        classes: How many point classes there are.
    """

    classes: int

    @nn.compact
    def __call__(self, x: Float[Array, "size width"]) -> PointRates:
        zeros = nn.initializers.zeros
        # With a layer of their own, the points ask less of the features that segments share.
        x += nn.relu(nn.Dense(x.shape[1], name="hidden")(x))
        # The classes share a term, so rare ones learn from the others when something happens.
        shared = nn.Dense(2, kernel_init=zeros, name="shared")(x)
        evidence = shared[:, :1] + nn.Dense(self.classes, kernel_init=zeros, name="rates")(x)
        shifts = shared[:, 1:] + nn.Dense(self.classes, kernel_init=zeros, name="shifts")(x)
        # Confident evidence spans far more nats than a fresh layer's outputs do.
        return PointRates(2 * evidence, jnp.tanh(shifts))


def log_densities(
    rates: PointRates,
    scatter: Float[Array, "classes"],
    steps: Length,
    times: Float[Array, "n"],
    allowed: Bool[Array, "n classes"],
) -> Float[Array, "n"]:
    """Computes log Σ rate × p(time − instant) for each mark, over the steps and its classes.

    p is a logistic density with the class's `scatter` for its standard deviation. Its long tails
    forgive a mark that is far off. A mark has one allowed class or, without a label, any.
    """
    index, shares = jnp.arange(len(rates.log_rates)), allowed / allowed.sum(axis=1, keepdims=True)
    log_rates = jax.nn.logsumexp(jnp.where(allowed[:, None], rates.log_rates[None], -1e4), axis=2)
    instants = index[None] + 0.5 + (shares[:, None] * rates.shifts[None]).sum(axis=2)
    scales = (shares * scatter[None]).sum(axis=1, keepdims=True) / _DEVIATION_OF_LOGISTIC
    distances = jnp.abs(times[:, None] - instants) / scales
    log_kernel = -distances - 2 * jnp.log1p(jnp.exp(-jnp.minimum(distances, 20))) - jnp.log(scales)
    return jax.nn.logsumexp(jnp.where(index[None] < steps, log_rates + log_kernel, -1e4), axis=1)


def peak_reach(gap: float) -> int:
    """Says how many steps on either side `peaks` reads."""
    return math.ceil(_WIDTHS_READ * max(gap / _WIDTHS_IN_GAP, 1))


def peaks(
    rates: PointRates, scatter: Float[Array, "classes"], steps: Length, gap: float, exclusive: bool
) -> Detections:
    """Gives a row for each step and class. Those at the modes of the smoothed rates are valid.

    A row's score is the expected number of instances near it, and its time is their mean.

    Args:
        rates: One video's rates.
        scatter: How far marks lie from the instants. The rates are smoothed by about as much.
        steps: Its length.
        gap: Points that lie this many steps apart must stay two modes.
        exclusive: Whether the classes have their modes in common, as at most one happens at once.
    """
    (size, classes), reach = rates.log_rates.shape, peak_reach(gap)
    index, distances = jnp.arange(size)[:, None], jnp.arange(-reach, reach + 1.0)[:, None, None]
    counts = jnp.where(index < steps, jnp.exp(rates.log_rates.clip(max=0)), 0)
    scatter = scatter.mean(keepdims=True) if exclusive else scatter
    widths = (1 + _WIDTHS_PER_SCATTER * scatter).clip(max=max(gap / _WIDTHS_IN_GAP, 0.5))
    kernel = jnp.exp(-0.5 * (distances / widths[None, None]) ** 2)

    def around(values: Array) -> Array:
        return kernel * span_ends(jnp.pad(values, ((reach, reach), (0, 0))), 0, 2 * reach)

    near = around(counts)
    scores, shifts = near.sum(axis=0), jnp.where(index < steps, rates.shifts, 0)
    moments = (distances * near + around(counts * shifts)).sum(axis=0)
    heights = scores
    if exclusive:
        heights, moments = (x.sum(axis=1, keepdims=True) for x in (scores, moments))
    padded = jnp.pad(heights, ((1, 1), (0, 0)))
    valid = (heights > padded[:-2]) & (heights >= padded[2:]) & (scores > _FAINT) & (index < steps)
    times = (index + 0.5 + moments / jnp.maximum(heights, _FAINT)).clip(0, steps)
    times = jnp.broadcast_to(times, (size, classes)).ravel()
    labels = jnp.tile(jnp.arange(classes, dtype="int32"), size)
    return Detections(jnp.stack([times, times], axis=1), scores.ravel(), valid.ravel(), labels)


def best_of_each_step(found: Detections, classes: int) -> Detections:
    """Keeps the likeliest class of each step, from the rows of `peaks`."""
    best = found.scores.reshape(-1, classes).argmax(axis=1)
    return jax.tree.map(lambda field: field[classes * jnp.arange(len(best)) + best], found)
