"""The layout of YouTube-Objects v2.2, as far as public loaders show it."""

import io
import re
from typing import Any

import numpy as np

from bsn_jax.data.boxes import Boxes, Still
from bsn_jax.data.files import MAX_ANNOTATION_BYTES, AnyPath, read_bytes, visible_children
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip, require_video_extra

SUBSETS = {"train": "Training", "test": "Test"}
_MAX_FRAMES = 1_000_000
"""A range with more frames than this is taken for damage."""


def is_youtube_objects(folder: AnyPath) -> bool:
    return (folder / "GroundTruth").is_dir() and (folder / "Ranges").is_dir()


def read_youtube_objects(folder: AnyPath, subset: str) -> tuple[list[Still], dict[str, Clip]]:
    """Reads a subset. Each range with an annotated frame is a video, `CLASS_VIDEO_FIRSTFRAME`."""
    stills: list[Still] = []
    clips: dict[str, Clip] = {}
    for name in (
        child.name for child in visible_children(folder / "GroundTruth") if child.is_dir()
    ):
        ranges = _ranges(ranges_path := folder / "Ranges" / f"ranges_{name}.mat")
        path = folder / "GroundTruth" / name / f"bb_gt{SUBSETS[subset]}_{name}.mat"
        for number, corners in sorted(_annotated(path).items()):
            holding = ranges[(ranges[:, 0] <= number) & (number <= ranges[:, 1])]
            if not len(holding):
                raise InputError(f"{path} annotates frame {number}, which {ranges_path} lacks.")
            first, last, video = holding[0].tolist()
            if (video_id := f"{name}_{video:04}_{first:08}") not in clips:
                frames = (folder / name / f"{frame:08}.jpg" for frame in range(first, last + 1))
                clips[video_id] = Clip(folder / name, frames=tuple(frames))
            frame = number - first
            truth = Boxes.of(corners - [1, 1, 0, 0], name, frame)
            stills.append(Still(video_id, frame, clips[video_id].frames[frame], truth))
    if not stills:
        raise InputError(f"{folder / 'GroundTruth'} annotates no frames of {subset}.")
    return stills, clips


def _ranges(path: AnyPath) -> np.ndarray:
    ranges = np.asarray(_variables(path).get("ranges", []))
    is_table = ranges.ndim == 2 and len(ranges) == 3 and ranges.dtype.kind in "iuf"
    if not is_table or not np.all(abs(ranges[1] - ranges[0].astype(float)) < _MAX_FRAMES):
        raise InputError(f"{path} needs `ranges`, 3 × N: first frame, last frame and video.")
    return ranges.T.astype(int)


def _annotated(path: AnyPath) -> dict[int, np.ndarray]:
    """Reads the corners by frame. The names of the variable and of its fields don't matter."""
    frames: dict[int, np.ndarray] = {}
    try:
        [entries] = (value for value in _variables(path).values() if value.dtype.names)
        for entry in entries.ravel():
            [identifier] = (field.item() for field in entry if field.dtype.kind == "U")
            [corners] = (field.astype(float) for field in entry if field.dtype.kind in "iuf")
            number, corners = int(re.findall(r"\d{8}", identifier)[-1]), corners.reshape(-1, 4)
            if not (np.isfinite(corners).all() and np.all(corners[:, 2:] >= corners[:, :2])):
                raise ValueError
            frames[number] = np.concatenate([frames.get(number, corners[:0]), corners])
    except InputError:
        raise
    except (ValueError, IndexError):
        raise InputError(
            f"{path} needs one struct array, of an id such as car00001234 and K × 4 corners."
        ) from None
    return frames


def _variables(path: AnyPath) -> dict[str, Any]:
    require_video_extra()
    from scipy.io import loadmat

    stored = read_bytes(path, MAX_ANNOTATION_BYTES)
    try:
        content = loadmat(io.BytesIO(stored))
    except Exception as error:  # SciPy has no one kind of error for a damaged file.
        raise InputError(f"Cannot read {path} as a MATLAB file up to v7: {error}") from None
    return {name: value for name, value in content.items() if isinstance(value, np.ndarray)}
