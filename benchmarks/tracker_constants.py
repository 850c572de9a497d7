"""Chooses the tracker's constants on four clips, and scores them on the other four, both ways.

python -m benchmarks.tracker_constants
"""

import functools
import itertools
import os
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from absl import app, flags

from benchmarks.tracking import annotated_clips
from bsn_jax.caching import enable_cache
from bsn_jax.media.flow import optical_flow
from bsn_jax.media.images import resized
from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.tracking import spot
from bsn_jax.objects.tracking.foreground import Constants
from bsn_jax.objects.tracking.hog import SIDE, pyramid
from bsn_jax.objects.tracking.motion import FLOW_SIDE
from bsn_jax.ops.overlap import iou

_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_START = Constants(0.5, 0.5, 0.5, 1.0, 0.25, 0.05, 2.0, 0.25, 0.125, 1.0, 2.0, 0.5)
"""The search starts from round guesses, which owe nothing to the clips."""
_SHARES = "memory", "colour_rate", "growing", "shrinking", "search"
_FACTORS = 2.0, 2.0, 2**0.5
"""In each round, each constant is tried multiplied by this factor, and divided by it."""
_MIN_GAIN = 0.003


class Clip(NamedTuple):
    pyramids: list[jax.Array]
    flows: list[jax.Array]
    truth: np.ndarray
    """The true box of each frame, in fractions of the frame."""


def main(_: list[str]) -> None:
    enable_cache()
    clips = {
        name: _prepared(images, truth)
        for name, images, truth in annotated_clips(Path(_DATA.value or "."))
    }

    @functools.cache
    def overlap(name: str, constants: Constants) -> float:
        return _mean_overlap(clips[name], constants)

    def mean(names: list[str], constants: Constants) -> float:
        return float(np.mean([overlap(name, constants) for name in names]))

    halves = [*clips][::2], [*clips][1::2]
    held_out: dict[str, float] = {}
    for tuned, scored in (halves, halves[::-1]):
        best = _START
        for factor, key in itertools.product(_FACTORS, Constants._fields):
            values = (getattr(best, key) * scale for scale in (factor, 1 / factor))
            trials = [best._replace(**{key: min(v, 1.0) if key in _SHARES else v}) for v in values]
            rival = max(trials, key=functools.partial(mean, tuned))
            best = rival if mean(tuned, rival) > mean(tuned, best) + _MIN_GAIN else best
        print(f"On {', '.join(tuned)}: {mean(tuned, best):.3f} with {best}", flush=True)
        held_out |= {name: overlap(name, best) for name in scored}
    for title, by_clip in {
        "Held out": held_out,
        "The product's constants": {name: overlap(name, Constants()) for name in clips},
    }.items():
        each = ", ".join(f"{name} {by_clip[name]:.2f}" for name in clips)
        print(f"{title}: {np.mean([*by_clip.values()]):.3f} ({each})")


def _prepared(images: list[np.ndarray], truth: np.ndarray) -> Clip:
    small = [resized(resized(image, (SIDE, SIDE)), (FLOW_SIDE, FLOW_SIDE)) for image in images]
    flows = list(itertools.starmap(optical_flow, itertools.pairwise(small)))
    pyramids = [jax.device_put(pyramid(image)) for image in images]
    return Clip(
        pyramids,
        jax.device_put(flows),
        (truth / np.tile(images[0].shape[1::-1], 2)).astype(np.float32),
    )


def _mean_overlap(clip: Clip, constants: Constants) -> float:
    state = spot.start(clip.pyramids[0], clip.truth[:1], np.ones(1, bool))
    found = []
    for frame, flow in zip(clip.pyramids[1:], clip.flows, strict=True):
        state = spot.step(state, frame, flow, TrackingConfig.spring, constants)
        found.append(state.layout.boxes)
    return float(np.diag(iou(np.concatenate(found).clip(0, 1), clip.truth[1:])).mean())


if __name__ == "__main__":
    app.run(main)
