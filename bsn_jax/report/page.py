"""The report: one HTML file with its style, its script and each video's data inside."""

import base64
import hashlib
import importlib.resources
import json
import math
import string
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.boxes import Boxes
from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timeline
from bsn_jax.metrics.plots import plots
from bsn_jax.metrics.scores import Scores
from bsn_jax.ops.overlap import iou

MOST_ROWS = 1000
_MOST_POINTS = 2000
REPORT_FORM = begins_like(
    r"(?s)<!doctype html>.{,512}script-src 'sha256-.{,64}<title>Report</title>"
)


class VideoView(NamedTuple):
    """What is known about a video."""

    id: str
    duration: float | None = None
    truth: Video | None = None
    result: Result | None = None
    tracks: Result | None = None
    curves: tuple[Float[np.ndarray, "steps 3"], Timeline] | None = None
    link: str | None = None


def timeline_data(video: VideoView, number_of: Callable[[str], int]) -> dict[str, Any]:
    """Labels are numbers into one list for the whole page."""
    known = video.truth
    truth = Result(known.segments, np.ones(len(known.labels)), known.labels) if known else None
    found = {"proposals": video.result, "tracks": video.tracks}
    ends = [part.segments.max(initial=0) for part in (truth, *found.values()) if part]
    data = {
        "id": video.id,
        "duration": float(video.duration or max(ends, default=0) or 1),
        "match": None if truth is None else match(truth, video.result),
        "link": video.link,
        "truth": truth and _rows(truth, number_of),
        "curves": video.curves and _curves(*video.curves),
    }
    for name, part in found.items():
        data[name] = part and _rows(part.best(MOST_ROWS), number_of)
    return data


def match(truth: Result, result: Result | None) -> float | None:
    """The mean over the n instances of their best tIoU with one of the best 2n results."""
    if not (count := len(truth.segments)):
        return None
    if not result:
        return 0.0
    best = result.best(2 * count)
    overlap = iou(truth.segments, best.segments)
    if len(set(result.labels or ())) > 1 and any(truth.labels or ()):
        overlap *= np.equal.outer(np.array(truth.labels), np.array(best.labels))
    return round(float(overlap.max(axis=1, initial=0).mean()), 3)


def track_spans(boxes: Boxes, edges: Callable[[int], tuple[float, float]]) -> Result:
    """Each track from its first frame to its last, under its best label. `edges` are a frame's."""
    rows = []
    for number, track in boxes.by(boxes.tracks).items():
        label = max(track.by(track.labels).items(), key=lambda pair: pair[1].scores.sum())[0]
        span = edges(int(track.frames.min()))[0], edges(int(track.frames.max()))[1]
        score = track.scores[track.labels == label].mean()
        rows.append((span, score, label or f"track {number}"))
    spans, scores, labels = zip(*sorted(rows, key=lambda row: -row[1]), strict=True)
    return Result(np.array(spans), np.array(scores), labels)


def _rows(result: Result, number_of: Callable[[str], int]) -> str:
    """Start and end, score and label, as float32. The page unpacks only the video in view."""
    labels: Iterable[str] = result.labels or [""] * len(result.scores)
    table = np.column_stack([result.segments, result.scores, [*map(number_of, labels)]])
    return _encoded(table.astype("<f4"))


def _curves(values: Float[np.ndarray, "steps 3"], timeline: Timeline) -> dict[str, Any]:
    # Maxima keep a boundary's peak visible.
    group = math.ceil(len(values) / _MOST_POINTS)
    peaks = np.maximum.reduceat(values, np.arange(0, len(values), group))
    levels = _encoded((255 * peaks).round().astype(np.uint8))
    return {"offset": timeline.offset, "step": group * timeline.snippet_seconds, "levels": levels}


def _encoded(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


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
