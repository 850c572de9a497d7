"""Snippets as the paper has them: a frame, with a stack of the optical flows around it."""

import collections
import dataclasses
import functools
from collections.abc import Iterator

import cv2
import numpy as np
from jaxtyping import UInt8

from bsn_jax.data.features.arrays import MAX_SNIPPETS
from bsn_jax.data.timing import Timeline
from bsn_jax.encoders.config import ChosenSettings
from bsn_jax.encoders.motion import SHORTEST_STEP, optical_flow
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import Frame, read_frames
from bsn_jax.media.images import Image

_FASTEST = 1.0
"""Frame sides a second. Faster motion is clipped."""


@dataclasses.dataclass
class _Picture:
    frame: Frame
    size: int

    @functools.cached_property
    def rgb(self) -> Image:
        return self.frame.rgb((self.size, self.size))


@dataclasses.dataclass
class _Motion:
    before: _Picture
    after: _Picture

    @functools.cached_property
    def velocity(self) -> UInt8[np.ndarray, "size size 2"]:
        """Flow over the time that it took, so that the frame rate drops out. 128 is rest."""
        seconds = max(self.after.frame.start - self.before.frame.start, 1e-3)
        flow = optical_flow(self.before.rgb, self.after.rgb)
        levels = flow * np.float32(127 / (_FASTEST * self.before.size * seconds)) + np.float32(
            128.5
        )
        return levels.clip(1, 255).astype(np.uint8)


class Snippets:
    """Yields the frame at each snippet's centre, with the flows around it as further channels."""

    def __init__(self, clip: Clip, config: ChosenSettings) -> None:
        self._clip, self._config = clip, config
        self._flows = config.flows
        self.duration = 0.0
        """Of what has been read."""

    def __iter__(self) -> Iterator[UInt8[np.ndarray, "size size channels"]]:
        for picture, motions in self.parts():
            yield stacked(picture, motions)

    def parts(self) -> Iterator[tuple[_Picture, list[_Motion]]]:
        """What each snippet is made of. Nothing is scaled or computed before `stacked`."""
        config = self._config
        offsets = config.flow_seconds * (np.arange(self._flows) - (self._flows - 1) / 2)
        reach = config.flow_seconds * self._flows / 2
        waiting: collections.deque[tuple[float, _Picture]] = collections.deque()
        motions: collections.deque[_Motion] = collections.deque()
        count, anchor = 0, None

        def finish() -> tuple[_Picture, list[_Motion]]:
            centre, picture = waiting.popleft()
            ends = [motion.after.frame.start for motion in motions]
            indices = np.searchsorted(ends, centre + offsets).clip(max=len(motions) - 1)
            return picture, [motions[index] for index in indices]

        for frame in read_frames(self._clip):
            picture, self.duration = _Picture(frame, config.size), frame.end
            timeline = Timeline(config.snippet_seconds, frame.end)
            if timeline.snippets_inside() > MAX_SNIPPETS:
                raise InputError(f"{self._clip.path} has over {MAX_SNIPPETS:,} snippets. Split it.")
            while (centre := timeline.centre(count)) < frame.end:
                waiting.append((centre, picture))
                count += 1
            anchor = anchor or picture
            if frame.start - anchor.frame.start >= SHORTEST_STEP * config.flow_seconds:
                motions.append(_Motion(anchor, picture))
                anchor = picture
                while waiting and waiting[0][0] + reach <= frame.start:
                    yield finish()
                needed = (waiting[0][0] if waiting else centre) - reach
                while len(motions) > 1 and motions[0].after.frame.start < needed:
                    motions.popleft()
        if not count:  # The video is shorter than half a snippet.
            waiting.append((frame.start, picture))
        motions.extend([] if motions else [_Motion(anchor or picture, picture)])
        while waiting:
            yield finish()


def stacked(picture: _Picture, motions: list[_Motion]) -> UInt8[np.ndarray, "size size channels"]:
    return cv2.merge([picture.rgb, *(motion.velocity for motion in motions)])
