"""What the ranker sees of an image: DINOv2's patches, or the main components of a ResNet's maps."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones import dinov2, resnet
from bsn_jax.encoders.backbones.backbone import normalise
from bsn_jax.objects.programs import Program
from bsn_jax.objects.proposals.ranker import Weights

_COMPONENTS = {2: 64, 3: 160, 4: 96}
"""How many principal components are kept of each stage of a ResNet."""
Shape = dinov2.Shape | resnet.Shape
Projection = list[Weights]


def needs_projection(shape: Shape) -> bool:
    """Says whether the backbone's maps are too wide for the ranker, as a ResNet's are."""
    return isinstance(shape, resnet.Shape)


def maps_shape(shape: Shape, side: int) -> tuple[int, int, int]:
    """Returns the shape of the maps that `appearance` gives for one square of this side."""
    if isinstance(shape, dinov2.Shape):
        return side // shape.patch, side // shape.patch, shape.width
    return side // 16, side // 16, sum(len(part["bias"]) for part in empty_projection(shape))


def appearance(
    shape: Shape,
    variables: Weights,
    projection: Projection | None,
    images: UInt8[Array | np.ndarray, "n side side 3"],
) -> Float[Array, "n cells cells channels"]:
    """Computes the maps that the ranker reads. Only a ResNet has a projection."""
    if isinstance(shape, dinov2.Shape):
        patches = dinov2.tokens(shape, variables, normalise(jnp.asarray(images)))[:, 1:]
        return patches.reshape(len(images), *maps_shape(shape, images.shape[1]))
    # The root evens out activations that are mostly 0 and sometimes huge.
    fine, middle, coarse = (
        jnp.sqrt(maps) @ layer["kernel"] + layer["bias"][None, None, None]
        for maps, layer in zip(_stage_maps(shape, variables, images), projection or (), strict=True)
    )
    return jnp.concatenate([fine, middle, coarse.repeat(2, axis=1).repeat(2, axis=2)], axis=-1)


def _stage_maps(
    shape: resnet.Shape, variables: Weights, images: UInt8[Array | np.ndarray, "n side side 3"]
) -> list[Float[Array, "n _ _ _"]]:
    """Returns a ResNet's last three maps, with the finest averaged to the size of the next."""
    *_, fine, middle, coarse = resnet.stage_maps(shape, variables, normalise(jnp.asarray(images)))
    rows = fine[:, ::2] + fine[:, 1::2]
    return [(rows[:, :, ::2] + rows[:, :, 1::2]) / 4, middle, coarse]


def empty_projection(shape: Shape) -> Projection:
    """Returns zeros in the shapes of a ResNet's projection."""
    assert isinstance(shape, resnet.Shape)
    widths = [
        (shape.channels(stage), min(n, shape.channels(stage))) for stage, n in _COMPONENTS.items()
    ]
    return [{"kernel": np.zeros(pair, "f"), "bias": np.zeros(pair[1], "f")} for pair in widths]


def fit_projection(
    shape: Shape, params: Weights, squares: Iterable[UInt8[np.ndarray, "side side 3"]]
) -> Projection:
    """Finds the principal components of a ResNet's maps, half whitened to a mean variance of 1."""
    assert isinstance(shape, resnet.Shape)
    variables = jax.device_put(shape.for_inference(params))
    maps_of = Program(_stage_maps, (0,), runs_long=True)
    samples = jax.device_get([maps_of(shape, variables, square[None]) for square in squares])
    projection = []
    for parts, count in zip(zip(*samples, strict=True), _COMPONENTS.values(), strict=True):
        rows = np.sqrt(np.concatenate([np.reshape(p, (-1, p.shape[-1])) for p in parts]))
        rows -= (mean := rows.mean(axis=0))
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        deviations = np.sqrt(variances[::-1][:count].clip(1e-4 * variances[-1] + 1e-12))
        kernel = axes[:, ::-1][:, :count] / np.sqrt(deviations * deviations.mean())
        projection.append({"kernel": kernel, "bias": -mean @ kernel})
    return projection
