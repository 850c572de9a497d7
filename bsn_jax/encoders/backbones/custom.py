"""A backbone that is the user's JAX function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones.backbone import Params, Variables
from bsn_jax.encoders.config import Precision
from bsn_jax.errors import InputError


class CustomBackbone(NamedTuple):
    """Wraps the function as a `Backbone`. Files keep only its name and a digest of its weights."""

    name: str
    digest: str
    function: Callable[[Params, Array], Array] | None = None
    patch: int = 1

    def parameter_shapes(self) -> Params:
        return None

    def for_inference(self, params: Params, precision: Precision = "float32") -> Variables:
        if not self.function:
            raise InputError(
                f"The backbone {self.name!r} is a function, which no file holds. Make the encoder "
                "again with Encoder.custom, and give the model what `bsn_jax.extract` returns."
            )
        return params

    def pooled(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        assert self.function
        if (rows := self.function(variables, images / 255)).shape[:-1] != images.shape[:1]:
            raise InputError(f"{self.name} must give a row for each image, not {rows.shape}.")
        return rows.astype(np.float32)

    def pooled_subject(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        return self.pooled(variables, images)


NO_BACKBONE = CustomBackbone("none", "")
"""An encoder that reads no pictures has this, so nothing is downloaded or stored."""
