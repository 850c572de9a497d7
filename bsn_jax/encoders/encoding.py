"""The one loop that runs an encoder's streams over a video, and joins their rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from bsn_jax import platforms
from bsn_jax.encoders.config import ChosenSettings
from bsn_jax.encoders.sampling import SampleBatch, Sampler
from bsn_jax.encoders.streams.stream import Features, Span, Stream
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import Frame
from bsn_jax.threads import map_ahead, usable_cores


def encode_streams(
    streams: Sequence[Stream],
    clip: Clip,
    settings: ChosenSettings,
    is_live: bool,
    frames: Iterator[Frame] | None = None,
) -> Iterator[tuple[Features, float]]:
    """Yields the rows that all streams have finished, with the seconds read so far.

    This thread decodes, while others describe the batches. There are two of those for each device,
    so one can send it a batch while the other waits for a result.
    """
    batch_size, loaders, workers = (1, 0, 0) if is_live else _batch_size_and_threads(streams)
    describers = [stream.describer(batch_size) for stream in streams]
    readers = [stream.reader() for stream in streams]
    sampler = Sampler(clip, settings, readers, frames)

    def describe(batch: SampleBatch) -> tuple[int, list[Span], np.ndarray]:
        vectors = describers[batch.stream](batch.spans, batch.arrays)
        return batch.stream, batch.spans, np.asarray(vectors)[: len(batch.spans)]

    joiner = _Joiner(len(streams))
    for stream, spans, vectors in map_ahead(
        describe, sampler.batches(batch_size, loaders), workers
    ):
        joiner.add(stream, readers[stream].rows(spans, vectors))
        if joiner.has_rows():
            yield joiner.take(), sampler.duration
    for stream, reader in enumerate(readers):
        if missing := sampler.snippets - joiner.counts[stream]:
            joiner.add(stream, reader.last_rows(missing))
    yield joiner.take(), sampler.duration


def _batch_size_and_threads(streams: Sequence[Stream]) -> tuple[int, int, int]:
    """Returns the batch size, and how many threads load samples and describe batches."""
    is_sound, is_small = all(s.hears for s in streams), streams[0].settings.size < 160
    batch_size = platforms.batch_size(cpu=16 if is_sound else 8 if is_small else 4, accelerator=64)
    half_of_cores = usable_cores(16) // 2
    # With many cores, one thread that scales could not keep an accelerator fed.
    loaders = half_of_cores if usable_cores() > 2 else 0
    # One more describes the streams that run on the host.
    return batch_size, loaders, max(2 * len(platforms.inference_devices()), half_of_cores) + 1


class _Joiner:
    """Holds each stream's rows until the other streams have caught up.

    Attributes:
        counts: How many rows each stream has given in all.
    """

    def __init__(self, streams: int) -> None:
        self.counts, self._taken = [0] * streams, 0
        self._waiting: list[list[np.ndarray]] = [[] for _ in range(streams)]

    def add(self, stream: int, rows: Features) -> None:
        self._waiting[stream].append(rows)
        self.counts[stream] += len(rows)

    def has_rows(self) -> bool:
        return min(self.counts) > self._taken

    def take(self) -> Features:
        """Returns the rows that every stream has given since the last call, side by side."""
        count, self._taken = min(self.counts) - self._taken, min(self.counts)
        by_stream = [np.concatenate(parts) for parts in self._waiting]
        self._waiting = [[rows[count:]] for rows in by_stream]
        return np.hstack([rows[:count] for rows in by_stream], dtype=np.float32)
