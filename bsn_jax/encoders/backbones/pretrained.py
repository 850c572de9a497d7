"""Finds a pretrained network's files, on Hugging Face or on disk, and tells which network it is."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from bsn_jax.data.files import AnyPath, as_path, on_disk, read_json
from bsn_jax.encoders.backbones import dinov2, resnet
from bsn_jax.errors import InputError

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"


def load_backbone(name: str) -> tuple[resnet.Shape | dinov2.Shape, dict[str, Any]]:
    """Loads a model from Hugging Face, from a folder with its files, or from a safetensors file."""
    config, tensors = _read(name)
    network = dinov2 if config.get("model_type", "").startswith("dinov2") else resnet
    return network.from_tensors(name, config, tensors)


def _read(name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path: AnyPath = as_path(name)
    if not path.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)", name):
        described, path = (_download(name, file) for file in (_CONFIG, _WEIGHTS))
        config = read_json(described)
    else:
        path = path / _WEIGHTS if path.is_dir() else path
        beside = path.with_name(_CONFIG)
        config = read_json(beside) if path.name == _WEIGHTS and beside.exists() else {}
    if not isinstance(config, dict):
        raise InputError(f"The {_CONFIG} of {name} describes no model.")
    try:
        with on_disk(path) as local:
            return config, load_file(local)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path} as a safetensors file: {error}") from None


def _download(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Cluster nodes often have no way out, and asking first would cost them a timeout.
    if isinstance(cached := try_to_load_from_cache(name, file), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # The hub passes on the errors of its HTTP client.
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot download {name} from Hugging Face: {reason} Check the name, or fetch its "
            f"{_WEIGHTS} and {_CONFIG} elsewhere, and give their folder as the backbone."
        ) from None
