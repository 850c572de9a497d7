"""What the encoder needs of an image network. Each network has a file with one such class."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.errors import InputError

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@runtime_checkable
class Backbone(Protocol):
    """A network without its weights. It is hashable, so that it can be static under `jit`."""

    @property
    def patch(self) -> int:
        """The sides of its images are multiples of this."""

    def for_inference(self, params: Any) -> Any:
        """The variables for `pooled`, in the form that is quickest here."""

    def pooled(self, variables: Any, images: UInt8[Array, "n h w 3"]) -> Float[Array, "n channels"]:
        """One row of features for each RGB image."""


class CustomBackbone(NamedTuple):
    """A user's own function. Files keep only its name and a digest of its weights."""

    name: str
    digest: str
    function: Callable[[Any, Array], Array] | None = None
    patch: int = 1

    def for_inference(self, params: Any) -> Any:
        if not self.function:
            raise InputError(
                f"The backbone {self.name!r} is a function, which no file holds. Make the encoder "
                "again with Encoder.custom, and give the model what `bsn_jax.extract` returns."
            )
        return params

    def pooled(self, variables: Any, images: UInt8[Array, "n h w 3"]) -> Float[Array, "n channels"]:
        assert self.function
        if (rows := self.function(variables, images / 255)).shape[:-1] != images.shape[:1]:
            raise InputError(f"{self.name} must give a row for each image, not {rows.shape}.")
        return rows.astype(np.float32)


def normalise(images: UInt8[Array, "n h w 3"]) -> Float[Array, "n h w 3"]:
    """RGB as networks that were trained on ImageNet expect it."""
    return (images / 255 - _MEAN[None, None, None]) / _DEVIATION[None, None, None]


def expects_imagenet(config: dict[str, Any]) -> bool:
    """Whether timm's `pretrained_cfg` normalises images as `normalise` does."""
    pairs = ("mean", _MEAN), ("std", _DEVIATION)
    return all(np.allclose(config.get(key, usual), usual, atol=1e-3) for key, usual in pairs)
