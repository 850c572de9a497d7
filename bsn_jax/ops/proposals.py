"""A variable number of scored segments, in arrays of fixed size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Proposals(NamedTuple):
    """Scored segments. Rows where `valid` is false are padding."""

    segments: Float[Array, "*batch n 2"]
    scores: Float[Array, "*batch n"]
    valid: Bool[Array, "*batch n"]

    def masked(self) -> "Proposals":
        """The same, with zeros in the padding."""
        return self._replace(
            segments=jnp.where(self.valid[..., None], self.segments, 0),
            scores=jnp.where(self.valid, self.scores, 0),
        )


def strongest(
    scores: Float[Array, "n"], valid: Bool[Array, "n"], count: int
) -> tuple[Int[Array, "kept"], Bool[Array, "kept"]]:
    """Indices of the best `min(count, n)` scores, and which are valid. Ties go to the earlier."""
    best, indices = jax.lax.top_k(jnp.where(valid, scores, -jnp.inf), min(count, len(scores)))
    return indices, best > -jnp.inf
