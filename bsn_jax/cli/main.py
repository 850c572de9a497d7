"""The entry point, which hands over to one command."""

import sys
from collections.abc import Mapping
from types import ModuleType

import bsn_jax
from bsn_jax.cli import (
    check,
    demo,
    detect,
    evaluate,
    export,
    extract,
    importing,
    objects,
    prepare,
    propose,
    report,
    train,
)
from bsn_jax.cli.command import reporting, run_command
from bsn_jax.errors import InputError

COMMANDS = {
    "demo": demo,
    "train": train,
    "propose": propose,
    "detect": detect,
    "evaluate": evaluate,
    "report": report,
    "extract": extract,
    "check": check,
    "prepare": prepare,
    "import": importing,
    "export": export,
    "objects": objects,
}


def main(arguments: list[str] | None = None) -> None:
    with reporting():
        _dispatch("bsn", COMMANDS, sys.argv[1:] if arguments is None else arguments)


def _dispatch(prefix: str, commands: Mapping[str, ModuleType], arguments: list[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in ("--help", "-h", "help"):
        rows = "\n".join(f"  {name:10}{command.__doc__}" for name, command in commands.items())
        print(f"Usage: {prefix} COMMAND [--flag=value]...\n\n{rows}\n")
        print(f"`{prefix} COMMAND --help` lists its flags.")
    elif name == "--version":
        print(bsn_jax.__version__)
    elif name not in commands:
        raise InputError(f"There is no command {name!r}. Choose from: {', '.join(commands)}.")
    elif commands[name] is objects:
        _dispatch(f"{prefix} {name}", objects.COMMANDS, rest)
    else:
        run_command(commands[name], rest)
