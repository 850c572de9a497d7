"""The paper's two networks, TEM and PEM, and PEM's loss (sections 3.3 and 3.4)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.ops.interpolation import Length
from bsn_jax.temporal.layers import MaskedConv
from bsn_jax.temporal.paper.config import PemConfig
from bsn_jax.training.tasks import batch_sum


class TEM(nn.Module):
    """The paper's temporal evaluation module (TEM): Conv(3, ReLU) → Conv(3, ReLU) → Conv(1).

    It takes one video's features and its length, and gives the logits of action, start and end.

    Attributes:
        hidden: The width of the first two layers.
        logit_scale: A factor on the output. The released code has 0.01.
    """

    hidden: int = 512
    logit_scale: float = 1.0

    def __call__(
        self, features: Float[Array, "time channels"], length: Length
    ) -> Float[Array, "time 3"]:
        return self.masked(features, jnp.arange(len(features)) < length)

    def on_windows(
        self, windows: Float[Array, "batch time channels"], valid: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time 3"]:
        """Runs a batch without `vmap`, whose gradient spends a quarter of its time transposing.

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
    """Computes the mean error of the confidence as an estimate of the IoU (equation 3)."""
    # Errors are below 1, where smooth L1 is half the square.
    factor = 1.0 if config.loss == "mse" else 0.5
    errors = jnp.where(valid, factor * (jax.nn.sigmoid(logits) - best_iou) ** 2, 0)
    return errors.sum() / jnp.maximum(batch_sum(valid.sum(dtype=logits.dtype), axis_name), 1)
