"""Soft and greedy non-maximum suppression."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from bsn_jax.ops.proposals import Columns, Found, picked

# Segments on a grid often meet a threshold exactly, and devices round division differently.
_ROUNDING = 1e-6
_ROWS = 32

Picks = tuple[Int[Array, "count"], Float[Array, "count"]]
"""Rows and their scores. A score of −∞ marks padding."""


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

    def decay(scores: Array, overlap: Array, length: Array) -> Array:
        limit = threshold + threshold_slope * length + margin
        decays = (overlap >= limit) & (scores > 0)
        return jnp.where(decays, scores * jnp.exp(overlap**2 * (-1 / epsilon)), scores)

    return picked(proposals, *_pick_and_rescore(proposals, count, decay))


def greedy_nms(proposals: Found, count: int, threshold: float = 0.65) -> Found:
    """The best `count` proposals whose IoU with every better one kept is below `threshold`."""
    return picked(proposals, *greedy_picks(proposals, count, threshold))


def greedy_picks(proposals: Found, count: int, threshold: float) -> Picks:
    """Which rows `greedy_nms` keeps."""

    def remove(scores: Array, overlap: Array, _: Array) -> Array:
        return jnp.where(overlap >= max(threshold - _ROUNDING, _ROUNDING), -jnp.inf, scores)

    return _pick_and_rescore(proposals, count, remove)


def first_maximum(values: Float[Array, "n"]) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """The maximum and its first index. Two plain reductions are quicker than `argmax` on CPU."""
    best = values.max()
    return best, jnp.where(values == best, jnp.arange(len(values)), len(values) - 1).min()


def _column_maxima(values: Float[Array, "rows columns"]) -> Float[Array, "columns"]:
    """As `max(axis=0)`, but from whole rows, which a CPU compares in vector registers."""
    return functools.reduce(jnp.maximum, [values[row] for row in range(len(values))])


def _pick_and_rescore(
    proposals: Found, count: int, rescore: Callable[[Array, Array, Array], Array]
) -> Picks:
    """Takes the best proposal, lets `rescore(scores, IoU, its length)` lower the rest, repeats."""
    size = len(proposals.scores)
    width = -(-size // _ROWS)

    def by_columns(values: Array, fill: float = 0) -> Array:
        """Filled column by column, so that the first maximum is in the first column with one."""
        padded = jnp.pad(values, (0, _ROWS * width - size), constant_values=fill)
        return padded.reshape(width, _ROWS).T.ravel()

    columns = jax.tree.map(by_columns, Columns.of(proposals))
    rounds = jnp.minimum(proposals.valid.sum(), count)

    def pick(state: tuple[Array, ...]) -> tuple[Array, ...]:
        done, scores, picks, picked_scores = state
        best, column = first_maximum(_column_maxima(scores.reshape(_ROWS, width)))
        rivals = jax.lax.dynamic_index_in_dim(scores.reshape(_ROWS, width), column, 1, False)
        row = jnp.where(rivals == best, jnp.arange(_ROWS), _ROWS - 1).min()
        chosen = columns.at((row * width + column)[None])
        scores = rescore(scores, chosen.overlap(columns)[0], (chosen.ends - chosen.starts)[0])
        scores = jnp.where(jnp.arange(len(scores)) == row * width + column, -jnp.inf, scores)
        picks = jax.lax.dynamic_update_index_in_dim(picks, column * _ROWS + row, done, 0)
        return (
            done + 1,
            scores,
            picks,
            jax.lax.dynamic_update_index_in_dim(picked_scores, best, done, 0),
        )

    start: tuple[Array, ...] = (
        jnp.int32(0),
        by_columns(jnp.where(proposals.valid, proposals.scores, -jnp.inf), -jnp.inf),
        jnp.zeros(count, int),
        jnp.full(count, -jnp.inf, proposals.scores.dtype),
    )
    _, _, picks, scores = jax.lax.while_loop(lambda state: state[0] < rounds, pick, start)
    return picks, scores
