"""Lets Ctrl-C and SIGTERM end a live stream's input, so that what was found is still given."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_SIGNALS = signal.SIGINT, signal.SIGTERM
_ECHO_SECONDS = 1.0
"""Launchers such as `timeout` send one signal twice. A repeat that comes later is the user's."""


class StopRequest:
    """Handles a signal by remembering it.

    Attributes:
        number: The signal that has come, if any.
    """

    def __init__(self) -> None:
        self.number: int | None = None
        self._since = 0.0

    def __call__(self, number: int, _: object) -> None:
        if self.number is None:
            self.number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextlib.contextmanager
def deferred_stop() -> Iterator[StopRequest]:
    """Holds Ctrl-C and SIGTERM back until the outermost such block ends, or Ctrl-C is repeated."""
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    outer = next((h for h in handlers.values() if isinstance(h, StopRequest)), None)
    if outer or threading.current_thread() is not threading.main_thread():
        yield outer or StopRequest()
        return
    request = StopRequest()
    replaced = [number for number in _SIGNALS if handlers[number] not in (signal.SIG_IGN, None)]
    for number in replaced:
        signal.signal(number, request)
    try:
        yield request
    finally:
        for number in replaced:
            signal.signal(number, handlers[number])
        if request.number:
            signal.raise_signal(request.number)
