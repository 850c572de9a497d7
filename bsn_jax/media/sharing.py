"""Decodes a video once for all its regions, each of which has a reader that pulls its frames."""

import collections
import concurrent.futures
import functools
import itertools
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
    up. An error is raised in all of them, so that none takes a part of the video for the whole.

    Args:
        clips: Regions of one video, or the video alone.
        read: It takes a clip's index and its frames.
        frames: The frames of the whole picture, if only these are to be read.
    """
    whole = frames or read_frames(clips[0].whole())
    if len(clips) == 1:
        yield from ((0, part) for part in read(0, (in_region(f, clips[0]) for f in whole)))
        return
    pool = concurrent.futures.ThreadPoolExecutor(len(clips))
    busy: dict[int, _Reader[_R]] = {}
    try:
        for index in range(len(clips)):
            busy[index] = _Reader(functools.partial(read, index), pool)
        for frame in itertools.chain(whole, [None]):
            for index, reader in busy.items():
                reader.inbox.put(frame and in_region(frame, clips[index]))
            for index, reader in busy.items():
                yield from ((index, part) for part in reader.parts_of_turn())
            if not (busy := {i: reader for i, reader in busy.items() if not reader.is_done}):
                return
    finally:
        for reader in busy.values():
            reader.inbox.put(concurrent.futures.CancelledError())
        pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt))


def map_together(clips: Sequence[Clip], read: Callable[[int, Iterator[Frame]], _R]) -> list[_R]:
    """Works as `read_together`, for readers that give one result each."""
    results = dict(read_together(clips, lambda index, frames: [read(index, frames)]))
    return [results[index] for index in range(len(clips))]


class _Reader(Generic[_R]):
    """Runs in a thread, and takes a turn for each frame in its `inbox`, and for the final None.

    An error in the inbox is raised in place of a frame.
    """

    def __init__(
        self, read: Callable[[Iterator[Frame]], Iterable[_R]], pool: concurrent.futures.Executor
    ) -> None:
        self.inbox: queue.SimpleQueue[Frame | Exception | None] = queue.SimpleQueue()
        self.is_done = False
        self._turns: queue.SimpleQueue[bool] = queue.SimpleQueue()
        """As a turn ends, this is told whether it was the last."""
        self._parts: collections.deque[_R] = collections.deque()
        self._running = pool.submit(self._run, read)

    def parts_of_turn(self) -> Iterator[_R]:
        """Waits for the turn to end, and yields what the reader gave in it, or raises its error."""
        self.is_done = self._turns.get()
        while self._parts:
            yield self._parts.popleft()
        if self.is_done:
            self._running.result()

    def _run(self, read: Callable[[Iterator[Frame]], Iterable[_R]]) -> None:
        try:
            for part in read(self._frames()):
                self._parts.append(part)
        finally:
            self._turns.put(True)

    def _frames(self) -> Iterator[Frame]:
        while message := self.inbox.get():
            if isinstance(message, Exception):
                raise message
            yield message
            self._turns.put(False)
