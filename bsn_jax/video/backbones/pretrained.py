"""ResNet weights from Hugging Face or a safetensors file, under timm's and torchvision's names."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bsn_jax.data.files import as_path, on_disk
from bsn_jax.errors import InputError, some_of
from bsn_jax.video.backbones.resnet import ResNet, Shape

_NORM_EPSILON = 1e-5


def load_resnet(name: str) -> tuple[Shape, dict[str, Any]]:
    """`name` is a file, a folder with `model.safetensors`, or a model on Hugging Face."""
    tensors = _read(name)
    try:
        shape = _shape_of(tensors)
        wanted = flatten_dict(parameter_shapes(shape))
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


def parameter_shapes(shape: Shape, channels: int = 3) -> Any:
    image = jax.ShapeDtypeStruct((1, 32, 32, channels), np.float32)
    return jax.eval_shape(ResNet(shape).init, jax.random.key(0), image)["params"]


def _read(name: str) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = as_path(name)
    if path.is_dir():
        path = path / "model.safetensors"
    elif not path.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)", name):
        path = _download(name)
    try:
        with on_disk(path) as local:
            return load_file(local)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path} as a safetensors file: {error}") from None


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Cluster nodes often have no way out, and asking first would cost them a timeout.
    if isinstance(cached := try_to_load_from_cache(name, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The hub passes on the errors of its HTTP client.
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot download {name} from Hugging Face: {reason} Check the name, or fetch its "
            "model.safetensors elsewhere and give that file as the backbone."
        ) from None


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
