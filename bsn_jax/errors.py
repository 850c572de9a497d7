"""The ends of a command that get a message, not a traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file, flag or setting is wrong. The message names it, and the cure."""


class TerminatedError(Exception):
    """SIGTERM arrived, and training has saved its state."""


def some_of(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """The first few items for a message, and how many more there are."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - most} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)


def bad_videos(problems: Iterable[str]) -> InputError:
    """For a command that could go on without them."""
    text = some_of(problems, separator="\n")
    return InputError(f"{text} Mend that, or leave such videos out with --skip_bad.")
