"""What a command is, how it runs, and how a user's mistake ends it."""

import contextlib
import dataclasses
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

from absl import app, flags

from bsn_jax.cli.flags import Flag
from bsn_jax.cli.repeats import parse_flags
from bsn_jax.cli.wording import with_flags
from bsn_jax.errors import InputError, TerminatedError


@dataclasses.dataclass(frozen=True)
class Command:
    function: Callable[[flags.FlagValues], None]
    own_flags: tuple[Flag, ...]

    def define_flags(self, values: flags.FlagValues, module: str) -> None:
        for flag in self.own_flags:
            flag.define(flag.name, flag.default, flag.help, flag_values=values, module_name=module)

    def run(self, arguments: list[str]) -> None:
        """Runs on flags of its own, so that several commands can run in one process."""
        self.define_flags(values := flags.FlagValues(), __name__)
        if {"--help", "-h"} & set(arguments):
            listing = values.module_help(__name__).strip().partition("\n")[2]
            print(f"{self.function.__doc__}\n\n{listing}")
            return
        parse_flags(values, arguments)
        self._call(values)

    def launch(self) -> None:
        """Runs as an absl app, on the global flags."""
        self.define_flags(flags.FLAGS, sys.argv[0])

        def parse(argv: list[str]) -> list[str]:
            with reporting():
                parse_flags(flags.FLAGS, argv[1:])
            return argv[:1]

        def main(_: list[str]) -> None:
            logging.getLogger("absl").setLevel(logging.WARNING)
            with reporting():
                self._call(flags.FLAGS)

        app.run(main, flags_parser=parse)

    def _call(self, values: flags.FlagValues) -> None:
        for flag in self.own_flags:
            if flag.is_required and not values[flag.name].value:
                raise InputError(f"--{flag.name} is required: {flag.help}")
        with contextlib.ExitStack() as stack:
            if "distributed" in values:
                from bsn_jax.caching import enable_cache
                from bsn_jax.cli.cluster import joined

                cluster = values.coordinator_address, values.num_processes, values.process_id
                if values.distributed or cluster != (None, None, None):
                    stack.enter_context(joined(*cluster))
                enable_cache()
            self.function(values)


def command(*own_flags: Flag) -> Callable[[Callable[[flags.FlagValues], None]], Command]:
    """Makes a command of a function. Its docstring is the help."""
    return lambda function: Command(function, own_flags)


class _StandardError(logging.Handler):
    """Looks the stream up for each line, since a progress bar replaces it to stay at the bottom."""

    def emit(self, record: logging.LogRecord) -> None:
        print(with_flags(self.format(record)), file=sys.stderr, flush=True)


class _Unbreakable:
    """A stream that takes any text, and whose reader may leave, as `head` does."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.closed = stream, False
        if isinstance(stream, io.TextIOWrapper):  # A label may lie outside the locale's alphabet.
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._silenced_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._silenced_if_closed():
            self._stream.flush()

    @contextlib.contextmanager
    def _silenced_if_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self.closed = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Sends progress to standard error, and ends a user's mistake with one message and status 2."""
    log, handler = logging.getLogger("bsn_jax"), _StandardError()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = map(_Unbreakable, streams)
    try:
        yield
    except (InputError, flags.Error) as error:
        print(f"Error: {with_flags(error)}", file=sys.stderr)
        sys.exit(2)
    except TerminatedError as error:
        print(error, file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    except KeyboardInterrupt:
        os._exit(130)  # The usual exit would wait for threads to finish their videos.
    finally:
        sys.stdout.flush()
        sys.stdout, sys.stderr = streams
        log.removeHandler(handler)
        log.propagate = True
