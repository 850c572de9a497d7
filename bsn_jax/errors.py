"""The errors that a command reports with a message, not with a traceback."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any


class InputError(ValueError):
    """A file, argument or setting is wrong. The message names it, and says how to mend it.

    A message names an option as a keyword in backticks: `fps=`, or `overwrite=True`. The commands
    print those as their flags, in logs and notes too.
    """


class BadVideosError(InputError):
    """Some videos could not be read. The message names each, with its problem.

    Attributes:
        results: By id, whatever was finished for the other videos.
    """

    results: Mapping[str, Any] = MappingProxyType({})


class TerminatedError(Exception):
    """SIGTERM arrived, and training has saved its state."""


def some_of(items: Iterable[object], limit: int = 8, separator: str = ", ") -> str:
    """Lists the first few items for a message, and says how many more there are."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - limit} more"] if len(names) > limit else []
    return separator.join(names[:limit] + rest)


@contextlib.contextmanager
def blamed_on(origin: object) -> Iterator[None]:
    """Begins the message of an `InputError` from the block with the file or video at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
