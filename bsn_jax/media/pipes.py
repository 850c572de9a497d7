"""Reads the bytes of a live stream, from standard input or a named pipe."""

import contextlib
import os
import select
import sys
from collections.abc import Iterator

from bsn_jax.data.files import AnyPath
from bsn_jax.stopping import StopRequest, deferred_stop

_POLL_SECONDS = 0.1


class Pipe:
    """Hands over whatever has come, and does not wait to fill a buffer.

    A request to stop ends the input. As an exception it would be lost inside FFmpeg's callback.

    Attributes:
        position: How many bytes have been read.
    """

    def __init__(self, descriptor: int, stop: StopRequest) -> None:
        self._descriptor, self._stop, self.position = descriptor, stop, 0

    def read(self, size: int) -> bytes:
        while not self._stop.number:
            if select.select([self._descriptor], [], [], _POLL_SECONDS)[0]:
                self.position += len(data := os.read(self._descriptor, size))
                return data
        return b""


@contextlib.contextmanager
def opened_pipe(path: AnyPath) -> Iterator[Pipe]:
    """Opens standard input for "-", or else a named pipe, without waiting for its writer."""
    is_named = str(path) != "-"
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if is_named else sys.stdin.fileno()
    try:
        with deferred_stop() as stop:
            yield Pipe(descriptor, stop)
    finally:
        if is_named:
            os.close(descriptor)
