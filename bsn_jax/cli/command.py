"""What all commands share: flag parsing, logging, and how a user's mistake ends."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from types import ModuleType

from absl import app, flags

from bsn_jax.data.files import AnyPath, as_path
from bsn_jax.errors import InputError, TerminatedError


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Sends progress to standard error, and ends a user's mistake with one message and status 2."""
    log, handler = logging.getLogger("bsn_jax"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    except (InputError, flags.Error) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except TerminatedError as error:
        print(error, file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    except KeyboardInterrupt:
        os._exit(130)  # The usual exit would wait for threads to finish their videos.
    finally:
        log.removeHandler(handler)
        log.propagate = True


def parse(values: flags.FlagValues, arguments: list[str]) -> None:
    if extra := values(["bsn", *arguments])[1:]:
        raise InputError(f"Unexpected argument {extra[0]!r}. Write flags as --name=value.")


def run_command(command: ModuleType, arguments: list[str]) -> None:
    """Runs a module that has `define_flags` and `run`, on flags of its own."""
    values = flags.FlagValues()
    command.define_flags(values)
    if {"--help", "-h"} & set(arguments):
        listing = values.module_help(command).strip().partition("\n")[2]
        print(f"{command.__doc__}\n\n{listing}")
        return
    parse(values, arguments)
    command.run(values)


def launch(command: ModuleType) -> None:
    """Runs a command as an absl app, on the global flags."""
    command.define_flags(flags.FLAGS)
    flags.adopt_module_key_flags(command)

    def parse_flags(argv: list[str]) -> list[str]:
        with reporting():
            parse(flags.FLAGS, argv[1:])
        return argv[:1]

    def main(_: list[str]) -> None:
        logging.getLogger("absl").setLevel(logging.WARNING)
        with reporting():
            command.run(flags.FLAGS)

    app.run(main, flags_parser=parse_flags)


def required_path(values: flags.FlagValues, name: str) -> AnyPath:
    path = optional_path(values, name)
    if path is None:
        raise InputError(f"--{name} is required: {values[name].help}")
    return path


def optional_path(values: flags.FlagValues, name: str) -> AnyPath | None:
    text = values[name].value
    return as_path(text) if text else None


def check_empty(folder: AnyPath) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Choose another, or delete that one.")


def check_not_an_input(output: AnyPath, *inputs: AnyPath | None) -> None:
    if output.resolve() in [path.resolve() for path in inputs if path]:
        raise InputError(f"Writing {output} would overwrite an input. Choose another name.")
