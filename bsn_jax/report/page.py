"""The report as one HTML file, with its style, its script and its content inside."""

import base64
import hashlib
import importlib.resources
import json
import re
import string
from typing import Any

from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import begins_like

REPORT_FORM = begins_like(
    r"(?s)<!doctype html>.{,512}script-src 'sha256-.{,64}<title>Report</title>"
)
_IMPORT = re.compile(r'^import (?:{[^}]*} from )?"\./(\w+\.js)";\n', re.MULTILINE)


def write_page(path: AnyPath, title: str, content: dict[str, Any]) -> None:
    """Writes the page. Users' text enters it only as JSON, and the script sets it as text."""
    data = json.dumps({"title": title} | content, separators=(",", ":")).replace("<", "\\u003c")
    script = _joined("main.js", set())
    text = string.Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data,
        # The browser keeps edits under this, so that they never land in another report.
        digest=hashlib.sha256(data.encode()).hexdigest()[:16],
    )
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def _joined(module: str, done: set[str]) -> str:
    """Joins a module, after all that it imports, into one scope.

    A page that is opened from a file cannot fetch other modules.
    """
    if module in done:
        return ""
    done.add(module)
    source = _asset(f"script/{module}")
    earlier = "".join(_joined(name, done) for name in _IMPORT.findall(source))
    return earlier + re.sub("(?m)^export ", "", _IMPORT.sub("", source))


def _asset(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text("utf-8")
