"""Labels a segment from the features pooled along it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.proposals import Detections, Proposals, strongest

# Six regions of eight points: a quarter of a duration before the segment, four inside, one after.
_POINTS = ((np.arange(48, dtype=np.float32) + 0.5) / 32 - 0.25).reshape(6, 8)


def pooled_rows(segments: Float[Any, "n 2"], length: Length) -> Int[Any, "n regions points"]:
    """Finds the rows that each segment's regions average."""
    starts, ends = segments[:, :1, None], segments[:, 1:, None]
    positions = starts + _POINTS[None] * (ends - starts)
    return positions.clip(max=length - 1).clip(min=0).astype("int32")


class Classifier(nn.Module):
    """Embeds each row alone, so training needs only the rows that it pools."""

    classes: int
    hidden: int
    dropout: float = 0.2

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "time channels"],
        rows: Int[Array, "n regions points"],
        durations: Float[Array, "n"],
    ) -> Float[Array, "n classes"]:
        drop = nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))
        x = nn.relu(nn.Dense(self.hidden, name="embed1")(features))
        x = nn.relu(nn.Dense(self.hidden // 2 + 1, name="embed2")(x))
        regions = sum(x[rows[..., point]] for point in range(rows.shape[2])) / rows.shape[2]
        pooled = drop(jnp.reshape(regions, (len(rows), -1)))
        pooled = jnp.concatenate([pooled, jnp.log1p(durations)[:, None] - 3], axis=1)
        x = drop(nn.relu(nn.Dense(self.hidden, name="fc1")(pooled)))
        return nn.Dense(self.classes, name="fc2")(x)


def label(found: Proposals, logits: Float[Array, "n classes"], top: int, count: int) -> Detections:
    """Pairs each candidate with its `top` likeliest classes, and keeps the `count` strongest."""
    chances, labels = jax.lax.top_k(jax.nn.softmax(logits), min(top, logits.shape[1]))
    segments, scores, valid = (jnp.repeat(field, labels.shape[1], axis=0) for field in found)
    return strongest(Detections(segments, scores * chances.ravel(), valid, labels.ravel()), count)
