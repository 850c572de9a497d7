"""A `Source` that decodes videos, and each of them once for all its regions."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bsn_jax.data.features.sources import Loaded, Source
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip
from bsn_jax.media.regions import videos_of_regions

SOURCE_NAME = "The videos"


def video_source(
    clips: Mapping[str, Clip], load_all: Callable[[dict[str, Clip]], list[Loaded]], **fields: Any
) -> Source:
    """Makes a source of videos.

    Args:
        clips: The videos and regions, by id.
        load_all: It gives the inputs of some regions of one video, or of a video alone.
        **fields: Further fields of the source.
    """
    from bsn_jax.media.decoding import with_rate

    groups: dict[str, list[str]] = {}
    waiting: dict[str, Loaded | InputError] = {}

    @contextlib.contextmanager
    def together(names: list[str]) -> Iterator[None]:
        groups.update(dict.fromkeys(names, names))
        try:
            yield
        finally:
            for name in names:
                groups.pop(name, None)
                waiting.pop(name, None)

    def load(name: str, timing: Timing, _: object) -> Loaded:
        if name not in waiting:
            names = groups.get(name, [name])
            try:
                group = {other: with_rate(clips[other], timing) for other in names}
                waiting.update(zip(names, load_all(group), strict=True))
            except InputError as error:
                waiting.update(dict.fromkeys(names, error))
        if isinstance(loaded := waiting.pop(name), InputError):
            raise loaded
        return loaded

    return Source(
        "features",
        SOURCE_NAME,
        list(clips),
        load,
        lambda name: str(clips[name].path),
        is_timed=True,
        is_video=True,
        video_of_region=videos_of_regions(clips),
        together=together,
        **fields,
    )
