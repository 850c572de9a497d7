"""Self-attention, softmax(QKᵀ / √size) V, in the form that suits each platform.

`jax.nn.dot_product_attention` builds the matrix of all pairs of tokens unless it is told to use
cuDNN, and cuDNN takes only 16-bit types, on recent NVIDIA GPUs. Other accelerators and float32
therefore take the queries a block at a time.
"""

import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bsn_jax.platforms import by_platform, on_cpu

log = logging.getLogger(__name__)

Heads = Float[Array, "n tokens heads size"]
_MAX_QUERIES_PER_BLOCK = 128


def attention(query: Heads, key: Heads, value: Heads) -> Heads:
    """Lets every token attend to every token of its image."""
    accelerator = _by_cudnn if _cudnn_compiles(query.shape, query.dtype) else _in_blocks
    return by_platform(query, key, value, cpu=_at_once, accelerator=accelerator)


def _at_once(
    query: Float[Array, "n queries heads size"], key: Heads, value: Heads
) -> Float[Array, "n queries heads size"]:
    """Builds the matrix of these queries and all keys, which is the quickest way on a CPU."""
    query, key, value = (part.swapaxes(1, 2) for part in (query, key, value))
    scaled = query * query.shape[-1] ** -0.5
    logits = jnp.matmul(scaled, key.swapaxes(2, 3), preferred_element_type=jnp.float32)
    return (jax.nn.softmax(logits).astype(value.dtype) @ value).swapaxes(1, 2)


@jax.jit  # All layers then share one trace.
def _in_blocks(query: Heads, key: Heads, value: Heads) -> Heads:
    """Attends with one block of queries at a time, so that memory is linear in the tokens."""
    n, tokens, heads, size = query.shape
    if (count := -(-tokens // _MAX_QUERIES_PER_BLOCK)) == 1:
        return _at_once(query, key, value)
    padded = jnp.pad(query, ((0, 0), (0, -tokens % count), (0, 0), (0, 0)))
    blocks = padded.reshape(n, count, -1, heads, size).swapaxes(0, 1)
    attended = jax.lax.map(lambda block: _at_once(block, key, value), blocks)
    return attended.swapaxes(0, 1).reshape(padded.shape)[:, :tokens]


def _by_cudnn(query: Heads, key: Heads, value: Heads) -> Heads:
    return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")


@functools.cache
def _cudnn_compiles(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Tries cuDNN's fused kernel, since its limits vary with the GPU and with cuDNN's version."""
    if on_cpu() or dtype != jnp.bfloat16:
        return False
    try:
        jax.jit(_by_cudnn).lower(*[jax.ShapeDtypeStruct(shape, dtype)] * 3).compile()
    except (RuntimeError, ValueError) as error:
        log.debug("Attention runs in blocks, without cuDNN: %s", error)
        return False
    return True
