"""Writes a network as a program of `jax.export`, which needs only JAX to run."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import check_outputs
from bsn_jax.data.timing import Timing, resolve_timing
from bsn_jax.ops.interpolation import means_around
from bsn_jax.temporal.metadata import Metadata
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.predict.predictor import FEWEST_ROWS, Query
from bsn_jax.temporal.predict.rates import SAME_RATE

INPUT_TYPES = "float32", "float16", "bfloat16"


def write_export(
    network: Network,
    metadata: Metadata,
    query: Query,
    path: AnyPath,
    max_snippets: int,
    dtype: str,
    timing: dict[str, float | None],
    overwrite: bool,
) -> None:
    """Writes the program that `export_model` describes."""
    check_outputs([(path, _is_export)], (), overwrite)
    # Without an fps, an offset in frames is a multiple of the stride. Two strides give the line.
    at_one, at_two = (
        resolve_timing(Timing(**timing, snippet_seconds=stride), remembered=metadata.stride)
        .of_even_snippets(1)
        .offset
        for stride in (1, 2)
    )

    def propose(
        features: Float[Array, "time channels"], stride: Float[Array, ""]
    ) -> tuple[Any, ...]:
        padding = (0, max_snippets - features.shape[0]), (0, 0)
        rows = jnp.pad(features.astype("float32"), padding, constant_values=jnp.nan)
        length = jnp.where(jnp.isnan(rows).all(axis=1), 0, jnp.arange(max_snippets) + 1).max()
        offset = at_one + (at_two - at_one) * (stride - 1)
        if query.kind != "events":
            apply = network.apply if query.kind == "proposals" else network.apply_with_labels
            segments, *rest = apply(rows, length, query.max_proposals or FEWEST_ROWS)
            return jnp.maximum(offset + segments * stride, 0), *rest
        if known := metadata.facts.snippet_seconds:
            rows, length, stride = _at_known_rate(rows, length, stride, known)
        segments, scores, valid, labels = network.apply_events(rows, length)
        is_point = (segments[:, 0] == segments[:, 1]) & bool(network.kinds.point_classes)
        segments = jnp.maximum(offset + segments * stride, 0)
        valid &= is_point | (segments[:, 1] > segments[:, 0])
        # An export holds no text but the keys of a dictionary.
        classes = {name: jnp.int32(index) for index, name in enumerate(metadata.classes or ("",))}
        return segments, scores, valid, labels, classes

    shape = jax.export.symbolic_shape(
        f"snippets, {network.channels}", constraints=[f"snippets <= {max_snippets}"]
    )
    inputs = jax.ShapeDtypeStruct(shape, jnp.dtype(dtype)), jax.ShapeDtypeStruct((), "float32")
    exported = jax.export.export(jax.jit(propose), platforms=["cpu", "cuda", "tpu"])(*inputs)
    with replacing(path) as scratch:
        scratch.write_bytes(exported.serialize())


def _at_known_rate(
    rows: Float[Array, "size channels"],
    length: Int[Array, ""],
    stride: Float[Array, ""],
    known: tuple[float, float],
) -> tuple[Float[Array, "size channels"], Int[Array, ""], Float[Array, ""]]:
    """Resamples as `rates.at_known_rate` does, but to no more rows than the array has."""

    def resampled() -> tuple[Array, Array, Array]:
        count = jnp.round(length * stride / stride.clip(*known)).clip(1, len(rows))
        scale = length / count
        values = means_around(rows, length, (jnp.arange(len(rows)) + 0.5) * scale, scale)
        return values, count.astype(length.dtype), stride * scale

    is_known = (known[0] / SAME_RATE <= stride) & (stride <= known[1] * SAME_RATE)
    return jax.lax.cond(is_known | (length == 0), lambda: (rows, length, stride), resampled)


def _is_export(path: AnyPath) -> bool:
    try:
        with path.open("rb") as file:
            return jax.export.deserialize(bytearray(file.read(2**28))).fun_name == "propose"
    except Exception:  # FlatBuffers raises whatever other bytes happen to cause.
        return False
