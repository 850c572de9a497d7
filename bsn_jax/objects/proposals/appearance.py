"""What the ranker sees of an image: DINOv2's patches, or the main components of a ResNet's maps."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones import dinov2, resnet
from bsn_jax.encoders.backbones.backbone import normalise

_COMPONENTS = {2: 64, 3: 160, 4: 96}
"""By stage of the ResNet."""
Shape = dinov2.Shape | resnet.Shape
Projection = list[dict[str, Any]]


def cell_pixels(shape: Shape) -> int:
    return shape.patch if isinstance(shape, dinov2.Shape) else 16


def appearance(
    shape: Shape, variables: Any, projection: Projection | None, image: UInt8[Array, "side side 3"]
) -> Float[Array, "cells cells channels"]:
    """Only a ResNet has a projection."""
    if isinstance(shape, dinov2.Shape):
        patches = dinov2.tokens(shape, variables, normalise(image[None]))[0, 1:]
        return patches.reshape(len(image) // shape.patch, -1, shape.width)
    # The root evens out activations that are mostly 0 and sometimes huge.
    fine, middle, coarse = (
        jnp.sqrt(part) @ own["kernel"] + own["bias"][None, None]
        for part, own in zip(resnet_maps(shape, variables, image), projection or (), strict=True)
    )
    return jnp.concatenate([fine, middle, coarse.repeat(2, axis=0).repeat(2, axis=1)], axis=-1)


def resnet_maps(
    shape: resnet.Shape, variables: Any, image: UInt8[Array, "side side 3"]
) -> list[Array]:
    *_, fine, middle, coarse = resnet.stage_maps(shape, variables, normalise(image[None]))
    rows = fine[0, ::2] + fine[0, 1::2]
    return [(rows[:, ::2] + rows[:, 1::2]) / 4, middle[0], coarse[0]]


def empty_projection(shape: resnet.Shape) -> Projection:
    widths = [
        (shape.channels(stage), min(n, shape.channels(stage))) for stage, n in _COMPONENTS.items()
    ]
    return [{"kernel": np.zeros(pair, "f"), "bias": np.zeros(pair[1], "f")} for pair in widths]


def fit_projection(samples: Iterable[list[Array]]) -> Projection:
    """Principal components, whitened halfway, with a mean variance of 1."""
    projection = []
    for parts, count in zip(zip(*samples, strict=True), _COMPONENTS.values(), strict=True):
        rows = np.sqrt(np.concatenate([np.reshape(p, (-1, p.shape[-1])) for p in parts]))
        rows -= (mean := rows.mean(axis=0))
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        deviations = np.sqrt(variances[::-1][:count].clip(1e-4 * variances[-1] + 1e-12))
        kernel = axes[:, ::-1][:, :count] / np.sqrt(deviations * deviations.mean())
        projection.append({"kernel": kernel, "bias": -mean @ kernel})
    return projection
