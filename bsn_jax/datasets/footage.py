"""What a data set knows of its videos before they are encoded: sizes, rates, a fitting stride."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.points import point_classes, short_gap
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.provenance import encoder_timeline
from bsn_jax.data.features.sources import Loaded, Source
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.datasets.video_sources import SOURCE_NAME, video_source
from bsn_jax.errors import InputError, blamed_on
from bsn_jax.media.clips import Clip
from bsn_jax.media.sound import Sound
from bsn_jax.media.spectra import bandwidth

_SNIPPETS_PER_SHORT_EVENT = 4
_STRIDES = (1 / 240, 1 / 120, 1 / 60, 1 / 30, 1 / 15, 1 / 8, 1 / 4, 1 / 2, 1.0, 2.0)
"""They are far apart, so that a few more labels rarely change the choice and cost an extraction."""
_STRIDES_OF_SOUND = (1 / 1000, 1 / 480, *_STRIDES)
_USUAL_STRIDE, _USUAL_STRIDE_OF_SOUND = 0.5, 1 / 120
_SNIPPETS_IN_GAP, _WIDEST_FOR_POINTS = 12, 1 / 8
_STRIDE_FOR_LONE_POINTS = 1 / 15
"""Points without neighbours don't show how fast things happen, so they are taken to be quick."""
_MAX_VIDEOS_MEASURED = 16
_SAMPLES_MEASURED = 2**19


class Footage(NamedTuple):
    """The measurements of some annotated videos. Any of the lists may be empty."""

    event_seconds: Sequence[float] = ()
    sides: Sequence[float] = ()
    """For some of the videos, the side in pixels of a square with the picture's area."""
    frame_rates: Sequence[float] = ()
    point_gap: float | None = None
    """A short gap between points in seconds, if there are any. It is infinite for lone ones."""
    bandwidths: Sequence[float] = ()
    """For some of the recordings' sound, the frequency in Hz above which nothing happens."""

    def snippet_seconds(self) -> float:
        """Returns the stride that gives a short event about four snippets, and a short gap 12.

        With sound there are twice as many, since it begins and ends more sharply than motion.
        """
        if self.bandwidths and not self.sides:
            return self.sound_stride()
        if not (wanted := self._wanted_stride()):
            return _USUAL_STRIDE
        if self.frame_rates:  # More snippets than frames would only repeat pictures.
            wanted = max(wanted, 1 / float(np.median(self.frame_rates)))
        return _nearest(_STRIDES, wanted)

    def sound_stride(self) -> float:
        """Returns the stride for the sound alone, which has no frames to limit it."""
        return _nearest(_STRIDES_OF_SOUND, self._wanted_stride() or _USUAL_STRIDE_OF_SOUND)

    def _wanted_stride(self) -> float | None:
        strides = []
        if self.event_seconds:
            wanted = float(np.quantile(self.event_seconds, 0.1)) / _SNIPPETS_PER_SHORT_EVENT
            # Motion blurs over more than the usual stride, so only far longer events get more.
            strides.append(max(min(wanted, _USUAL_STRIDE), wanted / 4))
        if self.point_gap == math.inf:
            strides.append(_STRIDE_FOR_LONE_POINTS)
        elif self.point_gap:
            strides.append(min(self.point_gap / _SNIPPETS_IN_GAP, _WIDEST_FOR_POINTS))
        return min(strides) / (2 if self.bandwidths else 1) if strides else None


def _nearest(strides: Sequence[float], wanted: float) -> float:
    return round(min(strides, key=lambda stride: abs(math.log(stride / wanted))), 4)


def measure_footage(videos: Sequence[Video], clips: Mapping[str, Clip]) -> Footage:
    """Measures all events of these videos, and looks into a few of their files."""
    from bsn_jax.media.decoding import declared_size, declared_timing

    points = point_classes(videos)
    lengths = [end - start for v in videos for start, end, k in v.rows() if k not in points]
    times = [v.segments[[label in points for label in v.labels]].mean(axis=1) for v in videos]
    clip_ids = match_ids([video.id for video in videos], clips)
    present = sorted((video for video in videos if video.id in clip_ids), key=lambda v: v.id)
    sides, rates, bandwidths = [], [], []
    for video in present[:: math.ceil(len(present) / _MAX_VIDEOS_MEASURED) or 1]:
        clip = clips[clip_ids[video.id]]
        with contextlib.suppress(InputError):  # A bad video is named when it is encoded.
            if clip.has_pictures:
                rates.append(declared_timing(clip).fps or video.timing.fps)
                sides.append(math.sqrt(math.prod(declared_size(clip))))
            if clip.sound and not clip.is_piped:
                bandwidths.append(measure_bandwidth(clip, video.segments))
    gap = short_gap(map(np.unique, times)) if points else None
    return Footage([*filter(None, lengths)], sides, [*filter(None, rates)], gap, bandwidths)


def measure_bandwidth(clip: Clip, segments: Float[np.ndarray, "n 2"]) -> float:
    """Measures the sound around the first of these events or, without any, at the beginning."""
    from bsn_jax.media.decoding import read_sound

    first, seconds = segments.min() if len(segments) else 0, 0.0
    parts: list[Sound] = []
    for sound in read_sound(clip):
        seconds += sound.seconds
        # The part before the first event stays, since it shows the background.
        parts = [*parts, sound] if seconds > first else [sound]
        if sum(len(part.samples) for part in parts[1:]) > _SAMPLES_MEASURED:
            break
    return bandwidth(Sound.joined(parts))


def blank_source(clips: Mapping[str, Clip], snippet_seconds: float, given: Timing) -> Source:
    """Makes a source for checks, which decodes each video and gives it rows without channels."""
    from bsn_jax.media.decoding import Frame
    from bsn_jax.media.sharing import map_together

    with blamed_on(SOURCE_NAME):
        encoder_timeline(snippet_seconds, 1, given)

    def load_all(group: dict[str, Clip]) -> list[Loaded]:
        regions = list(group.values())
        has_images = bool(regions[0].images())

        def blank(_: int, frames: Iterator[Frame]) -> Loaded:
            for frame in frames:
                if has_images:  # An image is decoded only when it is asked for.
                    frame.rgb((8, 8))
            timeline = Timeline(snippet_seconds, frame.end)
            return Loaded(np.zeros((timeline.snippets_inside(), 0), np.float32), timeline)

        return map_together(regions, blank)

    return video_source(clips, load_all)
