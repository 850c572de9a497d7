"""The report: one HTML file with its style, script and data inside."""

import base64
import hashlib
import importlib.resources
import json
import string
from collections.abc import Iterable

from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import begins_like
from bsn_jax.metrics.plots import plots
from bsn_jax.metrics.scores import Scores
from bsn_jax.report.timelines import VideoView, timeline_data

REPORT_FORM = begins_like(
    r"(?s)<!doctype html>.{,512}script-src 'sha256-.{,64}<title>Report</title>"
)


def write_page(
    path: AnyPath, title: str, videos: Iterable[VideoView], scores: Scores | None
) -> None:
    """Users' text enters the page only as JSON, and the script sets it as text."""
    drawing = scores and plots(scores.recall, scores.detection, "svg", (4, 2.6))
    labels: dict[str, int] = {}
    timelines = [
        timeline_data(v, lambda name: labels.setdefault(name, len(labels))) for v in videos
    ]
    data = {
        "title": title,
        "figures": list(scores.items()) if scores else [],
        "notes": scores.notes if scores else [],
        "plots": base64.b64encode(drawing).decode() if drawing else None,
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
