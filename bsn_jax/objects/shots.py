"""Cuts a video into shots by the difference of neighbouring frames, and chooses key frames."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

from bsn_jax.media.decoding import Frame
from bsn_jax.media.images import Image, resized
from bsn_jax.objects.config import ShotConfig
from bsn_jax.objects.key_frames import key_frames
from bsn_jax.objects.transitions import Transitions

_THUMBNAIL, _BLOCKS, _REACH = (64, 48), (8, 6), 4
_DESCRIPTOR = (16, 12)
_MIN_CUT, _CONTRAST, _NEIGHBOURS = 5.0, 2.5, 6
_LONGEST_FLASH = 3
_JUMP = 25.0


class Shots(NamedTuple):
    cuts: list[int]
    """The first frame of each shot but the first."""
    key_frames: list[int]
    seconds: Float[np.ndarray, "frames"]
    """When each frame starts."""
    jumps: list[int]
    """The frames that are too unlike the one before to track into, as in a folder of photos."""


def find_shots(frames: Iterable[Frame], config: ShotConfig) -> Shots:
    """Finds the cuts of a video and the key frames of its shots, in one pass over its frames."""
    is_adaptive = config.rule == "adaptive"
    recent: collections.deque[Image] = collections.deque(maxlen=_LONGEST_FLASH + 2)
    changes: list[float] = []
    flashes: list[int] = []
    descriptors, seconds, transitions = [], [], Transitions()
    for frame in frames:
        first_size = recent[0].shape[1::-1] if recent else None
        recent.append(image := frame.rgb(_THUMBNAIL if is_adaptive else first_size))
        descriptors.append(resized(image, _DESCRIPTOR).ravel())
        seconds.append(frame.start)
        if is_adaptive:
            transitions.add(image)
        if len(recent) == 1:
            changes.append(0.0)
        elif is_adaptive:
            changes.append(_unexplained(recent[-2], image))
            flashes += _flash(changes, recent)
        else:
            changes.append(float(cv2.absdiff(recent[-2], image).mean()))
    is_cut = _stand_out(np.array(changes)) if is_adaptive else np.array(changes) > config.threshold
    is_jump = (np.array(changes) > _JUMP) & is_adaptive
    is_jump &= np.roll(is_jump, 1) | np.roll(is_jump, -1)  # One alone is a cut, or quick motion.
    is_cut[flashes] = is_jump[flashes] = False
    cuts, keys = np.flatnonzero(is_cut).tolist(), []
    if is_adaptive:
        cuts = sorted({*cuts, *transitions.middles(is_cut)})
    for first, end in zip([0, *cuts], [*cuts, len(changes)], strict=True):
        count = max(round(config.key_frame_share * (end - first)), 1)
        keys += [first + key for key in key_frames(np.array(descriptors[first:end]), count)]
    return Shots(cuts, keys, np.array(seconds), np.flatnonzero(is_jump).tolist())


def _unexplained(before: Image, after: Image) -> float:
    """Returns the mean difference that is left when each block of the picture may move a little."""
    padded = cv2.copyMakeBorder(before, *[_REACH] * 4, cv2.BORDER_REPLICATE)
    (width, height), shifts = _THUMBNAIL, range(2 * _REACH + 1)
    moved = np.concatenate([padded[y : y + height, x : x + width] for y in shifts for x in shifts])
    differences = cv2.absdiff(moved, np.tile(after, (len(shifts) ** 2, 1, 1)))
    by_block = resized(differences, (_BLOCKS[0], _BLOCKS[1] * len(shifts) ** 2))
    return float(by_block.reshape(len(shifts) ** 2, -1, 3).mean(axis=2).min(axis=0).mean())


def _flash(changes: list[float], recent: collections.deque[Image]) -> range:
    """Returns the frames of a flash, if the picture has just come back after a few frames."""
    for length in range(1, len(recent) - 1):
        spike = min(changes[-1], changes[-1 - length])
        if spike > _MIN_CUT and _unexplained(recent[-2 - length], recent[-1]) < spike / 2:
            return range(len(changes) - 1 - length, len(changes))
    return range(0)


def _stand_out(changes: Float[np.ndarray, "frames"]) -> Bool[np.ndarray, "frames"]:
    """Marks the changes far above the second largest nearby, as the largest may be another cut."""
    windows = sliding_window_view(np.pad(changes, _NEIGHBOURS), 2 * _NEIGHBOURS + 1)
    usual = np.sort(np.delete(windows, _NEIGHBOURS, axis=1), axis=1)[:, -2]
    return changes > np.maximum(_CONTRAST * usual, _MIN_CUT)
