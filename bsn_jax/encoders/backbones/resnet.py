"""ResNet v1.5 (He et al., CVPR 2016), as timm and torchvision build it."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones import winograd
from bsn_jax.encoders.backbones.backbone import expects_imagenet, normalise
from bsn_jax.errors import InputError, some_of

_NORM_EPSILON = 1e-5
_PLAIN = re.compile(r"(tv_)?resnet\d+")
"""timm's variants, such as resnetblur50, may have the same tensors and yet compute otherwise."""
_WINOGRAD_FROM = 32
"""Channels."""


class Shape(NamedTuple):
    """The network's sizes. It is a `Backbone`."""

    depths: tuple[int, ...] = (2, 2, 2, 2)
    width: int = 64
    bottleneck: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Shape":
        """From its fields in JSON."""
        return cls(tuple(stored["depths"]), stored["width"], stored["bottleneck"])

    def channels(self, stage: int = 4) -> int:
        return (4 if self.bottleneck else 1) * self.width * 2 ** (stage - 1)

    @property
    def patch(self) -> int:
        return 1

    def parameter_shapes(self, channels: int = 3) -> Any:
        image = jax.ShapeDtypeStruct((1, 32, 32, channels), np.float32)
        return jax.eval_shape(ResNet(self).init, jax.random.key(0), image)["params"]

    def for_inference(self, params: Any) -> Any:
        return for_inference(params)

    def pooled(self, variables: Any, images: UInt8[Array, "n h w 3"]) -> Float[Array, "n channels"]:
        """The means of the last two stages. The last one's are sparse, so it gives their roots."""
        *_, third, last = stage_maps(self, variables, normalise(images))
        return jnp.concatenate([jnp.sqrt(last.mean(axis=(1, 2))), third.mean(axis=(1, 2))], axis=1)


class Conv(nn.Module):
    """A convolution and its batch norm, whose statistics stay those of ImageNet."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "n h w channels"]) -> Float[Array, "n _ _ features"]:
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.has_variable("winograd", "kernel"):
            x = winograd.convolve(x, self.get_variable("winograd", "kernel"))
        elif self.size == 1:
            x = x[:, :: self.stride, :: self.stride]
            x = (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
        else:
            padding, axes = [(self.size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            strides = self.stride, self.stride
            x = jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=axes)
        return x * scale[None, None, None] + bias[None, None, None]


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Float[Array, "n h w channels"]) -> Float[Array, "n _ _ features"]:
        layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        if self.bottleneck:
            layers = [(self.width, 1, 1), layers[0], (4 * self.width, 1, 1)]
        branch = x
        for number, layer in enumerate(layers, start=1):
            branch = Conv(*layer, name=f"conv{number}")(nn.relu(branch) if number > 1 else x)
        if branch.shape != x.shape or self.stride > 1:
            x = Conv(branch.shape[-1], 1, self.stride, name="shortcut")(x)
        return nn.relu(x + branch)


class ResNet(nn.Module):
    """Gives the map after each stage. The stem, stage 0, has stride 4, and stage 4 has 32."""

    shape: Shape = Shape()

    @nn.compact
    def __call__(self, x: Float[Array, "n h w channels"]) -> list[Array]:
        maps = [x := _max_pool(nn.relu(Conv(self.shape.width, 7, 2, name="stage0")(x)))]
        for stage, depth in enumerate(self.shape.depths, start=1):
            for index in range(depth):
                width = self.shape.width * 2 ** (stage - 1)
                stride = 2 if stage > 1 and index == 0 else 1
                x = Block(width, stride, self.shape.bottleneck, name=f"stage{stage}_{index}")(x)
            maps.append(x)
        return maps


def stage_maps(shape: Shape, variables: Any, x: Float[Array, "n h w channels"]) -> list[Array]:
    return cast(list[Array], ResNet(shape).apply(variables, x))


def pooled(shape: Shape, variables: Any, x: Float[Array, "n h w channels"]) -> Float[Array, "n _"]:
    return stage_maps(shape, variables, x)[-1].mean(axis=(1, 2))


def new_head(shape: Shape, classes: int) -> dict[str, Array]:
    return {"kernel": jnp.zeros((shape.channels(), classes)), "bias": jnp.zeros(classes)}


def class_logits(
    shape: Shape, variables: Any, head: Any, x: Float[Array, "n h w channels"]
) -> Float[Array, "n classes"]:
    return pooled(shape, variables, x) @ head["kernel"] + head["bias"][None]


def stage_of(name: str) -> int:
    """Of a top-level key of the parameters."""
    return int(name.removeprefix("stage")[0])


def for_inference(params: Any) -> dict[str, Any]:
    """The variables for `ResNet.apply`, with kernels in the form that is quickest here."""
    transformed = {
        path: winograd.transform(np.asarray(kernel))
        for path, kernel in flatten_dict(params).items()
        if jax.default_backend() == "cpu"
        and kernel.shape[:2] == (3, 3)
        and kernel.shape[2] >= _WINOGRAD_FROM
        and not _is_strided(params, path)
    }
    return {"params": params, "winograd": unflatten_dict(transformed)}


def _is_strided(params: Any, path: tuple[str, ...]) -> bool:
    block, layer, _ = path
    strided = "conv2" if "conv3" in params[block] else "conv1"
    return stage_of(block) > 1 and block.endswith("_0") and layer == strided


def _max_pool(x: Float[Array, "n h w channels"]) -> Float[Array, "n _ _ channels"]:
    """3 × 3 at stride 2, of values that are not negative."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = [padded[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3)]
    return functools.reduce(jnp.maximum, taps)


