"""Decides what a repeated flag means. absl keeps the last value, and drops the rest in silence."""

import logging
from collections.abc import Iterator
from typing import Any

from absl import flags

from bsn_jax.cli.flags import KEYED, Listing
from bsn_jax.data.files import as_path, read_text
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)

_Arguments = list["str | _Arguments"]
"""Each flag file stands in its place, as the list of its lines."""
_Given = dict[str, Any]
"""These are values by what they set, such as `seed` or `set=grid.steps`."""


def parse_flags(values: flags.FlagValues, arguments: list[str]) -> None:
    """Joins repeated lists, and refuses other repeats that differ, unless from a flag file."""
    nested = _with_flag_files(arguments, ())
    if extra := values(["bsn", *_flat(nested)])[1:]:
        raise InputError(f"Unexpected argument {extra[0]!r}. Write flags as --name=value.")
    for key, value in _given(values, nested).items():
        if _is_listing(values, key):
            values[key].value = value


def _with_flag_files(arguments: list[str], outer: tuple[str, ...]) -> _Arguments:
    """Reads flag files as absl does, whose result doesn't say where a flag came from."""
    nested: _Arguments = []
    for argument in (rest := iter(arguments)):
        flag, equals, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            nested.append(argument)
        elif (name := name if equals else next(rest, "")) in outer:
            raise InputError(f"The flag file {name} includes itself.")
        elif name:
            lines = map(str.strip, read_text(as_path(name)).split("\n"))
            kept = [line for line in lines if line and not line.startswith(("#", "//"))]
            nested.append(_with_flag_files(kept, (*outer, name)))
    return nested


def _flat(arguments: _Arguments) -> Iterator[str]:
    for argument in arguments:
        yield from [argument] if isinstance(argument, str) else _flat(argument)


def _given(values: flags.FlagValues, arguments: _Arguments) -> _Given:
    direct: _Given = {}
    included: _Given = {}
    for key, value, is_included in _assignments(values, arguments):
        if key not in direct:
            if (earlier := included.pop(key, None)) not in (None, value):
                log.info("--%s is %r, in place of a flag file's %r.", key, value, earlier)
            (included if is_included else direct)[key] = value
        elif _is_listing(values, key):
            direct[key] = direct[key] + value
        elif direct[key] != value:
            raise InputError(
                f"--{key} is given twice, as {direct[key]!r} and as {value!r}. Keep one."
            )
    return included | direct


def _assignments(
    values: flags.FlagValues, arguments: _Arguments
) -> Iterator[tuple[str, Any, bool]]:
    """Yields each key and value, and whether they are a flag file's."""
    for argument in (rest := iter(arguments)):
        if not isinstance(argument, str):
            yield from ((*pair, True) for pair in _given(values, argument).items())
            continue
        name, equals, text = argument.lstrip("-").partition("=")
        if name not in values:
            name, text = name.removeprefix("no"), "false"
        elif not equals:
            text = "true" if values[name].boolean else str(next(rest, ""))
        if name in values:  # With --undefok, absl lets unknown flags pass.
            yield from ((*pair, False) for pair in _settings(values[name], text))


def _is_listing(values: flags.FlagValues, key: str) -> bool:
    return key in values and isinstance(values[key], Listing)


def _settings(flag: flags.Flag, text: str) -> list[tuple[str, Any]]:
    if parse := KEYED.get(flag.name):
        return [(f"{flag.name}={key}", value) for key, value in parse(text)]
    if isinstance(flag, Listing):
        return [(flag.name, flag.items_in(text))]
    return [] if isinstance(flag, flags.MultiFlag) else [(flag.name, flag.parser.parse(text))]
