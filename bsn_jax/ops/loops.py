"""Makes data-dependent loops work under `grad`, `vmap`, sharding and `shard_map`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bsn_jax.platforms import by_platform


def sharded_like(reference: Array, tree: Any) -> Any:
    """Makes the values count as a part of the video that `reference` belongs to.

    Where a batch is spread over devices, JAX refuses to join a constant with a video's arrays, to
    index one by them, or to start a loop from one. The compiler removes this again.
    """
    return jax.tree.map(lambda leaf: jnp.where(reference.ravel()[0] > 0, leaf, leaf), tree)


def with_gradient_of(
    formula: Callable[..., Float[Array, "n"]], value: Float[Array, "n"], *inputs: Any
) -> Float[Array, "n"]:
    """Returns `value`, but differentiates `formula(*inputs)`, which has to equal it.

    A `while_loop` has no reverse derivative. The formula runs only where a derivative is asked for.
    """

    @jax.custom_jvp
    def known(value: Array, inputs: Any) -> Array:
        return value

    @known.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return known(*primals), jax.jvp(formula, primals[1], tangents[1])[1]

    return known(value, inputs)


def map_rows(function: Callable[..., Any], *batches: Any) -> Any:
    """Works as `jax.vmap`, but leaves a batch of one unmapped, as mapped loops compile slowly."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], batches)))


def one_by_one_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function so that, under `vmap`, a CPU runs it for one item after another.

    A mapped `while_loop` runs every item for as long as the slowest, and leaves the cache.
    Accelerators need the width, and map as usual. Arrays must be arguments, not closed over.
    """
    traced_once = jax.jit(function)
    wrapped = jax.custom_batching.custom_vmap(traced_once)

    @wrapped.def_vmap
    def rule(_: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        leaves, tree = jax.tree.flatten(arguments)
        has_axis = jax.tree.leaves(batched)

        def map_items(*leaves: Any) -> Any:
            mapped = {i: leaf for i, leaf in enumerate(leaves) if has_axis[i]}

            def one(item: dict[int, Any]) -> Any:
                return traced_once(
                    *jax.tree.unflatten(tree, (dict(enumerate(leaves)) | item).values())
                )

            on_cpu = functools.partial(jax.lax.map, one)
            return by_platform(mapped, cpu=on_cpu, accelerator=jax.vmap(one))

        sharding = jax.typeof(leaves[has_axis.index(True)]).sharding
        if axis := sharding.spec[0]:
            # Each device takes its own part of a sharded batch, so no loop waits for another.
            specs = tuple(jax.P(axis) if is_mapped else jax.P() for is_mapped in has_axis)
            places = [sharding.update(spec=spec) for spec in specs]
            run = jax.shard_map(
                map_items, mesh=sharding.mesh, in_specs=specs, out_specs=jax.P(axis)
            )
            output = jax.jit(lambda leaves: run(*jax.reshard(leaves, places)))(leaves)
        else:
            output = map_items(*leaves)
        return output, jax.tree.map(lambda _: True, output)

    # `custom_vmap` has no reverse derivative, so derivatives go around it.
    differentiable = jax.custom_jvp(lambda *arguments: wrapped(*arguments))
    differentiable.defjvp(functools.partial(jax.jvp, traced_once))
    return differentiable
