"""Finds the videos under a path: files, and folders of frames."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator

from etils import epath

from bsn_jax.data.files import AnyPath, visible_children
from bsn_jax.errors import InputError

VIDEO_ENDINGS = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"),
    *(".ts", ".mts", ".m2ts", ".3gp", ".ogv", ".mxf"),
)
IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


@dataclasses.dataclass(frozen=True)
class Clip:
    """A video file, a folder of frames, or an image."""

    path: AnyPath
    fps: float | None = None
    """Of a folder of frames. A file has its own times."""
    frames: tuple[AnyPath, ...] = ()
    """Where only some of a folder's images belong to the video."""

    def images(self) -> list[AnyPath]:
        """The frames' files in order, with 9 before 10; none for a video file."""
        if self.frames:
            return list(self.frames)
        files = visible_children(self.path) if self.path.is_dir() else [self.path]
        return sorted(filter(_is_image, files), key=lambda file: _natural(file.name))

    def stamp(self) -> str:
        """Quick to take, and changes when the files are written."""
        facts = (epath.Path(file).stat() for file in self.images() or [self.path])
        text = repr([self.fps, *((fact.length, fact.mtime) for fact in facts)])
        return hashlib.sha256(text.encode()).hexdigest()

    def digest(self) -> str:
        """Changes with the content alone."""
        digest = hashlib.sha256(repr(self.fps).encode())
        for path in self.images() or [self.path]:
            with path.open("rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
        return digest.hexdigest()


def find_clips(path: AnyPath) -> dict[str, Clip]:
    """By id, which is a file's name without its ending, or a folder's name."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path} to read videos from.")
    clips: dict[str, Clip] = {}
    for name, found in _walk(path) if path.is_dir() else [(path.stem, path)]:
        if name in clips:
            raise InputError(f"{clips[name].path} and {found} have the same id. Rename one.")
        clips[name] = Clip(found)
    if not clips:
        raise InputError(
            f"{path} holds no videos: expected files that end in {', '.join(VIDEO_ENDINGS)}, "
            "or folders of frames."
        )
    return clips


def _walk(folder: AnyPath) -> Iterator[tuple[str, AnyPath]]:
    found: list[tuple[str, AnyPath]] = []
    has_images = False
    for child in visible_children(folder):
        if _is_image(child):
            has_images = True
        elif child.is_dir():
            found += _walk(child)
        elif child.suffix.lower() in VIDEO_ENDINGS:
            found.append((child.stem, child))
    # Images beside videos are their thumbnails.
    yield from found or [(folder.resolve().name, folder)] * has_images


def _is_image(path: AnyPath) -> bool:
    return path.suffix.lower() in IMAGE_ENDINGS


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
