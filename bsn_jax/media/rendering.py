"""Synthetic videos in which only motion marks the action, for the demo, tests and benchmarks.

Patterned discs drift and turn slowly over a background that differs by video. In an action, one of
them spins or shakes. No single frame shows which is the case.
"""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from bsn_jax.data.files import AnyPath, write_json
from bsn_jax.media.images import Image
from bsn_jax.media.writing import video_writer

_WIDTH, _HEIGHT, _RADIUS, _DISCS = 192, 144, 24, 3
_LABELS = ("shake", "spin")


def render_dataset(
    folder: AnyPath, training: int, validation: int, seconds: float, fps: float = 15, seed: int = 0
) -> None:
    """Writes `videos/` and `annotations.json`. The frame rate doesn't change what happens."""
    database = {}
    for index in range(training + validation):
        rng, name = np.random.default_rng([seed, index]), f"rendered_{index:03}"
        actions = _actions(rng, seconds)
        with video_writer(folder / "videos" / f"{name}.mp4") as write:
            times = np.arange(round(seconds * fps)) / fps
            for time, image in zip(times.tolist(), _frames(rng, actions, times), strict=True):
                write(image, time, time + 1 / fps)
        subset = "training" if index < training else "validation"
        database[name] = {"subset": subset, "duration": seconds, "annotations": actions}
    write_json(folder / "annotations.json", {"version": "synthetic", "database": database})


def _actions(rng: np.random.Generator, seconds: float) -> list[dict[str, Any]]:
    actions, start = [], rng.uniform(0.5, 4)
    while (end := start + rng.uniform(1.5, 5)) < seconds:
        segment = [round(start, 2), round(end, 2)]
        actions.append({"segment": segment, "label": _LABELS[rng.integers(len(_LABELS))]})
        start = end + rng.uniform(1.5, 6)
    return actions


def _frames(
    rng: np.random.Generator, actions: list[dict[str, Any]], times: np.ndarray
) -> Iterator[Image]:
    background = _pattern(rng, _WIDTH, _HEIGHT, int(rng.integers(6, 30)))
    skins = [_pattern(rng, 2 * _RADIUS, 2 * _RADIUS, 7) for _ in range(_DISCS)]
    mask = cv2.circle(np.zeros(skins[0].shape[:2], np.float32), (_RADIUS,) * 2, _RADIUS - 1, 1, -1)
    phases, rates = rng.uniform(0, 7, (_DISCS, 3)), rng.uniform(0.1, 0.3, (_DISCS, 3))
    reach = np.array([_WIDTH / 2 - _RADIUS, _HEIGHT / 2 - _RADIUS, 120])
    # x, y and the angle in degrees, for each frame and disc.
    poses = np.sin(phases + rates * times[:, None, None]) * reach + reach
    for action in actions:
        (start, end), disc = action["segment"], rng.integers(_DISCS)
        elapsed, heading = times.clip(start, end) - start, rng.uniform(0, np.pi)
        if action["label"] == "spin":
            poses[:, disc, 2] += rng.choice([-200, 200]) * elapsed
        else:
            swing = 6 * np.sin(4 * np.pi * elapsed)
            poses[:, disc, :2] += np.outer(swing, [np.cos(heading), np.sin(heading)])
    for pose in poses:
        image = background
        for skin, (x, y, angle) in zip(skins, pose, strict=True):
            move = cv2.getRotationMatrix2D((_RADIUS, _RADIUS), angle, 1) + np.array(
                [[0, 0, x], [0, 0, y]]
            )
            moved, cover = (cv2.warpAffine(part, move, (_WIDTH, _HEIGHT)) for part in (skin, mask))
            image = cv2.blendLinear(moved, image, cover, 1 - cover)
        yield image


def _pattern(rng: np.random.Generator, width: int, height: int, grain: int) -> Image:
    blots = rng.normal(rng.uniform(70, 180, 3), 50, (height // grain + 2, width // grain + 2, 3))
    smooth = cv2.resize(blots, (width, height), interpolation=cv2.INTER_CUBIC)
    return (smooth + rng.normal(0, 6, (height, width, 1))).clip(0, 255).astype(np.uint8)
