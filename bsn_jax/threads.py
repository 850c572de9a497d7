"""Work in threads, for decoders and compiled programs, which release Python's lock."""

import collections
import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


def usable_cores(limit: int = 2**16) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, limit)


@contextlib.contextmanager
def meanwhile(function: Callable[[], object]) -> Iterator[None]:
    """Calls the function in a thread while the block runs, and waits for it at the end."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(function)
        yield
        running.result()


def map_ahead(function: Callable[[_T], _R], items: Iterable[_T], threads: int) -> Iterator[_R]:
    """Works as `map`, while threads work on the next few items. With no threads, it is `map`."""
    if not threads:
        yield from map(function, items)
        return
    running: collections.deque[concurrent.futures.Future[_R]] = collections.deque()
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) >= 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        # A running item may take hours, which Ctrl-C must not wait for.
        pool.shutdown(not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)
