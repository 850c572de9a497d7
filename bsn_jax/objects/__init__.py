"""Objects in video: shots, key frames, boxes, tracks and classes."""

from typing import TYPE_CHECKING, Any

from bsn_jax.video.extra import require_video_extra

if TYPE_CHECKING:
    from bsn_jax.objects.api import *  # noqa: F403

__all__ = ["Boxes", "Detector", "Tracker", "find_objects", "load_detector"]


def __getattr__(name: str) -> Any:
    # On first use, so that the commands can read the config without JAX or the extra.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_video_extra()
    from bsn_jax.objects import api

    return getattr(api, name)
