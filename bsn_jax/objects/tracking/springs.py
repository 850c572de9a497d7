"""Boxes joined by springs along a minimum spanning tree, and their best places, found exactly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Tree(NamedTuple):
    order: Int[Array, "n"]
    """The root first, and every other node after its parent."""
    parents: Int[Array, "n"]
    """The parent of the root is the root."""


def spanning_tree(points: Float[Array, "n 2"], valid: Bool[Array, "n"]) -> Tree:
    """Grows the tree by Prim's algorithm from node 0, which is valid. Padding hangs from it."""
    distances = jnp.linalg.norm(points[:, None] - points[None], axis=-1)
    distances = jnp.where(valid[:, None] & valid[None], distances, 1e9)

    def join(
        state: tuple[Array, Array, Array], _: None
    ) -> tuple[tuple[Array, Array, Array], Array]:
        gaps, parents, joined = state
        node = jnp.where(joined, jnp.inf, gaps).argmin()
        joined = joined.at[node].set(True)
        nearer = ~joined & (distances[node] < gaps)
        gaps, parents = jnp.where(nearer, distances[node], gaps), jnp.where(nearer, node, parents)
        return (gaps, parents, joined), node

    parents = jnp.zeros(len(points), int)
    start = distances[0], parents, jnp.zeros(len(points), bool)
    (_, parents, _), order = jax.lax.scan(join, start, length=len(points))
    return Tree(order, parents)


def best_places(
    tree: Tree, scores: Float[Array, "n side side"], costs: Float[Array, "n 2 side side"]
) -> Int[Array, "n 2"]:
    """Finds the x and y of each node with the highest sum of `scores[node, y, x]` less the costs.

    `costs[node, axis, the parent's place, the node's place]` add up over the two axes, so a message
    takes two passes of side³ steps rather than one of side⁴.
    """
    side = scores.shape[1]

    def collect(totals: Array, node: Array) -> tuple[Array, None]:
        along_x = (totals[node][:, None, :] - costs[node, 0][None]).max(axis=2)
        message = (along_x[None] - costs[node, 1][:, :, None]).max(axis=1)
        return totals.at[tree.parents[node]].add(message), None

    def place_of(values: Array) -> Array:
        return jnp.stack(jnp.divmod(values.argmax(), side)[::-1])

    def decide(places: Array, node: Array) -> tuple[Array, None]:
        x, y = places[tree.parents[node]]
        values = totals[node] - costs[node, 0, x][None] - costs[node, 1, y][:, None]
        return places.at[node].set(place_of(values)), None

    totals, _ = jax.lax.scan(collect, scores, tree.order[1:], reverse=True)
    at_root = jnp.tile(place_of(totals[tree.order[0]]), (len(scores), 1))
    return jax.lax.scan(decide, at_root, tree.order[1:])[0]
