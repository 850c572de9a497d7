"""Videos before they are decoded: files, folders of frames, and arrays."""

import dataclasses
import hashlib
import importlib.util
import io
import logging
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bsn_jax.data.files import (
    AnyPath,
    PathName,
    as_path,
    files_under,
    size_and_time,
    visible_children,
)
from bsn_jax.data.ids import VIDEO_ENDINGS, told_apart
from bsn_jax.data.regions import Region
from bsn_jax.errors import InputError, some_of

log = logging.getLogger(__name__)

IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


Picture = AnyPath | np.ndarray
"""An image's file, or its RGB pixels."""
_FEWEST_FRAMES_BESIDE_VIDEOS, _NUMBERED_SHARE = 10, 0.6
_FLOW = re.compile(r"flow[xy]?(?![a-z])|(^|[_-])[xyuv][_-]?#|#[_-]?[xyuv]\.", re.IGNORECASE)
_PIPE = Path("-")
_MODULES = ("av", "cv2", "huggingface_hub", "safetensors")
INSTALL = "In the clone of bsn-jax, run: pip install '.[video]'"


@dataclasses.dataclass(frozen=True)
class Clip:
    """A video file, a folder of frames, an image, or frames in memory; with sound, or only that."""

    path: AnyPath
    """For frames in memory, this is only a name."""
    fps: float | None = None
    """The rate of separate frames, or of a raw stream. Other video files carry their times."""
    frames: tuple[Picture, ...] = ()
    """The frames in order. This is empty if the path alone says what the video is."""
    region: Region | None = None
    """The part of the picture that is read, if not all of it."""
    speed: float = 1.0
    """The video plays at this share of real speed. Its frames are read in real time."""
    sound: AnyPath | None = None
    """The file whose sound is read, which may be the video. Without it, no sound is read."""
    has_pictures: bool = True
    """Without pictures, the path is that of the sound."""

    @property
    def is_piped(self) -> bool:
        """Whether it is standard input or a named pipe, which can be read only once."""
        path = self.path
        return not self.frames and (path == _PIPE or (isinstance(path, Path) and path.is_fifo()))

    def whole(self) -> "Clip":
        """Returns the video of which this is a region."""
        return dataclasses.replace(self, region=None)

    def images(self) -> list[Picture]:
        """Returns the frames in order, with file 9 before file 10. A video file gives none."""
        if self.frames:
            return list(self.frames)
        if not self.has_pictures:
            return []
        files = visible_children(self.path) if self.path.is_dir() else [self.path]
        if len(sequences := _sequences(list(filter(_is_image, files)))) > 1:
            raise InputError(
                f"{self.path} holds several videos: {some_of(sequences)}. Give each its own folder."
            )
        return [*next(iter(sequences.values()), ())]

    def files(self) -> list[AnyPath]:
        """Returns the files that the video is read from."""
        return [part for part in self._parts() if not isinstance(part, np.ndarray)]

    def _parts(self) -> list[Picture]:
        parts = self.images() or [self.path]
        if self.sound and self.sound != self.path and self.sound.exists():
            parts.append(self.sound)
        return parts

    def stamp(self) -> str:
        """Returns a hash of the files' sizes and times, which is quick and changes on writing."""
        if self.is_piped:
            raise InputError("Only `detect` and `propose` read a live stream. Give a file.")
        facts = [size_and_time(file) for file in self.files()]
        text = repr([self.fps, *facts])
        return self.qualified(hashlib.sha256(text.encode()).hexdigest() if facts else self.digest())

    def digest(self) -> str:
        """Returns a hash of the content and the frame rate, for which every file is read."""
        digest = hashlib.sha256(repr(self.fps).encode())
        for part in self._parts():
            with (
                io.BytesIO(part.tobytes())
                if isinstance(part, np.ndarray)
                else part.open("rb") as file
            ):
                while block := file.read(2**20):
                    digest.update(block)
        return digest.hexdigest()

    def qualified(self, video_hash: str) -> str:
        """Makes a hash of the whole video differ for each region's box and speed, and for sound."""
        if self.sound:
            text = repr((video_hash, self.has_pictures, self.sound == self.path))
            video_hash = hashlib.sha256(text.encode()).hexdigest()
        if not self.region and self.speed == 1:
            return video_hash
        text = repr((video_hash, self.region and self.region.box, float(self.speed)))
        return hashlib.sha256(text.encode()).hexdigest()


def as_clip(video: Any, fps: float | None = None, name: str = "the array") -> Clip:
    """Makes a clip from a path, or from RGB bytes: frames × height × width × 3, or one image."""
    if isinstance(video, Clip):
        return dataclasses.replace(video, fps=video.fps or fps)
    if isinstance(video, str | os.PathLike):
        return Clip(as_path(video), fps)
    pixels = np.asarray(video)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim not in (3, 4)
        or pixels.shape[-1] != 3
        or not pixels.size
    ):
        raise InputError(
            f"{name} must be uint8 frames × height × width × 3, not {pixels.dtype} {pixels.shape}."
        )
    return Clip(
        Path(name), fps, tuple(np.ascontiguousarray(pixels).reshape(-1, *pixels.shape[-3:]))
    )


def id_of(clip: Clip) -> str:
    """Returns the id of a video that is read alone."""
    if clip.path == _PIPE:
        return "stdin"
    return clip.path.name if clip.path.is_dir() else clip.path.stem


