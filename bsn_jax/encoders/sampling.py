"""Decodes a video once, shows every frame to the streams, and gathers their samples in batches."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bsn_jax.data.features.arrays import MAX_SNIPPETS
from bsn_jax.data.timing import Timeline
from bsn_jax.encoders.config import ChosenSettings
from bsn_jax.encoders.streams.stream import Picture, Reader, Sample, Span
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import Frame, read_frames
from bsn_jax.media.framing import framed
from bsn_jax.media.sound import Sound
from bsn_jax.threads import map_ahead


class SampleBatch(NamedTuple):
    """Consecutive samples of one stream. It holds scaled arrays, and no decoded frames."""

    stream: int
    """The place of the stream's reader in the sampler's list."""
    spans: list[Span]
    arrays: list[np.ndarray]


class Sampler:
    """Reads one video for several streams, or only these `frames` of it.

    Attributes:
        duration: The seconds that have been read so far.
        snippets: How many snippets have their centre in that time.
    """

    def __init__(
        self,
        clip: Clip,
        settings: ChosenSettings,
        readers: Sequence[Reader],
        frames: Iterator[Frame] | None = None,
    ) -> None:
        self._clip, self._settings, self._readers = clip, settings, readers
        self._frames = frames or read_frames(clip)
        # A live stream's stretch has no jumps, and nobody could split it.
        self._limit = math.inf if frames and clip.is_piped else MAX_SNIPPETS
        self.duration, self.snippets = 0.0, 0
        self._sounds: collections.deque[tuple[Span, Sound]] = collections.deque()
        """Framing leaves out frames and delays the others, so their sound goes by another way."""

    def samples(self) -> Iterator[tuple[int, Sample]]:
        """Yields each sample, not yet loaded, after the place of the reader that asked for it."""
        for picture in self._pictures():
            for stream, reader in enumerate(self._readers):
                yield from ((stream, sample) for sample in reader.samples(picture))
            yield from self._sound_samples()
        yield from self._sound_samples()
        for stream, reader in enumerate(self._readers):
            yield from ((stream, sample) for sample in reader.last_samples())

    def _sound_samples(self) -> Iterator[tuple[int, Sample]]:
        while self._sounds:
            span, sound = self._sounds.popleft()
            for stream, reader in enumerate(self._readers):
                yield from ((stream, sample) for sample in reader.sound_samples(span, sound))

    def batches(self, size: int, threads: int) -> Iterator[SampleBatch]:
        """Loads the samples in `threads` threads, and yields each batch as soon as it is full."""

        def load(request: tuple[int, Sample]) -> tuple[int, Span, np.ndarray]:
            stream, sample = request
            return stream, sample.span, sample.load()

        filling: dict[int, SampleBatch] = {}
        for stream, span, array in map_ahead(load, self.samples(), threads):
            batch = filling.setdefault(stream, SampleBatch(stream, [], []))
            batch.spans.append(span)
            batch.arrays.append(array)
            if len(batch.spans) == size:
                yield filling.pop(stream)
        yield from filling.values()

    def _pictures(self) -> Iterator[Picture]:
        """With framing, a frame that no snippet shows comes only if it begins or ends a flow."""
        settings, spans = self._settings, self._spans()
        if not settings.framing:
            return (Picture(span, frame.rgb) for frame, span in spans)
        frames = ((frame, span, bool(span.snippets)) for frame, span in spans)
        delayed = framed(frames, settings.min_flow_seconds, settings.framing_seconds)
        return (Picture(span, subject.pixels.rgb, subject) for subject, span in delayed)

    def _spans(self) -> Iterator[tuple[Frame, Span]]:
        for frame in self._frames:
            if (total := self._centres_before(frame.end)) > self._limit:
                raise InputError(f"{self._clip.path} has over {MAX_SNIPPETS:,} snippets. Split it.")
            span = Span(frame.start, frame.end, range(self.snippets, total))
            self.duration, self.snippets = frame.end, total
            if frame.sound:
                self._sounds.append((span, frame.sound))
            yield frame, span
        if not self.snippets:  # The video is shorter than half a snippet, and still gets one.
            self.snippets, span = 1, span._replace(snippets=range(1))
            if frame.sound:
                self._sounds.append((span, frame.sound.between(0, 0)))
            yield frame, span

    def _centres_before(self, time: float) -> int:
        stride = self._settings.snippet_seconds
        if not self._settings.flows:
            return round(time / stride - 1e-9)
        # A centre on the edge of two frames goes to the later one above. With stacks of flow,
        # floating-point rounding decides, and stored features of that kind depend on it.
        count = math.floor(time / stride)
        return count + int(Timeline(stride, time).centre(count) < time)
