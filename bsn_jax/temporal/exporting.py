"""The whole inference function as a file that needs only JAX."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bsn_jax.temporal.model import Model


def export_model(model: Model, max_snippets: int, max_proposals: int, labelled: bool) -> bytes:
    """(features, seconds a snippet) → (segments in seconds, scores, valid[, labels])."""

    def propose(
        features: Float[Array, "time channels"], seconds: Float[Array, ""]
    ) -> tuple[Array, ...]:
        length = features.shape[0]
        padded = jnp.pad(features, ((0, max_snippets - length), (0, 0)))
        apply = model.apply_with_labels if labelled else model.apply
        segments, *rest = apply(padded, jnp.asarray(length), max_proposals)
        return segments * seconds, *rest

    shape = jax.export.symbolic_shape(
        f"snippets, {model.channels}", constraints=[f"snippets <= {max_snippets}"]
    )
    inputs = jax.ShapeDtypeStruct(shape, "float32"), jax.ShapeDtypeStruct((), "float32")
    exported = jax.export.export(jax.jit(propose), platforms=["cpu", "cuda", "tpu"])(*inputs)
    return bytes(exported.serialize())
