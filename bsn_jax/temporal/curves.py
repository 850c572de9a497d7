"""The curves of the temporal evaluation module (TEM), with their labels and loss (section 3.4)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.errors import InputError
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.overlap import intersection
from bsn_jax.temporal.config import TemConfig
from bsn_jax.training.tasks import batch_sum


class Curves(NamedTuple):
    """What the temporal evaluation module (TEM) says about each time step.

    Attributes:
        action: The probability that the step lies inside an action.
        start: The probability that an action starts there.
        end: The probability that an action ends there.
    """

    action: Float[Array, "*batch time"]
    start: Float[Array, "*batch time"]
    end: Float[Array, "*batch time"]


jax.export.register_namedtuple_serialization(Curves, serialized_name="bsn_jax.Curves")


class CustomTEM(nn.Module):
    """Adds the layer for the three curves to a user's module. Gives their logits and its output."""

    body: nn.Module

    @nn.compact
    def __call__(
        self, features: Float[Array, "time channels"], length: Length
    ) -> tuple[Float[Array, "time 3"], Float[Array, "time hidden"]]:
        valid = jnp.arange(len(features))[:, None] < length
        hidden = self.body(jnp.where(valid, features, 0), length)
        if hidden.shape[:-1] != features.shape[:-1]:
            raise InputError(f"A TEM must give a row for each step, not the shape {hidden.shape}.")
        hidden = jnp.where(valid, hidden, 0)
        return nn.Dense(3, name="curves")(hidden), hidden


def tem_labels(
    instances: Float[Array, "n 2"], valid: Bool[Array, "n"], size: int, config: TemConfig
) -> Bool[Array, "{size} 3"]:
    """Says whether over half of each step lies in one instance's action, start or end region.

    Args:
        instances: Each one's start and end, in steps.
        valid: False for padding.
        size: The number of steps.
        config: The `tem` part of a recipe.
    """
    starts, ends = instances.T
    reach = jnp.maximum(config.boundary_width * (ends - starts), config.min_boundary_width) / 2
    steps = jnp.arange(size, dtype=instances.dtype)[:, None] + jnp.array([[0, 1]])

    def covered(low: Array, high: Array) -> Array:
        share = intersection(steps, jnp.stack([low, high], axis=1))
        return ((share > 0.5) & valid[None]).any(axis=1)

    regions = [(starts, ends), (starts - reach, starts + reach), (ends - reach, ends + reach)]
    return jnp.stack([covered(*region) for region in regions], axis=1)


def tem_loss(
    logits: Float[Array, "batch time 3"],
    labels: Bool[Array, "batch time 3"],
    valid: Bool[Array, "batch time"],
    config: TemConfig,
    axis_name: str | None = None,
    emphasis: Float[Array, "batch time"] | None = None,
) -> Float[Array, ""]:
    """Computes the logistic loss (equations 1 and 2), with classes balanced over the batch.

    Weighting by N/N⁺ and dividing by N leaves the mean over the positives, plus the same for
    the negatives. A class without members adds nothing.

    Args:
        logits: The logits of action, start and end.
        labels: Their targets, from `tem_labels`.
        valid: False for padding.
        config: The `tem` part of a recipe.
        axis_name: The device axis, if the batch is spread over one.
        emphasis: How many times each step counts among the positives. By default, once.
    """

    def mean_over(members: Array, losses: Array, repeats: Array | int = 1) -> Array:
        count = batch_sum((repeats * members).sum((0, 1), dtype=logits.dtype), axis_name)
        return jnp.where(members, repeats * losses, 0).sum((0, 1)) / jnp.maximum(count, 1)

    repeats = 1 if emphasis is None else emphasis[..., None]
    positives = mean_over(labels & valid[..., None], jax.nn.softplus(-logits), repeats)
    negatives = mean_over(~labels & valid[..., None], jax.nn.softplus(logits))
    weights = config.class_weight * jnp.array([config.action_weight, 1, 1])
    return (weights * (positives + negatives)).sum()
