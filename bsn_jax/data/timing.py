"""The one place that decides a video's timing, and converts between seconds and snippets."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from bsn_jax.errors import InputError


@dataclasses.dataclass(frozen=True, slots=True)
class Timeline:
    """Snippet i covers [i, i + 1] in snippet units, and begins at offset + i × snippet_seconds."""

    snippet_seconds: float
    duration: float
    offset: float = 0.0
    gaps: tuple[tuple[float, float], ...] = ()
    """Each pause in the recording has a time, not counting earlier pauses, and a length."""
    is_spread: bool = dataclasses.field(default=False, compare=False)
    """This says that no stride was known, so that it was derived from the duration."""

    def to_snippets(self, seconds: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        if self.gaps:
            places, lengths = np.array(self.gaps).T
            lost = np.stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)], axis=1)
            seconds = seconds - np.interp(seconds, (places[:, None] + lost).ravel(), lost.ravel())
        return (seconds - self.offset) / self.snippet_seconds

    def to_seconds(self, snippets: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """Converts snippets to seconds in float64, clipped to the video."""
        seconds = self.offset + snippets.astype(np.float64) * self.snippet_seconds
        return self.with_gaps(seconds).clip(0, self.duration)

    def with_gaps(self, seconds: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """Converts from a clock that stops in the gaps to real time. A matrix holds segments."""
        if not self.gaps:
            return seconds
        places, lengths = np.array(self.gaps).T
        before = np.searchsorted(places, seconds)
        if seconds.ndim == 2:
            # A boundary that is a little off must not stretch its segment over a whole gap.
            spans = np.diff(seconds)
            slack = np.clip(self.snippet_seconds, spans / 10, spans / 2) * [1, -1]
            before = np.searchsorted(places, seconds + slack)
            edges = np.array([-np.inf, *places, np.inf])
            seconds = seconds.clip(edges[before], edges[before + 1])
        return seconds + np.append(0, np.cumsum(lengths))[before]

    def centre(self, snippet: Any) -> Any:
        """Returns the centre of a snippet in seconds, for an index or an array of indices."""
        return self.offset + (snippet + 0.5) * self.snippet_seconds

    def snippets_inside(self) -> int:
        """Counts the snippets whose centre is before the video's end, but at least the first."""
        return max(1, math.ceil(self.to_snippets(np.array([self.duration], float))[0] - 0.5))

    def end(self, snippets: int) -> float:
        """Returns the second at which the first `snippets` end, even if that is after the video."""
        return self.offset + snippets * self.snippet_seconds + sum(gap for _, gap in self.gaps)

    def span(self, snippets: int) -> tuple[float, float]:
        """Returns the seconds of the video that the first `snippets` cover."""
        start, end = self.to_seconds(np.array([0.0, snippets])).tolist()
        return start, end