def as_clips(videos: PathName | Sequence[PathName] | Mapping[str, Any]) -> dict[str, Clip]:
    """Returns the clips under one path or several, or of a mapping from ids to paths or arrays."""
    if isinstance(videos, Mapping):
        return {str(name): as_clip(video, name=str(name)) for name, video in videos.items()}
    return find_clips(*map(as_path, [videos] if isinstance(videos, str | os.PathLike) else videos))


def find_clips(*paths: AnyPath) -> dict[str, Clip]:
    """Finds the videos under the paths, by id: a file's name without its ending, or a folder's.

    Where two names are the same, their ids begin with the folders that tell them apart.
    """
    return clips_by_id(paths, _clips_named, "videos")


def clips_by_id(
    paths: Sequence[AnyPath], find: Callable[[AnyPath], list[tuple[str, Clip]]], keyword: str
) -> dict[str, Clip]:
    """Gives ids to the named clips that `find` returns for each of the paths of this keyword."""
    if _PIPE in paths:
        if len(set(paths)) > 1:
            raise InputError(f"Standard input is read alone, and not with other `{keyword}=`.")
        return {id_of(clip := Clip(_PIPE)): clip}
    named = (pair for path in paths for pair in find(path))
    # Two paths may lead to one video, as a folder and a file in it do.
    found = [*{(name, str(clip.path.resolve())): (name, clip) for name, clip in named}.values()]
    clips: dict[str, Clip] = {}
    ids = told_apart([(*clip.path.parent.parts, name) for name, clip in found])
    for name, (_, clip) in zip(ids, found, strict=True):
        if name in clips:
            raise InputError(f"{clips[name].path} and {clip.path} have the same id. Rename one.")
        clips[name] = clip
    return clips


def _clips_named(path: AnyPath) -> list[tuple[str, Clip]]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path} to read videos from.")
    if not (found := _clips_in(path) if path.is_dir() else [(path.stem, Clip(path))]):
        raise InputError(
            f"{path} holds no videos: expected files that end in {', '.join(VIDEO_ENDINGS)}, "
            "or folders of frames. For sound, give `audio=`."
        )
    log_unread(path, {file for _, clip in found for file in clip.files()})
    return found


def log_unread(path: AnyPath, read: Collection[AnyPath]) -> None:
    """Names the files that are passed over, if the path is a folder."""
    files = files_under(path) if path.is_dir() else []
    if rest := [os.path.relpath(file, path) for file in files if file not in read]:
        log.info("Passed over %d files in %s: %s.", len(rest), path, _by_kind(rest))


def _by_kind(names: list[str]) -> str:
    """Lists files for a message. A numbered series is named once, so as not to hide the others."""
    kinds = _by_pattern([Path(name) for name in names]).values()
    return some_of((f"{files[0]}{' and its like' * (len(files) > 1)}" for files in kinds), 30)


def _clips_in(folder: AnyPath) -> list[tuple[str, Clip]]:
    children = visible_children(folder)
    found = [pair for child in children if not _is_image(child) for pair in _clips_at(child)]
    sequences = _sequences(list(filter(_is_image, children)))
    frames = max(map(len, sequences.values()), default=0)
    files = [pair for pair in found if not pair[1].path.is_dir()]
    below = [len(clip.images()) for _, clip in found if clip.path.is_dir()]
    # A few images beside videos are their thumbnails, and so are images in a video's sub-folder.
    is_thumbnails = files and frames < max(_FEWEST_FRAMES_BESIDE_VIDEOS, 2 * len(files) + 1)
    if not frames or is_thumbnails or frames < max([len(below) + 1, *below]):
        return found
    name = folder.resolve().name
    if len(sequences) == 1:
        return [*files, (name, Clip(folder))]
    return files + [
        (f"{name}/{pattern}", Clip(folder, None, (*part,))) for pattern, part in sequences.items()
    ]


def _clips_at(path: AnyPath) -> list[tuple[str, Clip]]:
    if path.is_dir():
        return _clips_in(path)
    return [(path.stem, Clip(path))] if path.suffix.lower() in VIDEO_ENDINGS else []


def _sequences(images: list[AnyPath]) -> dict[str, list[AnyPath]]:
    """Returns each numbered series among the images in order, without optical flow and strays."""
    images = sorted(images, key=lambda file: _natural(file.name))
    series = {pattern: files for pattern, files in _by_pattern(images).items() if len(files) > 1}
    if sum(map(len, series.values())) < _NUMBERED_SHARE * len(images) or not series:
        return {"": images} if images else {}
    without_flow = {
        pattern: files for pattern, files in series.items() if not _FLOW.search(pattern)
    }
    return without_flow or series


def _by_pattern(files: Sequence[AnyPath]) -> dict[str, list[AnyPath]]:
    groups: dict[str, list[AnyPath]] = {}
    for file in files:
        groups.setdefault(re.sub(r"\d+", "#", file.stem) + file.suffix.lower(), []).append(file)
    return groups


def _is_image(path: AnyPath) -> bool:
    return path.suffix.lower() in IMAGE_ENDINGS


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def has_video_extra() -> bool:
    return all(importlib.util.find_spec(name) for name in _MODULES)


def require_video_extra() -> None:
    if not has_video_extra():
        raise InputError(f"Reading videos, images and sound needs the `video` extra. {INSTALL}")
