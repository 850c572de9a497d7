"""Soft and greedy non-maximum suppression."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from bsn_jax.ops.proposals import Columns, Found, picked

# Segments on a grid often meet a threshold exactly, and devices round division differently.
_ROUNDING = 1e-6


def soft_nms(
    proposals: Found,
    count: int,
    threshold: float = 0.65,
    epsilon: float = 0.75,
    *,
    threshold_slope: Float[ArrayLike, ""] = 0.0,
    strict: bool = False,
) -> Found:
    """The best `count` proposals after Gaussian Soft-NMS, best first (the paper's equation 5).

    Each pick multiplies the others' scores, which must not be negative, by exp(−IoU² / epsilon)
    where IoU ≥ threshold + threshold_slope × the pick's length. With `strict`, that is IoU >.
    """
    margin = _ROUNDING if strict else -_ROUNDING

    def decay(scores: Array, overlap: Array, pick: Array) -> Array:
        limit = threshold + threshold_slope * (pick[1] - pick[0]) + margin
        decays = (overlap >= limit) & (scores > 0)
        return jnp.where(decays, scores * jnp.exp(-(overlap**2) / epsilon), scores)

    return _pick_and_rescore(proposals, count, decay)


def greedy_nms(proposals: Found, count: int, threshold: float = 0.65) -> Found:
    """The best `count` proposals whose IoU with every better one kept is below `threshold`."""

    def remove(scores: Array, overlap: Array, _: Array) -> Array:
        return jnp.where(overlap >= max(threshold - _ROUNDING, _ROUNDING), -jnp.inf, scores)

    return _pick_and_rescore(proposals, count, remove)


def first_maximum(values: Float[Array, "n"]) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """The maximum and its first index. Two plain reductions are quicker than `argmax` on CPU."""
    best = values.max()
    return best, jnp.where(values == best, jnp.arange(len(values)), len(values) - 1).min()


def _pick_and_rescore(
    proposals: Found, count: int, rescore: Callable[[Array, Array, Array], Array]
) -> Found:
    """Takes the best proposal, lets `rescore(scores, IoU, pick)` lower the rest, and repeats."""
    segments, columns = proposals.segments, Columns.of(proposals)
    slots = jnp.arange(len(segments))
    rounds = jnp.minimum(proposals.valid.sum(), count)

    def pick(state: tuple[Array, ...]) -> tuple[Array, ...]:
        done, scores, picks, picked_scores = state
        best, index = first_maximum(scores)
        overlap = columns.at(index[None]).overlap(columns)[0]
        scores = jnp.where(slots == index, -jnp.inf, rescore(scores, overlap, segments[index]))
        return done + 1, scores, picks.at[done].set(index), picked_scores.at[done].set(best)

    start: tuple[Array, ...] = (
        jnp.int32(0),
        jnp.where(proposals.valid, proposals.scores, -jnp.inf),
        jnp.zeros(count, slots.dtype),
        jnp.full(count, -jnp.inf, proposals.scores.dtype),
    )
    _, _, picks, scores = jax.lax.while_loop(lambda state: state[0] < rounds, pick, start)
    return picked(proposals, picks, scores)
