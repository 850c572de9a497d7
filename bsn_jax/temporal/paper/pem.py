"""The proposal evaluation module: its network and loss (the paper's 3.3 and 3.4)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.temporal.paper.config import PemConfig
from bsn_jax.training.tasks import batch_sum


class PEM(nn.Module):
    """The paper's proposal evaluation module (PEM), of one hidden layer.

    It takes the output of `bsp_features`, and gives the logit of each candidate's confidence.

    Attributes:
        hidden: The width of the hidden layer.
        layer_scale: A factor on each layer's output. The released code has 0.1.
    """

    hidden: int = 512
    layer_scale: float = 1.0

    @nn.compact
    def __call__(self, features: Float[Array, "*batch points"]) -> Float[Array, "*batch"]:
        x = nn.relu(self.layer_scale * nn.Dense(self.hidden, name="fc1")(features))
        return self.layer_scale * nn.Dense(1, name="fc2")(x)[..., 0]


def pem_loss(
    logits: Float[Array, "*batch"],
    best_iou: Float[Array, "*batch"],
    valid: Bool[Array, "*batch"],
    config: PemConfig,
    axis_name: str | None = None,
) -> Float[Array, ""]:
    """The mean error of the confidence as an estimate of the IoU (equation 3)."""
    # Errors are below 1, where smooth L1 is half the square.
    factor = 1.0 if config.loss == "mse" else 0.5
    errors = jnp.where(valid, factor * (jax.nn.sigmoid(logits) - best_iou) ** 2, 0)
    return errors.sum() / jnp.maximum(batch_sum(valid.sum(dtype=logits.dtype), axis_name), 1)
