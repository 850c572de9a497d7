"""The report: one HTML file with its style, script and data inside."""

import base64
import hashlib
import importlib.resources
import json
import string
from collections.abc import Iterable, Mapping

from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.report.timelines import Shown, timeline_data


def write_report(
    path: AnyPath,
    title: str,
    videos: Iterable[Shown],
    figures: Mapping[str, float],
    notes: list[str],
    plots: bytes | None,
) -> None:
    """`plots` is an SVG. Users' text enters only as JSON, and the script sets it as text."""
    labels: dict[str, int] = {}
    timelines = [
        timeline_data(v, lambda name: labels.setdefault(name, len(labels))) for v in videos
    ]
    data = {
        "title": title,
        "figures": list(figures.items()),
        "notes": notes,
        "plots": plots and base64.b64encode(plots).decode(),
        "labels": list(labels),
        "videos": timelines,
    }
    page, style, script = (
        importlib.resources.files(__package__).joinpath(f"page.{ending}").read_text("utf-8")
        for ending in ("html", "css", "js")
    )
    text = string.Template(page).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())
