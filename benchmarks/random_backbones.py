"""Backbones of the real sizes with random weights, for benchmarks that download nothing."""

import math
from typing import NamedTuple

import numpy as np

from bsn_jax.encoders.backbones import dinov2, resnet
from bsn_jax.encoders.backbones.backbone import Backbone, Params


class RandomNetwork(NamedTuple):
    name: str
    backbone: Backbone
    params: Params
    tensors: dict[str, np.ndarray]
    """The same weights under PyTorch's names."""


def random_resnet(is_tiny: bool = False) -> RandomNetwork:
    """Makes a ResNet-18, or a narrow ResNet with one block in each stage."""
    name, width, depth = ("a tiny ResNet", 4, 1) if is_tiny else ("ResNet-18", 64, 2)
    rng, tensors = np.random.default_rng(0), {}

    def add(conv: str, norm: str, inputs: int, outputs: int, size: int) -> None:
        tensors[f"{conv}.weight"] = _kernel(rng, outputs, inputs, size, size)
        for key, mean in (("weight", 1), ("running_var", 1), ("bias", 0), ("running_mean", 0)):
            tensors[f"{norm}.{key}"] = _vector(rng, outputs, mean)

    add("conv1", "bn1", 3, inputs := width, 7)
    for stage in range(1, 5):
        outputs = width * 2 ** (stage - 1)
        for block in (f"layer{stage}.{index}" for index in range(depth)):
            add(f"{block}.conv1", f"{block}.bn1", inputs, outputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", outputs, outputs, 3)
            if inputs != outputs:
                add(f"{block}.downsample.0", f"{block}.downsample.1", inputs, outputs, 1)
            inputs = outputs
    return RandomNetwork(name, *resnet.from_tensors(name, {}, dict(tensors)), tensors)


def random_dinov2(is_tiny: bool = False) -> RandomNetwork:
    """Makes a DINOv2-small, or a narrow DINOv2 with one block."""
    name = "a tiny DINOv2" if is_tiny else "DINOv2-small"
    shape = dinov2.Shape(16, 1, 2, 64) if is_tiny else dinov2.Shape()
    rng, tensors = np.random.default_rng(0), {}

    def take(key: str, *sizes: int) -> np.ndarray:
        mean = 0 if key.endswith("bias") else 1
        tensors[key] = _kernel(rng, *sizes) if len(sizes) > 1 else _vector(rng, sizes[0], mean)
        return tensors[key]

    return RandomNetwork(name, shape, dinov2.build_params(shape, take), tensors)


def _kernel(rng: np.random.Generator, outputs: int, *inputs: int) -> np.ndarray:
    """Returns weights that keep the size of their input."""
    return rng.standard_normal((outputs, *inputs), np.float32) / math.sqrt(math.prod(inputs))


def _vector(rng: np.random.Generator, size: int, mean: float) -> np.ndarray:
    return rng.uniform(mean - 0.1, mean + 0.1, size).astype(np.float32)
