"""DINOv2 (Oquab et al., TMLR 2024): a vision transformer, as `transformers` stores it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones.attention import attention
from bsn_jax.encoders.backbones.backbone import Params, Variables, normalise, with_precision
from bsn_jax.encoders.config import Precision
from bsn_jax.errors import InputError, some_of

_REQUIRED = {"model_type": "dinov2", "hidden_act": "gelu", "use_swiglu_ffn": False}
"""What `config.json` must say. Variants that differ here compute something else."""
_CUBIC = -0.75
"""The parameter of PyTorch's cubic kernel. `jax.image.resize` has −0.5."""


class Shape(NamedTuple):
    """The network's sizes, which default to `facebook/dinov2-small`. It is a `Backbone`."""

    width: int = 384
    depth: int = 12
    heads: int = 6
    mlp_width: int = 1536
    patch: int = 14
    positions: int = 37
    """The patches along a side of the images that it was trained on."""
    epsilon: float = 1e-6

    def parameter_shapes(self) -> Params:
        return build_params(self, lambda _, *sizes: np.zeros(sizes, np.float32))

    def for_inference(self, params: Params, precision: Precision = "float32") -> Variables:
        return with_precision(params, precision)

    def pooled(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        """Returns the class token, followed by the mean of the patches' tokens."""
        outputs = tokens(self, variables, normalise(images))
        return jnp.concatenate([outputs[:, 0], outputs[:, 1:].mean(axis=1)], axis=1)

    def pooled_subject(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        return self.pooled(variables, images)


def tokens(
    shape: Shape, params: Variables, x: Float[Array, "n h w 3"]
) -> Float[Array, "n tokens width"]:
    """Returns the class token and then the patches' tokens, row by row, after the last norm.

    The images are normalised as for ImageNet, and their sides are multiples of `shape.patch`.
    Products are in the type of the kernels. The norms and the residual sums stay in float32.
    """
    embedded = _embedded(shape, params, x)
    # A CPU multiplies one tall matrix faster than a batch of short ones.
    rows = embedded.reshape(-1, shape.width)
    for block in params["blocks"]:
        rows += _attention(shape, block, _norm(shape, block["norm1"], rows), len(x))
        hidden = _dense(block["fc1"], _norm(shape, block["norm2"], rows))
        rows += _dense(block["fc2"], hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)
    return _norm(shape, params["norm"], rows).reshape(embedded.shape)


def _embedded(
    shape: Shape, params: Variables, x: Float[Array, "n h w 3"]
) -> Float[Array, "n tokens width"]:
    (n, height, width, _), side = x.shape, shape.patch
    if height % side or width % side or not height * width:
        raise InputError(f"DINOv2 takes sides that are multiples of {side}, not {width}×{height}.")
    rows, columns = height // side, width // side
    patches = x.reshape(n, rows, side, columns, side, 3).swapaxes(2, 3)
    patches = _dense(params["patches"], patches.reshape(n * rows * columns, -1))
    down, across = (_bicubic(shape.positions, size) for size in (rows, columns))
    positions = jnp.einsum("ai,bj,ijc->abc", down, across, params["positions"], precision="highest")
    patches = patches.reshape(n, -1, shape.width) + positions.reshape(1, -1, shape.width)
    first = jnp.broadcast_to(params["class_token"], (n, 1, shape.width))
    return jnp.concatenate([first, patches], axis=1)


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Resamples an axis as PyTorch does: by pixel centres, with its ends repeated, unsmoothed."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)[None]
    d = np.abs(taps - centres)
    near, far = ((_CUBIC + 2) * d - _CUBIC - 3) * d**2 + 1, _CUBIC * (d - 1) * (d - 2) ** 2
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), np.where(d <= 1, near, far))
    return matrix


def _attention(
    shape: Shape, block: Params, rows: Float[Array, "rows width"], images: int
) -> Float[Array, "rows width"]:
    by_head = images, -1, shape.heads, shape.width // shape.heads
    query, key, value = (
        _dense(block[name], rows).astype(block[name]["kernel"].dtype).reshape(by_head)
        for name in ("query", "key", "value")
    )
    return _dense(block["output"], attention(query, key, value).reshape(rows.shape))


