"""From the grid's scored candidates to the short list of what happened."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bsn_jax.ops.coverage import cover, expected_recalls
from bsn_jax.ops.interpolation import Length, mean_inside
from bsn_jax.ops.proposals import Detections, Proposals
from bsn_jax.ops.scheduling import best_disjoint

_IOUS = 0.3, 0.8
"""An event is right from tIoU 0.5. A ramp around that still favours the best boundaries."""
_LEAST = 0.1
"""A row is worth its place if it is expected to find this number of instances."""
_FAINT = 0.02
"""A chance of an action so low that ratios of it mean nothing."""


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
        return best_disjoint(expected_recalls(found, *_IOUS), count, _LEAST)
    return cover(found, count, *_IOUS, least=_LEAST)