@dataclasses.dataclass(frozen=True, slots=True)
class Timing:
    """Holds what the caller, the annotations or a run say about one video's clock."""

    duration: float | None = None
    fps: float | None = None
    snippet_seconds: float | None = None
    snippet_frames: float | None = None
    offset_seconds: float | None = None
    """This is where the first snippet begins, taking it to be one stride long."""
    offset_frames: float | None = None
    covered: float | None = None
    """This share of the duration has features: feature_frame / duration_frame."""

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if not (-math.inf if name.startswith("offset") else 0) < value < math.inf:
                kind = "finite" if name.startswith("offset") else "positive"
                raise InputError(f"{name} must be a {kind} number, not {value}.")
        for name in ("snippet", "offset"):
            if {f"{name}_seconds", f"{name}_frames"} <= self.given().keys():
                raise InputError(f"Give only one of {name}_seconds and {name}_frames.")

    def given(self) -> dict[str, float]:
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: float(value) for name, value in values.items() if value is not None}

    def filled_from(self, other: "Timing") -> "Timing":
        """Returns this timing, with `other`'s values where it has none, in seconds or in frames."""
        if not (given := self.given()):
            return other
        known = {name.partition("_")[0] for name in given}
        rest = {k: v for k, v in other.given().items() if k.partition("_")[0] not in known}
        return Timing(**rest | given) if rest else self

    def stride(self) -> "Timing":
        """Returns the part that a run remembers, which holds for all features of one extractor."""
        if not (self.snippet_seconds or self.snippet_frames):
            return Timing()
        fps = self.fps if self.snippet_frames or self.offset_frames else None
        return dataclasses.replace(self, duration=None, covered=None, fps=fps)

    def to_frames(self, seconds: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """Returns the nearest frame numbers, for a video whose fps is known."""
        assert self.fps is not None
        return np.round(seconds * self.fps)

    def frame_span(self, frame: int) -> tuple[float, float]:
        """Returns the seconds at which a frame starts and ends, for a video whose fps is known."""
        assert self.fps is not None
        return frame / self.fps, (frame + 1) / self.fps

    def of_even_snippets(self, count: int) -> Timeline:
        """Times snippets that carry no times. Without a stride, they tile the video."""
        offset = self._seconds(self.offset_seconds, self.offset_frames)
        if step := self._seconds(self.snippet_seconds, self.snippet_frames):
            return Timeline(step, self.duration or max(offset + count * step, step), offset)
        if offset:
            raise InputError("an offset needs a stride too: snippet_seconds or snippet_frames.")
        if self.duration:
            step = self.duration * (self.covered or 1) / count
            return Timeline(step, self.duration, is_spread=True)
        hint = " A frame rate alone doesn't say how many frames a snippet has." if self.fps else ""
        raise InputError(
            "the snippets' times are unknown. Give the video's duration, or the stride: "
            f"snippet_seconds, or snippet_frames with the fps.{hint}"
        )

    def of_frames(self, first: float, stride: float, count: int) -> Timeline:
        """Times snippets that are centred on the frames first, first + stride, …"""
        fps = self.fps or (self.snippet_seconds and stride / self.snippet_seconds)
        if not fps:
            raise InputError("its times are frame numbers, so the video's fps is needed.")
        offset, step = (first - stride / 2) / fps, stride / fps
        return Timeline(step, self.duration or offset + count * step, offset)

    def of_fractions(self, first: float, stride: float) -> Timeline:
        """Times snippets that begin at fractions first, first + stride, … of the covered part."""
        duration = self.duration or (self.snippet_seconds and self.snippet_seconds / stride)
        if not duration:
            raise InputError("its times are fractions, so the video's duration is needed.")
        seconds = duration * (self.covered or 1)
        return Timeline(stride * seconds, duration, first * seconds)

    def _seconds(self, seconds: float | None, frames: float | None) -> float:
        if not frames:
            return seconds or 0.0
        if not self.fps:
            raise InputError("its stride or offset is in frames, so the video's fps is needed.")
        return frames / self.fps


UNKNOWN = Timing()


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class FrameTimes:
    """Holds the timestamps of one video. Frame i is shown from edges[i] to edges[i + 1]."""

    edges: Float[np.ndarray, "edges"]
    declared_fps: float

    def has_rate(self, fps: float) -> bool:
        """Tells whether a tool could give this rate for the video: its header's, or the mean."""
        rates = self.declared_fps, (len(self.edges) - 1) / self.edges[-1]
        # Two decimals tell 29.97 from 30.
        return any(abs(fps - rate) < min(0.01, rate / 100) for rate in rates)

    def to_seconds(self, frames: Shaped[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """Returns the time at which each frame starts. Outside the video, its rate goes on."""
        inside = np.clip(frames, 0, len(self.edges) - 1)
        seconds = np.interp(inside, np.arange(len(self.edges)), self.edges)
        return seconds + (frames - inside) / self.declared_fps


def resolve_timing(
    given: Timing, annotated: Timing = UNKNOWN, remembered: Timing = UNKNOWN
) -> Timing:
    """Takes each fact from the caller, else from the annotations, else from the run.

    A file that carries its times comes second, and its reader puts them in place of the rest.
    """
    if given.snippet_seconds and not remembered.snippet_frames and not remembered.offset_frames:
        remembered = dataclasses.replace(remembered, fps=None)  # It would overrule that stride.
    timing = given.filled_from(annotated).filled_from(remembered)
    if timing.snippet_seconds and remembered.snippet_frames and not timing.fps:
        # The run's offset may be in frames, and the two forms of the stride give their rate.
        return dataclasses.replace(timing, fps=remembered.snippet_frames / timing.snippet_seconds)
    return timing
