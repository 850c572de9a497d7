"""Progress of long work: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from typing import Any

log = logging.getLogger(__name__)

_SECONDS_BEFORE_BAR, _SECONDS_BETWEEN_LINES = 1, 30


class Progress:
    """A context for one piece of work. Quick work shows nothing, and neither does a quiet log."""

    def __init__(self, name: str, total: int, unit: str) -> None:
        self._name, self._total, self._unit = name, total, unit
        self._since, self._line, self._details = time.monotonic(), "", ""
        self._has_terminal = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
            log.info("%s  %s", self._name, self._line)

    def update(self, done: int, details: str = "") -> None:
        """New details always get a line in a log. The count alone gets one now and then."""
        self._details = details or self._details
        self._line = f"{done}/{self._total} {self._unit}  {self._details}".rstrip()
        wait = _SECONDS_BEFORE_BAR if self._has_terminal else _SECONDS_BETWEEN_LINES
        if not (details or self._bar or time.monotonic() - self._since > wait):
            return
        if self._has_terminal:
            self._bar = self._bar or self._started_bar()
            self._bar.update(self._bar.task_ids[0], completed=done, line=self._line)
        else:
            log.info("%s  %s", self._name, self._line)
            self._since = time.monotonic()

    def _started_bar(self) -> Any:
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(16),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[line]}"),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(self._name, total=self._total, line="")
        bar.start()
        return bar
