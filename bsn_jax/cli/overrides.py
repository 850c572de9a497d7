"""The flag --set, which changes single values of a config."""

import ast
from collections.abc import Iterable
from typing import Any

from absl import flags

from bsn_jax.errors import InputError
from bsn_jax.settings import Settings


def define_flag(values: flags.FlagValues, module: str) -> None:
    about = "KEY=VALUE: changes one setting. Repeatable."
    flags.DEFINE_multi_string("set", [], about, flag_values=values, module_name=module)


def setting_changes(values: flags.FlagValues) -> dict[str, Any]:
    """The values of `--set`, by key."""
    changes = {}
    for assignment in values.set:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        changes[key.strip()] = _parse_value(text)
    return changes


def check_changeable(changes: Iterable[str], config: Settings, allowed: tuple[str, ...]) -> None:
    """`allowed` are the beginnings of the keys that this command may change."""
    if fixed := [key for key in changes if not key.startswith(allowed)]:
        raise InputError(
            f"{fixed[0]} was fixed by training, or belongs to another command. Here --set "
            f"takes: {', '.join(key for key in config.flat() if key.startswith(allowed))}."
        )


def _parse_value(text: str) -> Any:
    """A number, true or false, a word, or a list of those in brackets."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        return [_parse_value(item) for item in text[1:-1].split(",") if item.strip()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"true": True, "false": False}.get(text.lower(), text)
