"""Decodes a video once for all its regions, each of which has a reader that pulls its frames."""

import collections
import concurrent.futures
import queue
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import Frame, in_region, read_frames

_R = TypeVar("_R")


def read_together(
    clips: Sequence[Clip],
    read: Callable[[int, Iterator[Frame]], Iterable[_R]],
    frames: Iterator[Frame] | None = None,
) -> Iterator[tuple[int, _R]]:
    """Yields what `read` yields for each clip, after the clip's index.

    The readers run in threads, and all take a frame before any gets the next, so frames never pile
    up. After an error they are all told that the video has ended, and the error comes last.

    Args:
        clips: Regions of one video, or the video alone.
        read: It takes a clip's index and its frames.
        frames: The frames of the whole picture, if only these are to be read.
    """
    whole = frames or read_frames(clips[0].whole())
    if len(clips) == 1:
        yield from ((0, part) for part in read(0, (in_region(f, clips[0]) for f in whole)))
        return
    readers = [_Reader[_R](index) for index in range(len(clips))]
    errors: list[Exception] = []

    def turns() -> Iterator[Sequence[Frame | None]]:
        try:
            for frame in whole:
                yield [in_region(frame, clip) for clip in clips]
                if errors or all(reader.is_done for reader in readers):
                    break
        except Exception as error:
            errors.append(error)
        yield [None] * len(clips)

    pool = concurrent.futures.ThreadPoolExecutor(len(clips))
    try:
        for reader in readers:
            pool.submit(reader.run, read, errors)
        for turn in turns():
            busy = [reader for reader in readers if not reader.is_done]
            for reader in busy:
                reader.inbox.put(turn[reader.index])
            for reader in busy:
                yield from ((reader.index, part) for part in reader.parts_of_turn())
    finally:
        for reader in readers:
            reader.inbox.put(None)
        pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt))
    if errors:
        raise errors[0]


def map_together(clips: Sequence[Clip], read: Callable[[int, Iterator[Frame]], _R]) -> list[_R]:
    """Works as `read_together`, for readers that give one result each."""
    results = dict(read_together(clips, lambda index, frames: [read(index, frames)]))
    return [results[index] for index in range(len(clips))]


class _Reader(Generic[_R]):
    """Runs in a thread, and takes a turn for each frame in its `inbox`, and for the final None."""

    def __init__(self, index: int) -> None:
        self.index, self.is_done = index, False
        self.inbox: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self._turns: queue.SimpleQueue[bool] = queue.SimpleQueue()
        """As a turn ends, this is told whether it was the last."""
        self._parts: collections.deque[_R] = collections.deque()

    def run(
        self, read: Callable[[int, Iterator[Frame]], Iterable[_R]], errors: list[Exception]
    ) -> None:
        def frames(frame: Frame | None) -> Iterator[Frame]:
            while frame:
                yield frame
                self._turns.put(False)
                frame = self.inbox.get()

        try:
            if first := self.inbox.get():
                for part in read(self.index, frames(first)):
                    self._parts.append(part)
        except Exception as error:
            errors.append(error)
        finally:
            self._turns.put(True)

    def parts_of_turn(self) -> Iterator[_R]:
        """Waits for the turn to end, and yields what the reader gave in it."""
        self.is_done = self._turns.get()
        while self._parts:
            yield self._parts.popleft()
