"""The one way to go on past a bad video: its problem is kept, and all are reported together."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from bsn_jax.errors import BadVideosError, InputError, some_of
from bsn_jax.threads import map_ahead

log = logging.getLogger(__name__)

_R = TypeVar("_R")
Mapper = Callable[[Callable[[str], Any], Sequence[str], int], Iterable[Any]]
"""A mapper works as `map` does, given a number of threads, on one host or shared among all."""


@dataclasses.dataclass
class BadVideos:
    total: int
    """This counts all videos, good and bad."""
    skip: bool = False
    """If this is set, a warning is enough as long as some video is good."""
    problems: dict[str, str] = dataclasses.field(default_factory=dict)

    def map(
        self,
        function: Callable[[str], _R],
        names: Sequence[str],
        threads: int = 0,
        mapper: Mapper = map_ahead,
    ) -> Iterator[tuple[str, _R]]:
        """Yields the id and result of each video for which the function raises no `InputError`."""

        def attempt(name: str) -> _R | InputError:
            try:
                return function(name)
            except InputError as error:
                return InputError(str(error))  # Its traceback would keep the video in memory.

        for name, result in zip(names, mapper(attempt, names, threads), strict=True):
            if isinstance(result, InputError):
                self.problems[name] = str(result)
            else:
                yield name, result

    def messages(self) -> list[str]:
        return list(dict.fromkeys(self.problems.values()))

    def require_some_good(self) -> None:
        if self.problems and len(self.problems) == self.total:
            raise BadVideosError(some_of(self.messages(), separator="\n"))

    def report(self, results: Mapping[str, Any] | None = None) -> None:
        """Raises one error that carries the other videos' results, or warns of skipped videos."""
        self.require_some_good()
        text = some_of(self.messages(), separator="\n")
        if self.problems and not self.skip:
            error = BadVideosError(
                f"{text} Mend that, or leave such videos out with  `skip_bad=True`."
            )
            error.results = results or {}
            raise error
        if self.problems:
            names = ", ".join(sorted(self.problems))
            log.warning("%s\nSkipped %d videos: %s", text, len(self.problems), names)
