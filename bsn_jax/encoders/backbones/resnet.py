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
from bsn_jax.encoders.backbones.backbone import (
    Head,
    Params,
    Variables,
    expects_imagenet,
    normalise,
    with_precision,
)
from bsn_jax.encoders.config import Precision
from bsn_jax.errors import InputError, some_of
from bsn_jax.platforms import on_cpu

_NORM_EPSILON = 1e-5
_PLAIN = re.compile(r"(tv_)?resnet\d+")
"""timm's variants, such as resnetblur50, may have the same tensors and yet compute otherwise."""
_MIN_WINOGRAD_CHANNELS = 32


class Shape(NamedTuple):
    """The network's sizes, which default to ResNet-18. It is a `TunableBackbone`."""

    depths: tuple[int, ...] = (2, 2, 2, 2)
    width: int = 64
    bottleneck: bool = False

    def channels(self, stage: int = 4) -> int:
        """Returns the width of the map after a stage, from 1 to 4."""
        return (4 if self.bottleneck else 1) * self.width * 2 ** (stage - 1)

    @property
    def patch(self) -> int:
        return 1

    def parameter_shapes(self, channels: int = 3) -> Params:
        image = jax.ShapeDtypeStruct((1, 32, 32, channels), np.float32)
        return jax.eval_shape(ResNet(self).init, jax.random.key(0), image)["params"]

    def for_inference(self, params: Params, precision: Precision = "float32") -> Variables:
        return for_inference(params, precision)

    def pooled(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        """Returns the roots of the last stage's means, which are sparse, then the third's means."""
        *_, third, last = stage_maps(self, variables, normalise(images))
        return jnp.concatenate([jnp.sqrt(last.mean(axis=(1, 2))), third.mean(axis=(1, 2))], axis=1)

    def pooled_subject(
        self, variables: Variables, images: UInt8[Array, "n h w 3"]
    ) -> Float[Array, "n channels"]:
        """Returns the third stage's means. With the last, a network learns its videos by heart."""
        return stage_maps(self, variables, normalise(images))[3].mean(axis=(1, 2))

    def with_input_channels(self, params: Params, channels: int) -> Params:
        """Averages the first convolution over the colours, and keeps the sum of its weights."""
        mean = np.mean(params["stage0"]["kernel"], axis=2, keepdims=True)
        kernel = np.repeat(mean * np.float32(3 / channels), channels, axis=2)
        return params | {"stage0": params["stage0"] | {"kernel": kernel}}

    def stages_before(self, params: Params, stage: int) -> Params:
        return {key: value for key, value in params.items() if stage_of(key) < stage}

    def embed(
        self, variables: Variables, x: Float[Array, "n h w channels"]
    ) -> Float[Array, "n features"]:
        return stage_maps(self, variables, x)[-1].mean(axis=(1, 2))

    def new_head(self, classes: int) -> Head:
        return new_head(self, classes)

    def class_logits(
        self, variables: Variables, head: Head, x: Float[Array, "n h w channels"]
    ) -> Float[Array, "n classes"]:
        return class_logits(self, variables, head, x)


class Conv(nn.Module):
    """A convolution in the type of its kernel, and a batch norm with ImageNet's statistics."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "n h w channels"]) -> Float[Array, "n _ _ features"]:
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        x = x.astype(kernel.dtype)
        if self.has_variable("winograd", "kernel"):
            x = winograd.convolve(x, self.get_variable("winograd", "kernel"))
        elif self.size == 1:
            x = x[:, :: self.stride, :: self.stride]
            x = (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
        else:
            padding, axes = [(self.size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            strides = self.stride, self.stride
            x = jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=axes)
        return (x * scale[None, None, None] + bias[None, None, None]).astype(x.dtype)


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


def stage_maps(
    shape: Shape, variables: Variables, x: Float[Array, "n h w channels"]
) -> list[Array]:
    """Returns the map after the stem and after each stage, in float32 at any precision."""
    return [
        part.astype(jnp.float32) for part in cast(list[Array], ResNet(shape).apply(variables, x))
    ]


def new_head(shape: Shape, classes: int) -> Head:
    return {"kernel": jnp.zeros((shape.channels(), classes)), "bias": jnp.zeros(classes)}


def class_logits(
    shape: Shape, variables: Variables, head: Head, x: Float[Array, "n h w channels"]
) -> Float[Array, "n classes"]:
    return shape.embed(variables, x) @ head["kernel"] + head["bias"][None]


def stage_of(name: str) -> int:
    """Returns the stage that a top-level key of the weights belongs to."""
    return int(name.removeprefix("stage")[0])


def for_inference(params: Params, precision: Precision = "float32") -> Variables:
    """Returns the variables for `stage_maps`, with kernels in the form that is quickest here.

    Winograd's form is only for float32 on a CPU. An accelerator's library chooses an algorithm
    itself, and with fewer bits, as in TF32 or bfloat16, the transform would magnify the rounding.
    """
    uses_winograd = on_cpu() and precision == "float32"
    transformed = {
        path: winograd.transform(np.asarray(kernel))
        for path, kernel in flatten_dict(params).items()
        if uses_winograd
        and kernel.shape[:2] == (3, 3)
        and kernel.shape[2] >= _MIN_WINOGRAD_CHANNELS
        and not _is_strided(params, path)
    }
    return {"params": with_precision(params, precision), "winograd": unflatten_dict(transformed)}


def _is_strided(params: Params, path: tuple[str, ...]) -> bool:
    block, layer, _ = path
    strided = "conv2" if "conv3" in params[block] else "conv1"
    return stage_of(block) > 1 and block.endswith("_0") and layer == strided


def _max_pool(x: Float[Array, "n h w channels"]) -> Float[Array, "n _ _ channels"]:
    """Takes the maximum over 3 × 3 at stride 2. The values must not be negative."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = [padded[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3)]
    return functools.reduce(jnp.maximum, taps)


def from_tensors(
    name: str, config: Mapping[str, Any], tensors: dict[str, np.ndarray]
) -> tuple[Shape, dict[str, Any]]:
    """Makes the network from tensors under timm's or torchvision's names, and uses them up.

    `config` may be empty, and `name` is for messages.
    """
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
