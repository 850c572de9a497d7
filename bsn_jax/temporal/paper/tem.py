"""The temporal evaluation module: its network, labels and loss (the paper's 3.3 and 3.4)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.overlap import intersection
from bsn_jax.temporal.config import TemConfig
from bsn_jax.temporal.layers import MaskedConv
from bsn_jax.training.tasks import batch_sum


class Curves(NamedTuple):
    """Each snippet's probability of lying inside an action, at its start, and at its end."""

    action: Float[Array, "*batch time"]
    start: Float[Array, "*batch time"]
    end: Float[Array, "*batch time"]


class TEM(nn.Module):
    """Conv(hidden, 3, ReLU) → Conv(hidden, 3, ReLU) → Conv(3, 1): logits of action, start, end."""

    hidden: int = 512
    logit_scale: float = 1.0

    def __call__(
        self, features: Float[Array, "time channels"], length: Length
    ) -> Float[Array, "time 3"]:
        return self.masked(features, jnp.arange(len(features)) < length)

    def on_windows(
        self, windows: Float[Array, "batch time channels"], valid: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time 3"]:
        """As under `vmap`, whose gradient spends a quarter of a CPU's time on transposing.

        The windows go end to end, with a row of padding between them.
        """
        rows = jnp.pad(windows, ((0, 0), (0, 1), (0, 0))).reshape(-1, windows.shape[2])
        logits = self.masked(rows, jnp.pad(valid, ((0, 0), (0, 1))).ravel())
        return logits.reshape(len(windows), -1, 3)[:, :-1]

    @nn.compact
    def masked(
        self, features: Float[Array, "time channels"], valid: Bool[Array, "time"]
    ) -> Float[Array, "time 3"]:
        x = nn.relu(MaskedConv(self.hidden, name="conv1")(features, valid))
        x = nn.relu(MaskedConv(self.hidden, name="conv2")(x, valid))
        return self.logit_scale * nn.Dense(3, name="conv3")(x)


def tem_labels(
    instances: Float[Array, "n 2"], valid: Bool[Array, "n"], size: int, config: TemConfig
) -> Bool[Array, "{size} 3"]:
    """Whether over half of each snippet lies in one instance's action, start or end region."""
    starts, ends = instances.T
    reach = jnp.maximum(config.boundary_width * (ends - starts), config.min_boundary_width) / 2
    snippets = jnp.arange(size, dtype=instances.dtype)[:, None] + jnp.array([[0, 1]])

    def covered(low: Array, high: Array) -> Array:
        share = intersection(snippets, jnp.stack([low, high], axis=1))
        return ((share > 0.5) & valid[None]).any(axis=1)

    regions = [(starts, ends), (starts - reach, starts + reach), (ends - reach, ends + reach)]
    return jnp.stack([covered(*region) for region in regions], axis=1)


def tem_loss(
    logits: Float[Array, "batch time 3"],
    labels: Bool[Array, "batch time 3"],
    valid: Bool[Array, "batch time"],
    config: TemConfig,
    axis_name: str | None = None,
) -> Float[Array, ""]:
    """Class-balanced logistic loss (equations 1 and 2), with the classes counted over the batch.

    Weighting by N/N⁺ and dividing by N leaves the mean over the positives, plus the same for
    the negatives. A class without members adds nothing.
    """

    def mean_over(members: Array, losses: Array) -> Array:
        count = batch_sum(members.sum((0, 1), dtype=logits.dtype), axis_name)
        return jnp.where(members, losses, 0).sum((0, 1)) / jnp.maximum(count, 1)

    positives = mean_over(labels & valid[..., None], jax.nn.softplus(-logits))
    negatives = mean_over(~labels & valid[..., None], jax.nn.softplus(logits))
    weights = config.class_weight * jnp.array([config.action_weight, 1, 1])
    return (weights * (positives + negatives)).sum()
