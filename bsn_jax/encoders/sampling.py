"""Takes from a video only the frames that its features need, scaled, in batches."""

from collections.abc import Iterator
from typing import NamedTuple

from bsn_jax.data.features.arrays import MAX_SNIPPETS
from bsn_jax.encoders.config import ChosenSettings
from bsn_jax.encoders.motion import FLOW_SIDE, SHORTEST_STEP
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import Frame, read_frames
from bsn_jax.media.images import Image
from bsn_jax.threads import map_ahead, usable_cores

_MOST_FLOWS = 128
"""In a batch, which bounds its memory however long a snippet is."""


class Batch(NamedTuple):
    pictures: list[Image]
    repeats: list[int]
    """How many snippets show each picture. One that stands still is encoded only once."""
    flow_frames: list[tuple[float, Image]]
    """With their times. The first is the last one of the batch before."""


class Sampler:
    def __init__(
        self, clip: Clip, settings: ChosenSettings, batch_size: int, reads_ahead: bool
    ) -> None:
        self._clip, self._settings, self._batch_size = clip, settings, batch_size
        # With many cores, one thread that scales could not keep an accelerator fed.
        self._threads = usable_cores(16) // 2 if reads_ahead and usable_cores() > 2 else 0
        self.duration, self.snippets = 0.0, 0
        """Of what has been read."""

    def __iter__(self) -> Iterator[Batch]:
        batch = Batch([], [], [])
        for start, repeats, picture, small in map_ahead(
            self._scaled, self._needed(), self._threads
        ):
            if len(batch.pictures) == self._batch_size or len(batch.flow_frames) > _MOST_FLOWS:
                yield batch
                batch = Batch([], [], batch.flow_frames[-1:])
            if picture is not None:
                batch.pictures.append(picture)
                batch.repeats.append(repeats)
            if small is not None:
                batch.flow_frames.append((start, small))
        yield batch

    def _needed(self) -> Iterator[tuple[Frame, int, bool]]:
        """Each frame that is at some snippets' centres, with their count, or that ends a flow."""
        settings, last_flow = self._settings, float("-inf")
        for frame in read_frames(self._clip):
            total = round(frame.end / settings.snippet_seconds - 1e-9)
            if total > MAX_SNIPPETS:
                raise InputError(f"{self._clip.path} has over {MAX_SNIPPETS:,} snippets. Split it.")
            repeats, self.duration, self.snippets = total - self.snippets, frame.end, total
            is_due = frame.start - last_flow >= SHORTEST_STEP * settings.flow_seconds
            if ends_flow := is_due and settings.has_histograms:
                last_flow = frame.start
            if repeats or ends_flow:
                yield frame, repeats, ends_flow
        if not self.snippets:  # The video is shorter than half a snippet.
            self.snippets = 1
            yield frame, 1, False

    def _scaled(
        self, job: tuple[Frame, int, bool]
    ) -> tuple[float, int, Image | None, Image | None]:
        (frame, repeats, ends_flow), size = job, self._settings.size
        picture = frame.rgb((size, size)) if repeats and self._settings.has_pictures else None
        return frame.start, repeats, picture, frame.rgb((FLOW_SIDE,) * 2) if ends_flow else None
