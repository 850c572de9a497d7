"""The one conversion between seconds and snippet units."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float

from bsn_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Snippet i covers [i, i + 1] in snippet units, and begins at offset + i × snippet_seconds."""

    snippet_seconds: float
    duration: float
    offset: float = 0.0

    def to_snippets(self, seconds: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        return (seconds - self.offset) / self.snippet_seconds

    def to_seconds(self, snippets: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """Times in float64, clipped to the video."""
        seconds = self.offset + snippets.astype(np.float64) * self.snippet_seconds
        return seconds.clip(0, self.duration)

    def snippets_inside(self) -> int:
        """How many snippets have their centre before the video's end; at least the first."""
        return max(1, math.ceil((self.duration - self.offset) / self.snippet_seconds - 0.5))


@dataclasses.dataclass(frozen=True)
class Timing:
    """What the annotations or the flags say about one video's clock."""

    duration: float | None = None
    fps: float | None = None
    snippet_seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value}.")

    def filled_from(self, other: "Timing") -> "Timing":
        """This timing, with `other`'s values where it has none."""
        gaps = {name: value for name, value in vars(other).items() if getattr(self, name) is None}
        return dataclasses.replace(self, **gaps)

    def to_frames(self, seconds: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """The nearest frame numbers, for a video whose fps is known."""
        assert self.fps is not None
        return np.round(seconds * self.fps)

    def of_even_snippets(self, count: int) -> Timeline:
        """For snippets with no timing of their own."""
        if self.snippet_seconds:
            return Timeline(self.snippet_seconds, self.duration or count * self.snippet_seconds)
        if self.duration:
            return Timeline(self.duration / count, self.duration)
        hint = " A frame rate alone doesn't say how many frames a snippet has." if self.fps else ""
        raise InputError(
            "the snippets' times are unknown. Give the video's duration, or snippet_seconds "
            f"(the stride in frames / fps).{hint}"
        )

    def of_frames(self, first: float, stride: float, count: int) -> Timeline:
        """For snippets centred on the frames first, first + stride, …"""
        fps = self.fps or (self.snippet_seconds and stride / self.snippet_seconds)
        if not fps:
            raise InputError("its times are frame numbers, so the video's fps is needed.")
        offset, step = (first - stride / 2) / fps, stride / fps
        return Timeline(step, self.duration or offset + count * step, offset)

    def of_fractions(self, first: float, stride: float) -> Timeline:
        """For snippets that begin at the fractions first, first + stride, … of the video."""
        duration = self.duration or (self.snippet_seconds and self.snippet_seconds / stride)
        if not duration:
            raise InputError("its times are fractions, so the video's duration is needed.")
        return Timeline(stride * duration, duration, first * duration)
