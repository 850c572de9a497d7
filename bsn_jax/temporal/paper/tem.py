"""The paper's temporal evaluation module (section 3.3)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bsn_jax.ops.interpolation import Length
from bsn_jax.temporal.layers import MaskedConv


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
