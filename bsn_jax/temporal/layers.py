"""Building blocks of the networks. Padding reaches none of them."""

import contextlib
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key


def forward(module: nn.Module, params: Any, *inputs: Any, **options: Any) -> Any:
    """`module.apply`, whose declared type also allows for mutable state, which none here has."""
    return module.apply(params, *inputs, **options)


class MaskedConv(nn.Module):
    """A convolution of three taps that reads zeros wherever `valid` is false.

    It is one matrix product over shifted copies: inside a loop on CPU, the gradient of
    `lax.conv` is about 100 times slower. The kernel is [tap, in, out], as in `nn.Conv`.
    """

    features: int
    dilation: int = 1

    @nn.compact
    def __call__(
        self, x: Float[Array, "time channels"], valid: Bool[Array, "time"]
    ) -> Float[Array, "time features"]:
        length, channels = x.shape
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3, channels, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        padded = jnp.pad(jnp.where(valid[:, None], x, 0), ((self.dilation,) * 2, (0, 0)))
        taps = [padded[tap * self.dilation :][:length] for tap in range(3)]
        return jnp.concatenate(taps, axis=1) @ kernel.reshape(-1, self.features) + bias[None]


class Residual(nn.Module):
    """x + ReLU(conv(norm(x))). Given a `dropout` key, it drops whole channels of the branch."""

    dilation: int = 1
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "time channels"], valid: Bool[Array, "time"]
    ) -> Float[Array, "time channels"]:
        branch = MaskedConv(x.shape[1], self.dilation, name="conv")(
            nn.LayerNorm(name="norm")(x), valid
        )
        drop = nn.Dropout(self.dropout, (0,), deterministic=not self.has_rng("dropout"))
        return x + drop(nn.relu(branch))


def add_noise(
    values: Float[Array, "time channels"], deviation: float, key: Key[Array, ""]
) -> Float[Array, "time channels"]:
    """Uniform noise from single bytes, which costs a tenth of normal noise on CPU."""
    words = jax.random.bits(key, (-(-values.size // 4),), jnp.uint32)
    noise = jax.lax.bitcast_convert_type(words, jnp.int8).ravel()[: values.size]
    return values + (noise.reshape(values.shape) + 0.5) * (deviation * math.sqrt(12) / 256)


def matrix_precision(name: str) -> contextlib.AbstractContextManager[Any]:
    """A context in which matrix products take a config's `precision`."""
    if name == "bfloat16":
        return jax.default_matmul_precision("BF16_BF16_F32")
    return contextlib.nullcontext()
