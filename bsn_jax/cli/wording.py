"""The library's messages name keywords. A command shows the flags that stand for them."""

import ast
import re
import shlex

_KEYWORD = re.compile(r"`([a-z_]+)=([^`]*)`")
_OTHER_NAMES = {"max_boxes": "max_proposals"}


def with_flags(message: object) -> str:
    """Turns `fps=` into --fps, and `columns={'label': 'NAME'}` into --columns=label=NAME."""
    return _KEYWORD.sub(_as_flag, str(message))


def _as_flag(keyword: re.Match[str]) -> str:
    name, text = keyword.groups()
    flag = f"--{_OTHER_NAMES.get(name, name)}"
    try:
        value = ast.literal_eval(text or "True")
    except (ValueError, SyntaxError):
        return keyword[0]  # This is the user's text, such as a label.
    if isinstance(value, dict):
        value = ",".join(f"{role}={column}" for role, column in value.items())
    return flag if value is True else f"{flag}={shlex.quote(str(value))}"
