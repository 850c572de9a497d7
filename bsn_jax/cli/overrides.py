"""The flag --set, which changes single values of a config."""

import ast
from typing import Any

from absl import flags

from bsn_jax.errors import InputError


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


def _parse_value(text: str) -> Any:
    """A number, true or false, a word, or a list of those in brackets."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        return [_parse_value(item) for item in text[1:-1].split(",") if item.strip()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"true": True, "false": False}.get(text.lower(), text)
