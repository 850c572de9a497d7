"""BSN (Boundary-Sensitive Network) in JAX: finds when things happen in video."""

from typing import TYPE_CHECKING, Any

from bsn_jax.errors import InputError

if TYPE_CHECKING:
    from bsn_jax.api import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # The names of `api` load on first use, so that `bsn evaluate` never imports JAX.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from bsn_jax import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "PEM",
    "TEM",
    "Config",
    "Curves",
    "Detections",
    "Encoder",
    "EncoderConfig",
    "InputError",
    "Model",
    "Proposals",
    "bsp_features",
    "candidates",
    "cover",
    "get_config",
    "greedy_nms",
    "iou",
    "load",
    "load_encoder",
    "soft_nms",
]
