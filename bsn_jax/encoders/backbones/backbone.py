"""The interface of the image networks. Each network has a file with one class that fits it."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.config import Precision

Params = Any
"""A tree of weights, as it is trained and stored."""
Variables = Any
"""The weights in the form that `Backbone.for_inference` gives them."""
Head = dict[str, Any]
"""The `kernel` and the `bias` of a layer that scores classes."""
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@runtime_checkable
class Backbone(Protocol):
    """A network without its weights. It is hashable, so that it can be static under `jit`."""

    @property
    def patch(self) -> int:
        """The sides of its images are multiples of this."""

    def _asdict(self) -> dict[str, Any]:
        """Returns the fields that make this network again."""

    def parameter_shapes(self) -> Params:
        """Returns a tree with the shapes of the weights that a file holds."""

    def for_inference(self, params: Params, precision: Precision = "float32") -> Variables:
        """Puts the weights in the form that is quickest here. They then decide the precision."""

    def pooled(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        """Returns one row of features for each RGB image."""

    def pooled_subject(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        """Returns the same for framed subjects, from the layer that best carries to new scenes."""


@runtime_checkable
class TunableBackbone(Backbone, Protocol):
    """A backbone that can be fine-tuned, and that can read other channels than RGB."""

    def parameter_shapes(self, channels: int = 3) -> Params:
        """Returns the shapes of the weights for an input with this number of channels."""

    def with_input_channels(self, params: Params, channels: int) -> Params:
        """Returns weights whose first layer treats this number of input channels all alike."""

    def stages_before(self, params: Params, stage: int) -> Params:
        """Returns the top-level entries of the weights that belong to earlier stages."""

    def embed(
        self, variables: Variables, x: Float[Array, "n h w channels"]
    ) -> Float[Array, "n features"]:
        """Returns the mean of the last stage, for an input that is normalised already."""

    def new_head(self, classes: int) -> Head:
        """Returns an untrained layer from the features of `embed` to the classes."""

    def class_logits(
        self, variables: Variables, head: Head, x: Float[Array, "n h w channels"]
    ) -> Float[Array, "n classes"]:
        """Applies the head to the features of `embed`."""


def with_precision(params: Params, precision: Precision) -> Params:
    """Casts the kernels. Biases, scales and embeddings cost little, and so stay in float32."""

    def cast(path: tuple[Any, ...], leaf: Any) -> Any:
        return leaf.astype(jnp.dtype(precision), copy=False) if path[-1].key == "kernel" else leaf

    return jax.tree.map_with_path(cast, params)


def normalise(images: UInt8[Array, "n h w 3"]) -> Float[Array, "n h w 3"]:
    """Scales RGB as networks that were trained on ImageNet expect it."""
    return (images / 255 - _MEAN[None, None, None]) / _DEVIATION[None, None, None]


def expects_imagenet(config: Mapping[str, Any]) -> bool:
    """Says whether timm's `pretrained_cfg` normalises images as `normalise` does."""
    pairs = ("mean", _MEAN), ("std", _DEVIATION)
    return all(np.allclose(config.get(key, usual), usual, atol=1e-3) for key, usual in pairs)
