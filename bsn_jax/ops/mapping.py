"""How a function with data-dependent loops is batched."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def one_by_one_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, a CPU then runs the function for one item after another.

    A mapped `while_loop` runs every item for as long as the slowest, and leaves the cache.
    Accelerators need the width, and map as usual. Arrays must be arguments, not closed over.
    """
    traced_once = jax.jit(function)
    wrapped = jax.custom_batching.custom_vmap(traced_once)

    @wrapped.def_vmap
    def rule(_: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        leaves, tree = jax.tree.flatten(arguments)
        mapped = {i: leaves[i] for i, has_axis in enumerate(jax.tree.leaves(batched)) if has_axis}

        def one(item: dict[int, Any]) -> Any:
            return traced_once(*jax.tree.unflatten(tree, (dict(enumerate(leaves)) | item).values()))

        output = jax.lax.platform_dependent(
            mapped, cpu=functools.partial(jax.lax.map, one), default=jax.vmap(one)
        )
        return output, jax.tree.map(lambda _: True, output)

    return wrapped
