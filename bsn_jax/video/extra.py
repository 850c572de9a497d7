"""Whether the libraries of the `video` extra are there."""

import importlib.util

from bsn_jax.errors import InputError

_MODULES = ("av", "cv2", "huggingface_hub", "safetensors")
INSTALL = "In the clone of bsn-jax, run: pip install '.[video]'"


def has_video_extra() -> bool:
    return all(importlib.util.find_spec(name) for name in _MODULES)


def require_video_extra() -> None:
    if not has_video_extra():
        raise InputError(f"Reading videos and images needs the `video` extra. {INSTALL}")