def from_tensors(
    name: str, config: Mapping[str, Any], tensors: dict[str, np.ndarray]
) -> tuple[Shape, dict[str, Any]]:
    """From tensors under timm's or torchvision's names, which it uses up. `config` may be empty."""
    kind = config.get("architecture") or config.get("model_type")
    if kind and not _PLAIN.fullmatch(str(kind)):
        raise _no_resnet(name, f"its config says {kind!r}")
    if not expects_imagenet(config.get("pretrained_cfg", {})):
        raise _no_resnet(name, "it takes images with another mean or deviation than ImageNet's")
    try:
        shape = _shape_of(tensors)
        wanted = flatten_dict(shape.parameter_shapes())
        params: dict[tuple[str, ...], np.ndarray] = {}
        for layer in dict.fromkeys(path[:-1] for path in wanted):
            params |= {(*layer, key): value for key, value in _take(tensors, layer).items()}
    except (KeyError, ValueError) as error:
        raise _no_resnet(name, f"it has no fitting {error}") from None
    # Variants such as SE-ResNet have all of a ResNet's tensors, and more.
    if extra := [key for key in tensors if not re.search(r"^fc\.|num_batches_tracked$", key)]:
        raise _no_resnet(name, f"it also has {some_of(extra, 3)}")
    if odd := [path for path, leaf in wanted.items() if params[path].shape != leaf.shape]:
        raise _no_resnet(name, f"{'/'.join(odd[0])} has shape {params[odd[0]].shape}")
    return shape, unflatten_dict(params)


def _shape_of(tensors: Mapping[str, np.ndarray]) -> Shape:
    depths = [
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv1\.weight", key)) for key in tensors)
        for stage in range(1, 5)
    ]
    if 0 in depths:
        raise KeyError(f"layer{depths.index(0) + 1}")
    return Shape(tuple(depths), len(tensors["conv1.weight"]), "layer1.0.conv3.weight" in tensors)


def _take(tensors: dict[str, np.ndarray], layer: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Removes one convolution and its batch norm from the tensors."""
    conv, norm = "conv1", "bn1"
    if layer != ("stage0",):
        block = layer[0].replace("stage", "layer").replace("_", ".")
        conv, norm = f"{block}.{layer[1]}", f"{block}.{layer[1].replace('conv', 'bn')}"
        if layer[1] == "shortcut":
            conv, norm = f"{block}.downsample.0", f"{block}.downsample.1"
    weight, bias, mean, variance = (
        tensors.pop(f"{norm}.{key}").astype(np.float64)
        for key in ("weight", "bias", "running_mean", "running_var")
    )
    scale = weight / np.sqrt(variance + _NORM_EPSILON)
    kernel = tensors.pop(f"{conv}.weight").transpose(2, 3, 1, 0)
    parts = {"kernel": kernel, "scale": scale, "bias": bias - mean * scale}
    return {key: np.ascontiguousarray(value, np.float32) for key, value in parts.items()}


def _no_resnet(name: str, reason: str) -> InputError:
    return InputError(
        f"{name} is no plain ResNet with timm's or torchvision's names: {reason}. "
        "Give one such as timm/resnet18.a1_in1k."
    )
