"""Soft and greedy non-maximum suppression."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import sharded_like, with_gradient_of
from bsn_jax.ops.proposals import Columns, Found, picked, rows_at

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
    limit: Length | None = None,
) -> Found:
    """Applies Gaussian soft non-maximum suppression (Soft-NMS), the paper's equation 5.

    Each pick multiplies the scores of the proposals that overlap it by exp(−IoU² / epsilon).
    The new scores are differentiable, with the choice of picks held constant.

    Args:
        proposals: One video's `Proposals`, or `Detections` to suppress within each class.
            Scores must not be negative.
        count: How many to pick.
        threshold: The intersection over union (IoU) from which a score decays.
        epsilon: The width of the Gaussian.
        threshold_slope: This times the pick's length is added to the threshold.
        strict: Whether an IoU that equals the threshold is spared.
        limit: Stops after this many picks. Unlike `count`, it may be traced.

    Returns:
        `count` rows, best first. Those that are not `valid` are padding.
    """

    def factors(overlap: Array, length: Array, slope: ArrayLike) -> Array:
        lowest = threshold + slope * length + (_ROUNDING if strict else -_ROUNDING)
        return jnp.where(overlap >= lowest, jnp.exp(overlap**2 * (-1 / epsilon)), 1)

    def decay(scores: Array, overlap: Array, length: Array) -> Array:
        slope = jax.lax.stop_gradient(threshold_slope)
        return jnp.where(scores > 0, scores * factors(overlap, length, slope), scores)

    def decayed(picks: Found, slope: ArrayLike) -> Array:
        columns = Columns.of(picks)
        by_pair = factors(columns.overlap(columns), (columns.ends - columns.starts)[:, None], slope)
        is_earlier = jnp.arange(count)[:, None] < jnp.arange(count)[None]
        return picks.scores * jnp.where(is_earlier, by_pair, 1).prod(axis=0)

    rows, scores = _pick_and_rescore(proposals, count, decay, limit)
    scores = with_gradient_of(decayed, scores, rows_at(proposals, rows), threshold_slope)
    return picked(proposals, rows, scores)


def greedy_nms(
    proposals: Found, count: int, threshold: float = 0.65, *, limit: Length | None = None
) -> Found:
    """Applies greedy non-maximum suppression (NMS). Picks keep their scores and gradients.

    Args:
        proposals: One video's `Proposals`, or `Detections` to suppress within each class.
        count: How many to pick.
        threshold: The intersection over union (IoU) at which a pick removes a worse proposal.
        limit: Stops after this many picks. Unlike `count`, it may be traced.

    Returns:
        `count` rows, best first. Those that are not `valid` are padding.
    """
    rows, scores = greedy_picks(proposals, count, threshold, limit)
    return picked(proposals, rows, jnp.where(scores > -jnp.inf, proposals.scores[rows], scores))


def greedy_picks(
    proposals: Found, count: int, threshold: float, limit: Length | None = None
) -> Picks:
    """Finds which rows `greedy_nms` keeps."""

    def remove(scores: Array, overlap: Array, _: Array) -> Array:
        return jnp.where(overlap >= max(threshold - _ROUNDING, _ROUNDING), -jnp.inf, scores)

    return _pick_and_rescore(proposals, count, remove, limit)


def first_maximum(values: Float[Array, "n"]) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """Finds the maximum and its first index, by two reductions: `argmax` is slower on a CPU."""
    best = values.max()
    return best, jnp.where(values == best, jnp.arange(len(values)), len(values) - 1).min()


def _column_maxima(values: Float[Array, "rows columns"]) -> Float[Array, "columns"]:
    """Computes `max(axis=0)` from whole rows, which a CPU compares in vector registers."""
    return functools.reduce(jnp.maximum, [values[row] for row in range(len(values))])


def _pick_and_rescore(
    proposals: Found,
    count: int,
    rescore: Callable[[Array, Array, Array], Array],
    limit: Length | None,
) -> Picks:
    """Takes the best proposal, lets `rescore(scores, IoU, its length)` lower the rest, repeats."""
    proposals, size = jax.lax.stop_gradient(proposals), len(proposals.scores)
    width = -(-size // _ROWS)

    def by_columns(values: Array, fill: float = 0) -> Array:
        """Filled column by column, so that the first maximum is in the first column with one."""
        padded = jnp.pad(values, (0, _ROWS * width - size), constant_values=fill)
        return padded.reshape(width, _ROWS).T.ravel()

    columns = jax.tree.map(by_columns, Columns.of(proposals))
    rounds = jnp.minimum(
        proposals.valid.sum(), count if limit is None else jnp.minimum(count, limit)
    )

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
    start = sharded_like(start[1], start)
    _, _, picks, scores = jax.lax.while_loop(lambda state: state[0] < rounds, pick, start)
    return picks, scores
