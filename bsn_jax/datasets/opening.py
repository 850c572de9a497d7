"""Opens the inputs and the annotations that a caller names, for `Dataset.open`."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from bsn_jax.data.annotations.columns import check_roles
from bsn_jax.data.annotations.context import Context
from bsn_jax.data.annotations.reading import read_annotations
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.folders import open_source
from bsn_jax.data.features.sources import Source
from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.data.ids import match_ids, video_in
from bsn_jax.data.timing import UNKNOWN, FrameTimes, Timing
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip, require_video_extra
from bsn_jax.media.recordings import find_recordings

PathNames = PathName | Sequence[PathName]


class Inputs(NamedTuple):
    """Either a source of features or curves, or videos, or neither."""

    source: Source | None
    clips: Mapping[str, Clip]
    is_one_video: bool = False
    """Whether the caller named one video, and not a folder that happens to hold only one."""


class Annotations(NamedTuple):
    """The annotated videos of some files, and what their readers had to say."""

    videos: list[Video]
    origin: AnyPath | str
    """The name of the files in messages."""
    paths: tuple[AnyPath, ...]
    notes: tuple[str, ...]


def open_inputs(
    features: PathNames | None,
    curves: PathName | None,
    videos: PathNames | None,
    audio: PathNames | None,
) -> Inputs:
    """Finds the inputs of the one kind that is given, without reading them."""
    if sum(map(bool, (features, curves, videos or audio))) > 1:
        last = "videos" if videos or not audio else "audio"
        raise InputError(f"Give only one of `features=`, `curves=` and `{last}=`.")
    if recordings := videos or audio:
        require_video_extra()
        path, clips = _as_paths(recordings)[0], find_recordings(videos, audio)
        is_named = not path.is_dir() or any(clip.path == path for clip in clips.values())
        return Inputs(None, clips, len(clips) == 1 and is_named)
    if not (names := features or curves):
        return Inputs(None, {})
    source = open_source("features" if features else "curves", *(paths := _as_paths(names)))
    return Inputs(source, {}, len(source.ids) == 1 and not paths[0].is_dir())


def open_annotations(
    names: PathNames, columns: Mapping[str, str | int], fps: float | None, clips: Mapping[str, Clip]
) -> Annotations:
    """Reads annotations. The videos give the times of any that count frames."""

    @functools.cache
    def clip_id(name: str) -> str | None:
        """Finds the video itself or, for a region's id, the video that it is in."""
        found = (n if n in clips else match_ids([n], clips).get(n) for n in (name, video_in(name)))
        return next(filter(None, found), None)

    @functools.cache
    def declared(stored: str | None) -> Timing:
        return header_timing(clips[stored]) if stored else UNKNOWN

    @functools.cache
    def timestamps(stored: str | None) -> FrameTimes | None:
        if not stored:
            return None
        from bsn_jax.media.timestamps import frame_times

        return frame_times(clips[stored])

    paths = _as_paths(names)
    context = Context(
        check_roles(columns), fps, lambda n: declared(clip_id(n)), lambda n: timestamps(clip_id(n))
    )
    videos = read_annotations(paths, context)
    origin = paths[0] if len(paths) == 1 else " with ".join(map(str, paths))
    return Annotations(videos, origin, paths, tuple(dict.fromkeys(context.notes)))


def header_timing(clip: Clip) -> Timing:
    """Returns the duration and the frame rate that a video's file declares."""
    from bsn_jax.media.decoding import declared_timing

    return declared_timing(clip)


def header_sample_rate(clip: Clip) -> int | None:
    from bsn_jax.media.decoding import declared_sample_rate

    return declared_sample_rate(clip)


def _as_paths(names: PathNames) -> tuple[AnyPath, ...]:
    several = isinstance(names, Sequence) and not isinstance(names, str)
    return tuple(map(as_path, cast(Sequence[PathName], names if several else [names])))
