"""What each of the two streams reads, and the temporal one's first convolution."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.video.backbones.resnet import normalise
from bsn_jax.video.config import Stream

_LEVELS_PER_UNIT = 16
"""Brings everyday motion to the contrast of a photo."""


def stream_input(
    stream: Stream, snippets: UInt8[Array, "n size size channels"]
) -> Float[Array, "n size size _"]:
    """The frame, or every flow's x, then y, then speed.

    A first convolution that is the same for all channels sees only their sum. Without the speeds,
    motion along one diagonal, or to and fro, would add up to rest.
    """
    if stream == "spatial":
        return normalise(snippets[..., :3])
    flows = (snippets[..., 3:].astype(jnp.float32) - 128) / _LEVELS_PER_UNIT
    x, y = flows[..., ::2], flows[..., 1::2]
    return jnp.concatenate([x, y, 2 * jnp.sqrt(x * x + y * y)], axis=-1)


def for_flow(params: Any, channels: int) -> Any:
    """With the first convolution averaged over colours, and as strong in sum as before."""
    mean = np.mean(params["stage0"]["kernel"], axis=2, keepdims=True)
    kernel = np.repeat(mean * np.float32(3 / channels), channels, axis=2)
    return params | {"stage0": params["stage0"] | {"kernel": kernel}}