def _dense(layer: Params, rows: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
    return rows.astype(layer["kernel"].dtype) @ layer["kernel"] + layer["bias"][None]


def _norm(
    shape: Shape, layer: Params, rows: Float[Array, "rows width"]
) -> Float[Array, "rows width"]:
    rows = rows - rows.mean(axis=1, keepdims=True)
    factor = jax.lax.rsqrt((rows * rows).mean(axis=1, keepdims=True) + shape.epsilon)
    return rows * factor * layer["scale"][None] + layer["bias"][None]


def from_tensors(
    name: str, config: Mapping[str, Any], tensors: Mapping[str, np.ndarray]
) -> tuple[Shape, dict[str, Any]]:
    """Makes the network that a `config.json` and its tensors describe. `name` is for messages."""
    rest = dict(tensors)

    def take(key: str, *sizes: int) -> np.ndarray:
        if (tensor := rest.pop(key)).shape != sizes:
            raise KeyError(key)
        return tensor.astype(np.float32)

    try:
        if odd := [key for key, value in _REQUIRED.items() if config[key] != value]:
            raise _no_dinov2(name, f"its {odd[0]} is {config[odd[0]]!r}")
        shape = _shape_of(config)
        params = build_params(shape, take)
    except (KeyError, TypeError) as error:
        raise _no_dinov2(name, f"it has no fitting {error}") from None
    if extra := [key for key in rest if key != "embeddings.mask_token"]:
        raise _no_dinov2(name, f"it also has {some_of(extra, 3)}")
    return shape, params


def _shape_of(config: Mapping[str, Any]) -> Shape:
    width, patch = config["hidden_size"], config["patch_size"]
    return Shape(
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        mlp_width=int(width * config["mlp_ratio"]),
        patch=patch,
        positions=config["image_size"] // patch,
        epsilon=config["layer_norm_eps"],
    )


def build_params(shape: Shape, take: Callable[..., np.ndarray]) -> dict[str, Any]:
    """Builds the weights from `take`, which returns a tensor for its name and sizes.

    Each layer scale is multiplied into the layer before it.
    """
    width, side = shape.width, shape.patch

    def norm(layer: str) -> dict[str, np.ndarray]:
        return {"scale": take(f"{layer}.weight", width), "bias": take(f"{layer}.bias", width)}

    def dense(layer: str, inputs: int, outputs: int, scale: Any = 1) -> dict[str, np.ndarray]:
        kernel = np.ascontiguousarray(take(f"{layer}.weight", outputs, inputs).T * scale)
        return {"kernel": kernel, "bias": take(f"{layer}.bias", outputs) * scale}

    def block(at: str) -> dict[str, Any]:
        first, second = (take(f"{at}.layer_scale{number}.lambda1", width) for number in (1, 2))
        return {
            "norm1": norm(f"{at}.norm1"),
            "query": dense(f"{at}.attention.attention.query", width, width),
            "key": dense(f"{at}.attention.attention.key", width, width),
            "value": dense(f"{at}.attention.attention.value", width, width),
            "output": dense(f"{at}.attention.output.dense", width, width, first),
            "norm2": norm(f"{at}.norm2"),
            "fc1": dense(f"{at}.mlp.fc1", width, shape.mlp_width),
            "fc2": dense(f"{at}.mlp.fc2", shape.mlp_width, width, second),
        }

    projection = "embeddings.patch_embeddings.projection"
    kernel = take(f"{projection}.weight", width, 3, side, side).transpose(2, 3, 1, 0)
    positions = take("embeddings.position_embeddings", 1, 1 + shape.positions**2, width)[0]
    return {
        "patches": {"kernel": kernel.reshape(-1, width), "bias": take(f"{projection}.bias", width)},
        "class_token": take("embeddings.cls_token", 1, 1, width)[0, 0] + positions[0],
        "positions": positions[1:].reshape(shape.positions, shape.positions, width),
        "blocks": [block(f"encoder.layer.{index}") for index in range(shape.depth)],
        "norm": norm("layernorm"),
    }


def _no_dinov2(name: str, reason: str) -> InputError:
    return InputError(
        f"{name} is no plain DINOv2 with the names that `transformers` uses: {reason}. "
        "Give one such as facebook/dinov2-small."
    )
