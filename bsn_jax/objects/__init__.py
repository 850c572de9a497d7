"""Objects in video: shots, key frames, boxes, tracks and classes."""

from typing import TYPE_CHECKING, Any

from bsn_jax.data.boxes import Boxes
from bsn_jax.media.clips import require_video_extra
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.objects.evaluation import evaluate
from bsn_jax.objects.formats.image_sets import ImageSet

if TYPE_CHECKING:
    from bsn_jax.objects.api import *  # noqa: F403

__all__ = [
    "Boxes",
    "Detector",
    "ImageSet",
    "ObjectsConfig",
    "Tracker",
    "evaluate",
    "find_all_objects",
    "find_all_shots",
    "find_objects",
    "get_config",
    "load_detector",
    "train",
    "train_and_evaluate",
    "write_objects",
]


def __getattr__(name: str) -> Any:
    # These load on first use, so that scoring needs neither JAX nor the extra.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_video_extra()
    from bsn_jax.objects import api

    return getattr(api, name)
