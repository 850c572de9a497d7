"""From the grid's scored candidates to the short list of what happened."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bsn_jax.ops.coverage import cover, expected_recalls
from bsn_jax.ops.interpolation import Length, mean_inside
from bsn_jax.ops.proposals import Detections, Proposals, joined
from bsn_jax.ops.scheduling import best_disjoint

_IOUS = 0.3, 0.8
"""An event is right from tIoU 0.5. A ramp around that still favours the best boundaries."""
_LEAST = 0.1
"""A row is worth its place if it is expected to find this number of instances."""
_TIE_BREAK = 0.01
"""Of rows that would find the same instances, the likeliest wins, and rounding doesn't decide."""
_FAINT = 0.02
"""A chance of an action so low that ratios of it mean nothing."""
_MOST_BRIDGED = 4
"""Chances are averaged over up to this many steps on either side, so a dip ends no long event."""


def sharing_time(
    found: Proposals, action: Float[Array, "size"], steps: Length, weight: Float[Array, ""]
) -> Proposals:
    """Makes the rates over a step add up to its chance of an action, for exclusive events.

    PEM rates each segment alone, so on unfamiliar input it counts one moment twice and another
    not at all. This scales each rate by the mismatch along its segment.
    """
    rates = jnp.where(found.valid, found.scores, 0)
    firsts, lasts = found.segments.round().astype("int32").T
    changes = jnp.zeros(len(action) + 1).at[firsts].add(rates)
    claimed = changes.at[jnp.maximum(lasts, firsts + 1)].add(-rates).cumsum()[:-1]
    curves = jnp.stack([action, claimed.clip(min=0)], axis=1)
    action, claimed = mean_inside(curves + _FAINT, found.segments, steps).T
    return found._replace(scores=rates * (action / claimed) ** weight)


def shared_among_classes(
    found: Proposals, logits: Float[Array, "n classes"], count: int
) -> Detections:
    """Shares each segment's rate among the classes, and gives the `count` strongest pairs.

    A segment that holds three labels has a rate of three, so each of them can be certain.
    """
    rates = jnp.minimum(found.scores[:, None] * jax.nn.softmax(logits), 1)
    rates = jnp.where(found.valid[:, None], rates, -jnp.inf)
    best, pairs = jax.lax.top_k(rates.ravel(), min(count, rates.size))
    valid, (rows, labels) = best > -jnp.inf, jnp.divmod(pairs, logits.shape[1])
    return Detections(found.segments[rows], jnp.where(valid, best, 0), valid, labels)


def choose_events(found: Detections, count: int, exclusive: bool) -> Detections:
    """Chooses up to `count` events, and scores each by the instances that it alone should find."""
    if exclusive:
        costs = _LEAST - _TIE_BREAK * found.scores
        return best_disjoint(expected_recalls(found, *_IOUS), count, costs)
    return cover(found, count, *_IOUS, least=_LEAST)


def with_long_events(
    events: Detections,
    chances: Float[Array, "size classes"],
    steps: Length,
    longest: int,
    exclusive: bool,
) -> Detections:
    """Adds a row for each class that lasts over `longest` steps, in place of the rows within.

    Training had no such instance, so the grid lacks it or gives it no weight. `chances` are each
    step's, with the background last.
    """
    size, index = len(chances), jnp.arange(len(chances))
    bridged = min(longest // 7, _MOST_BRIDGED)
    around = range(-bridged, bridged + 1)
    chances = jnp.stack([chances[(index + shift).clip(0, steps - 1)] for shift in around]).mean(
        axis=0
    )
    # A lane holds one class at a time, or −1. Exclusive events all share one lane.
    background, best = chances.shape[1] - 1, chances.max(axis=1, keepdims=True)
    if exclusive:
        lanes, lane = chances.argmax(axis=1, keepdims=True), jnp.zeros_like(events.labels)
    else:
        holds = (chances[:, :-1] > chances[:, -1:]) & (chances[:, :-1] > best / 2)
        lanes, lane = jnp.where(holds, jnp.arange(background)[None], background), events.labels
    lanes = jnp.where((lanes < background) & (index[:, None] < steps), lanes, -1)
    changes = jnp.pad(lanes[1:] != lanes[:-1], ((1, 1), (0, 0)), constant_values=True)
    firsts = jax.lax.cummax(jnp.where(changes[:-1], index[:, None], 0))
    ends = jax.lax.cummin(jnp.where(changes[1:], index[:, None] + 1, size), reverse=True)
    is_long = (lanes >= 0) & (ends - firsts > longest)

    def at(times: Array) -> tuple[Array, Array]:
        return times.astype("int32").clip(0, size - 1), lane

    starts, stops = events.segments.T
    kept = events.valid & ~is_long[at((starts + stops) / 2)]
    starts = jnp.where(is_long[at(starts)], ends[at(starts)], starts)
    stops = jnp.where(is_long[at(stops - 1e-3)], firsts[at(stops - 1e-3)], stops)
    events = events._replace(segments=jnp.stack([starts, stops], axis=1), valid=kept)

    begins = is_long & changes[:-1]
    found = jnp.nonzero(begins, size=size // longest * lanes.shape[1])
    segments = jnp.stack([firsts[found], ends[found]], axis=1).astype(events.segments.dtype)
    scores = mean_inside(1 - chances[:, -1:], segments, steps)[:, 0]
    long = Detections(
        segments, scores, jnp.arange(len(scores)) < begins.sum(), lanes[found].clip(0)
    )
    return joined([events, long])
