"""Building blocks of the networks. Padding reaches none of them."""

import contextlib
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key

from bsn_jax.platforms import by_platform

_WIDE = 128
"""Channels from which a convolution's time goes into its products."""


def forward(module: nn.Module, params: Any, *inputs: Any, **options: Any) -> Any:
    """Calls `module.apply`, without the mutable state that its declared type allows for."""
    return module.apply(params, *inputs, **options)


class MaskedConv(nn.Module):
    """A convolution of three taps that reads zeros wherever `valid` is false.

    It is matrix products over shifted copies: inside a loop on CPU, the gradient of
    `lax.conv` is about 100 times slower. The kernel is [tap, in, out], as in `nn.Conv`.
    """

    features: int
    dilation: int = 1

    @nn.compact
    def __call__(
        self, x: Float[Array, "time channels"], valid: Bool[Array, "time"]
    ) -> Float[Array, "time features"]:
        channels = x.shape[1]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3, channels, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        x = jnp.where(valid[:, None], x, 0)
        if self.dilation == 1 and min(channels, self.features) >= _WIDE:
            return (
                by_platform(x, kernel, cpu=_convolve_in_pairs, accelerator=_convolve) + bias[None]
            )
        return _convolve(x, kernel, self.dilation) + bias[None]


def _convolve(
    x: Float[Array, "time channels"], kernel: Float[Array, "3 channels features"], dilation: int = 1
) -> Float[Array, "time features"]:
    padded = jnp.pad(x, ((dilation,) * 2, (0, 0)))
    taps = [padded[tap * dilation :][: len(x)] for tap in range(3)]
    return jnp.concatenate(taps, axis=1) @ kernel.reshape(-1, kernel.shape[2])


def _convolve_in_pairs(
    x: Float[Array, "time channels"], kernel: Float[Array, "3 channels features"]
) -> Float[Array, "time features"]:
    """Convolves by Winograd's F(2, 3): two rows of output from four products, in place of six.

    Larger tiles would save more, but give unequal outputs for equal inputs, and so false peaks. So
    would an accelerator's products, which have about three digits.
    """
    pairs = jnp.pad(x, ((1, 1 + len(x) % 2), (0, 0))).reshape(-1, 2, x.shape[1])
    a, b, c, d = pairs[:-1, 0], pairs[:-1, 1], pairs[1:, 0], pairs[1:, 1]
    left, middle, right = kernel
    even = (b + c) @ ((left + right + middle) / 2)
    odd = (c - b) @ ((left + right - middle) / 2)
    rows = [(a - c) @ left + even + odd, (d - b) @ right + even - odd]
    return jnp.stack(rows, axis=1).reshape(-1, kernel.shape[2])[: len(x)]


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
    """Adds uniform noise from single bytes, which costs a tenth of normal noise on CPU."""
    words = jax.random.bits(key, (-(-values.size // 4),), jnp.uint32)
    noise = jax.lax.bitcast_convert_type(words, jnp.int8).ravel()[: values.size]
    return values + (noise.reshape(values.shape) + 0.5) * (deviation * math.sqrt(12) / 256)


def matrix_precision(name: str) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which matrix products take a config's `precision`."""
    if name == "bfloat16":
        return jax.default_matmul_precision("BF16_BF16_F32")
    return contextlib.nullcontext()


def disturb_channels(
    values: Float[Array, "time channels"],
    offset: float,
    dropout: Float[np.ndarray, "channels"],
    key: Key[Array, ""],
) -> Float[Array, "time channels"]:
    """Shifts each channel and drops some, for the whole time: a new scene differs like that."""
    (offset_key, dropout_key), shape = jax.random.split(key), (1, values.shape[1])
    chances = (1 - dropout[None]).astype(np.float32)
    kept = jax.random.bernoulli(dropout_key, chances, shape)
    return (values + add_noise(jnp.zeros(shape), offset, offset_key)) * (kept / chances)
