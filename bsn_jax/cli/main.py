"""The entry point, which hands over to one command."""

import sys

import bsn_jax
from bsn_jax.cli import (
    check,
    demo,
    detect,
    evaluate,
    export,
    extract,
    importing,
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
}


def main(arguments: list[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with reporting():
        if name in ("--help", "-h", "help"):
            print(_usage())
        elif name == "--version":
            print(bsn_jax.__version__)
        elif name in COMMANDS:
            run_command(COMMANDS[name], rest)
        else:
            raise InputError(f"There is no command {name!r}. Choose from: {', '.join(COMMANDS)}.")


def _usage() -> str:
    rows = "\n".join(f"  {name:10}{command.__doc__}" for name, command in COMMANDS.items())
    return (
        f"Usage: bsn COMMAND [--flag=value]...\n\n{rows}\n\n`bsn COMMAND --help` lists its flags."
    )
