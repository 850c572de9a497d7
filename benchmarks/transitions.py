"""Fades, dissolves and wipes between the real clips: python -m benchmarks.transitions"""

import collections
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags

from bsn_jax.media.clips import Clip, find_clips
from bsn_jax.media.decoding import read_frames
from bsn_jax.objects.config import ShotConfig
from bsn_jax.objects.shots import find_shots

KINDS = "dissolve", "fade", "wipe"
_SIZE = 128, 96
_FIRST_SEED, _SEEDS = 2000, 300
"""The constants of the rule for shots were chosen on lower seeds."""


class Joined(NamedTuple):
    frames: np.ndarray
    kind: str
    first: int
    end: int
    """The transition's first frame, and the one after its last."""


def small_clips(data: Path) -> list[np.ndarray]:
    clips = find_clips(data / "clips").values()
    return [np.stack([frame.rgb(_SIZE) for frame in read_frames(clip)]) for clip in clips]


def joined(clips: Sequence[np.ndarray], seed: int) -> Joined:
    """Joins two of the clips, which both keep moving through a transition of 6 to 30 frames."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % 3]
    before, after = (clips[index] for index in rng.choice(len(clips), 2, replace=False))
    first = len(before) - (length := int(rng.integers(6, 31)))
    old, new = before[first:].astype("f"), after[:length].astype("f")
    share = np.linspace(0, 1, length + 2, dtype="f")[1:-1, None, None, None]
    if kind == "dissolve":
        mixed = old + share * (new - old)
    elif kind == "fade":
        blank = rng.choice([0, 0, 255])
        mixed = blank + (np.where(share < 0.5, old, new) - blank) * abs(2 * share - 1)
    else:
        x, y = np.meshgrid(*(np.linspace(0, 1, side) for side in old.shape[2:0:-1]))
        order = (x, 1 - x, y, np.hypot(x - 0.5, y - 0.5) * 2**0.5)[rng.integers(4)]
        mixed = np.where(order[None, :, :, None] < share, new, old)
    frames = np.concatenate([before[:first], mixed.round().astype(np.uint8), after[length:]])
    return Joined(frames, kind, first, first + length)


def outcomes(clips: Sequence[np.ndarray], seeds: Iterable[int]) -> collections.Counter[str]:
    """Counts how many transitions of each kind were found, and how many cuts were "false"."""
    counts = collections.Counter[str]()
    for video in (joined(clips, seed) for seed in seeds):
        frames = read_frames(Clip(Path(), 25, tuple(video.frames)))
        cuts = find_shots(frames, ShotConfig()).cuts
        is_found = any(video.first <= cut <= video.end for cut in cuts)
        counts.update({video.kind: is_found, "false": len(cuts) - is_found})
    return counts


def main(_: list[str]) -> None:
    data = Path(flags.FLAGS.data)
    counts = outcomes(small_clips(data), range(_FIRST_SEED, _FIRST_SEED + _SEEDS))
    print(f"Found, of {_SEEDS // len(KINDS)} each: {dict(counts)}")


if __name__ == "__main__":
    flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
    app.run(main)
