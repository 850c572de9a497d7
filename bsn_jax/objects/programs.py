"""Compiled programs that the threads of several videos share, and the sizes of their batches."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from bsn_jax.platforms import batch_size, jit_for_inference

_P = ParamSpec("_P")
_R = TypeVar("_R")


def images_per_batch() -> int:
    """Returns how many images go through the detector in one call."""
    return batch_size(cpu=1, accelerator=16)


def crops_per_batch() -> int:
    """Returns how many crops go through the classifier in one call."""
    return batch_size(cpu=4, accelerator=64)


def boxes_per_batch(capacity: int) -> int:
    """Returns how many of the tracker's boxes are computed together: one, or all of them."""
    return batch_size(cpu=1, accelerator=capacity)


class Program(Generic[_P, _R]):
    """A jitted function that is compiled once, even if several threads call it at the same time.

    With `jax.jit` alone, every thread that arrives before the compilation ends compiles it again.

    Args:
        function: A pure function of positional arguments.
        static: The positions of the arguments that are not arrays.
        runs_long: Whether it does so much work that a quicker compilation would not pay.
    """

    def __init__(
        self, function: Callable[_P, _R], static: tuple[int, ...] = (), runs_long: bool = False
    ) -> None:
        self.function, self.static, self._runs_long = function, static, runs_long
        self._compiling = threading.Lock()
        self._compiled: set[Hashable] = set()

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        jitted = jit_for_inference(self.function, self.static, self._runs_long)
        signature = tuple(
            value if position in self.static else tuple(map(np.shape, jax.tree.leaves(value)))
            for position, value in enumerate(args)
        )
        if signature in self._compiled:
            return jitted(*args, **kwargs)
        with self._compiling:
            outputs = jitted(*args, **kwargs)
            self._compiled.add(signature)
        return outputs


def stacked(rows: Sequence[_R], count: int) -> _R:
    """Stacks pytrees on the host into a batch of `count` rows, and pads it by repeating them."""
    return jax.tree.map(lambda *leaves: np.resize(leaves, (count, *leaves[0].shape)), *rows)


def row_of(batch: _R, index: int | Array) -> _R:
    """Takes one row from every array of a pytree."""
    return jax.tree.map(lambda leaf: jax.lax.dynamic_index_in_dim(leaf, index, 0, False), batch)


def map_valid_rows(
    function: Callable[..., Any], batch: int, valid: Bool[Array | np.ndarray, "n"], *batches: Any
) -> Any:
    """Maps a function over the valid rows, which come first. The other results are only finite.

    With a `batch` of 1, a loop visits the rows one by one and stops at the padding. One program
    then serves every count of rows, and padding costs no time.
    """
    if batch > 1:
        return jax.vmap(function)(*batches)
    traced_once = jax.jit(function)

    def visit(index: Array, results: Any) -> Any:
        return jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, index, 0),
            results,
            traced_once(*row_of(batches, index)),
        )

    shapes = jax.eval_shape(traced_once, *row_of(batches, 0))
    zeros = jax.tree.map(lambda row: jnp.zeros((len(valid), *row.shape), row.dtype), shapes)
    return jax.lax.fori_loop(0, valid.sum(), visit, zeros)
