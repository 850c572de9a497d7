"""Random keys whose bits are an integer hash of a counter, for noise and dropout.

Each use of JAX's usual keys is a loop of kernels on a CPU, and together those were a quarter of a
training step's compiling. A hash fuses into whatever reads it. Unlike the `rbg` keys, it gives the
same bits under `vmap`, so training does not depend on the number of devices.
"""

import math
from collections.abc import Sequence

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, UInt32

_GOLDEN = np.uint32(0x9E3779B9)


def hashed(key: Key[Array, ""]) -> Key[Array, ""]:
    """Makes a cheap key from any other. `jax.random` and Flax take it as they take the other."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl=_HASHED)


def _mixed(words: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Applies MurmurHash3's finaliser, in which each bit of the input flips half of the output."""
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return words ^ words >> 16


def _hash(key: UInt32[Array, "2"], counters: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    return _mixed(_mixed(counters * _GOLDEN + key[0]) ^ key[1])


def _counters(shape: Sequence[int]) -> UInt32[Array, "..."]:
    return jnp.arange(math.prod(shape), dtype="uint32").reshape(shape)


_HASHED = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _mixed(_counters((2,)) * _GOLDEN + jnp.uint32(seed)),
    split=lambda key, shape: _hash(key[::-1], _counters((*shape, 2))),
    fold_in=lambda key, data: _hash(~key, _counters((2,)) + 2 * jnp.uint32(data)),
    random_bits=lambda key, width, shape: _hash(key, _counters(shape)).astype(f"uint{width}"),
    name="hashed",
    tag="hash",
)
