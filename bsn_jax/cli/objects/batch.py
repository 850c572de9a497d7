"""Runs a function on many videos. A broken one is named at the end, and costs no others."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from bsn_jax.data.clips import Clip
from bsn_jax.errors import InputError, bad_videos, some_of
from bsn_jax.threads import map_ahead, usable_cores

log = logging.getLogger(__name__)

_REPORT_SECONDS = 30
_MOST_THREADS = 16


@dataclasses.dataclass
class Batch:
    clips: Mapping[str, Clip]
    problems: list[str] = dataclasses.field(default_factory=list)

    def map(
        self,
        function: Callable[[str], Any],
        in_rounds: Callable[..., Iterable[Any]] = lambda work, names: work(names),
    ) -> Iterator[tuple[str, Any]]:
        """`in_rounds` shares the videos among several hosts."""

        def attempt(name: str) -> tuple[str, Any]:
            try:
                return name, function(name)
            except InputError as error:
                return name, error

        def work(names: list[str]) -> Iterator[tuple[str, Any]]:
            return map_ahead(attempt, names, min(usable_cores(), _MOST_THREADS))

        reported = time.monotonic()
        for done, (name, result) in enumerate(in_rounds(work, list(self.clips)), start=1):
            if isinstance(result, InputError):
                self.problems.append(str(result))
            else:
                yield name, result
            if time.monotonic() - reported > _REPORT_SECONDS:
                log.info("Done with %d of %d.", done, len(self.clips))
                reported = time.monotonic()
        if len(self.problems) == len(self.clips):
            raise InputError(some_of(self.problems, separator="\n"))

    def settle(self, skip_bad: bool) -> None:
        if self.problems:
            if not skip_bad:
                raise bad_videos(self.problems)
            text = some_of(self.problems, separator="\n")
            log.warning("%s\nSkipped %d videos.", text, len(self.problems))
