"""The whole inference function as a file that needs only JAX."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bsn_jax.data.files import AnyPath, PathName, as_path, replacing
from bsn_jax.data.outputs import check_outputs
from bsn_jax.data.timing import Timing, resolve_timing
from bsn_jax.temporal.model import Model


def export_model(
    model: Model,
    output: PathName,
    *,
    max_snippets: int = 4096,
    max_proposals: int = 100,
    labels: bool = False,
    overwrite: bool = False,
    **timing: float | None,
) -> None:
    """Writes the model as a program of `jax.export`, for CPU, CUDA and TPU.

    The program takes the features and the seconds in a snippet. It gives the segments in seconds,
    with the offset added, their scores, which rows are valid, and any labels.

    Args:
        model: The model to export.
        output: The file to write.
        max_snippets: The longest input. Shorter ones are padded to it, so less is quicker.
        max_proposals: The number of rows in the result.
        labels: Whether to export `apply_with_labels` in place of `apply`.
        overwrite: Whether to replace a file that is no export.
        **timing: `offset_seconds` or `offset_frames`, and `fps`, in place of those of training.
    """
    check_outputs([(path := as_path(output), _is_export)], (), overwrite)
    # Without an fps, an offset in frames is a multiple of the stride. Two strides give the line.
    at_one, at_two = (
        resolve_timing(Timing(**timing, snippet_seconds=s), remembered=model.stride)
        .of_even_snippets(1)
        .offset
        for s in (1, 2)
    )

    def propose(
        features: Float[Array, "time channels"], seconds: Float[Array, ""]
    ) -> tuple[Array, ...]:
        length = features.shape[0]
        padded = jnp.pad(features, ((0, max_snippets - length), (0, 0)))
        apply = model.apply_with_labels if labels else model.apply
        segments, *rest = apply(padded, jnp.asarray(length), max_proposals)
        offset = at_one + (at_two - at_one) * (seconds - 1)
        return jnp.maximum(offset + segments * seconds, 0), *rest

    shape = jax.export.symbolic_shape(
        f"snippets, {model.channels}", constraints=[f"snippets <= {max_snippets}"]
    )
    inputs = jax.ShapeDtypeStruct(shape, "float32"), jax.ShapeDtypeStruct((), "float32")
    exported = jax.export.export(jax.jit(propose), platforms=["cpu", "cuda", "tpu"])(*inputs)
    with replacing(path) as scratch:
        scratch.write_bytes(exported.serialize())


def _is_export(path: AnyPath) -> bool:
    try:
        with path.open("rb") as file:
            return jax.export.deserialize(bytearray(file.read(2**28))).fun_name == "propose"
    except Exception:  # FlatBuffers raises whatever other bytes happen to cause.
        return False
