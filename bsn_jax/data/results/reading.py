"""Reads proposals and detections, from files or from plain lists."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from bsn_jax.data.annotations.context import Context
from bsn_jax.data.annotations.reading import read_annotations
from bsn_jax.data.annotations.videos import UNJUDGED, parse_label
from bsn_jax.data.files import MAX_FILE_BYTES, AnyPath, PathName, as_path, read_json
from bsn_jax.data.ids import match_ids
from bsn_jax.data.results.result import Result, Results
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)


def read_results(
    results: PathName | Mapping[str, Any],
    fps: Mapping[str, float | None] | None = None,
    other_fps: float | None = None,
) -> Results:
    """Reads results, checks them, and puts each video's rows best first.

    Args:
        results: A file in any form that annotations may have, or a mapping from ids to
            (segments, scores[, labels]).
        fps: By id, the rate that turns frames into seconds. These spellings of the ids are used.
        other_fps: The rate of all other videos.
    """
    if isinstance(results, Mapping):
        rows = {str(name): _from_arrays(name, parts) for name, parts in results.items()}
        found = Results(rows, results.unjudged if isinstance(results, Results) else None)
    else:
        path = as_path(results)
        content = read_json(path) if path.suffix.lower() == ".json" else None
        is_plain = isinstance(content, dict) and "results" in content
        found = (
            _from_json(content, path) if is_plain else _from_annotations(path, fps or {}, other_fps)
        )
    spellings = {
        stored: name for name, stored in match_ids(fps or {}, [*found, *found.unjudged]).items()
    }
    return Results(
        {spellings.get(name, name): result for name, result in found.items()},
        {spellings.get(name, name): reason for name, reason in found.unjudged.items()},
    )


def _from_arrays(name: object, parts: Any) -> Result:
    if isinstance(parts, Result) and parts.unjudged:
        return parts
    try:
        return _checked(*parts)
    except (TypeError, ValueError):
        raise InputError(
            f"The result of {name!r} must be (segments, scores) or (segments, scores, labels), "
            "with finite numbers, start ≤ end, and as many of each."
        ) from None


def _from_json(content: Any, path: AnyPath) -> Results:
    """Reads ActivityNet's JSON. Long lists come in this form, so it has a quicker reader."""
    results = {}
    for name, rows in rows_by_video(content, path).items():
        try:
            results[name] = _parse_rows(rows)
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}, video {name!r}: each row needs a "segment": [start, end] with '
                'start ≤ end, and a "score", all finite numbers.'
            ) from None
    reasons = content.get(UNJUDGED)
    return Results(
        results, {k: str(v) for k, v in reasons.items()} if isinstance(reasons, dict) else None
    )


def rows_by_video(content: Any, path: AnyPath) -> dict[str, Any]:
    """Returns the `results` object of a file in ActivityNet's form."""
    videos = content.get("results") if isinstance(content, dict) else None
    if not isinstance(videos, dict):
        raise InputError(f'{path} has no "results" object, with a list for each video id.')
    return videos


def _parse_rows(rows: Any) -> Result:
    labels = [row.get("label") for row in rows] if any("label" in row for row in rows) else None
    return _checked([row["segment"] for row in rows], [row["score"] for row in rows], labels)


def _checked(segments: Any, scores: Any, labels: Any = None) -> Result:
    scores = np.array(scores, np.float64).reshape(len(scores))
    segments = np.array(segments, np.float64).reshape(len(segments), 2)
    labels = None if labels is None else tuple(map(parse_label, labels))
    finite = np.isfinite(segments).all() and np.isfinite(scores).all()
    lengths = {len(part) for part in (segments, scores, labels) if part is not None}
    if not finite or (segments[:, 1] < segments[:, 0]).any() or len(lengths) > 1:
        raise ValueError
    return Result(segments, scores, labels).best()


def _from_annotations(
    path: AnyPath, fps: Mapping[str, float | None], other_fps: float | None
) -> Results:
    """Reads results in any form of annotations. Without scores, all rows are equally good."""

    def timing_of(name: str) -> Timing:
        match = name if name in fps else match_ids([name], fps).get(name)
        return Timing(fps=fps[match] if match else other_fps)

    context = Context(timing_of=timing_of, limit=MAX_FILE_BYTES)
    videos, results = read_annotations([path], context), {}
    is_scored = any(video.scores is not None for video in videos)
    is_labelled = any(any(video.labels) for video in videos)
    for video in videos:
        scores = np.ones(len(video.labels)) if video.scores is None else video.scores
        if np.isnan(scores).any():
            raise InputError(f"{path}, video {video.id!r}: a row has no score, although others do.")
        results[video.id] = Result(video.segments, scores, video.labels if is_labelled else None)
    if not is_scored and any(video.labels for video in videos):
        log.info("%s has no scores, so its rows are ranked in the order that they have.", path)
    reasons = {video.id: video.unjudged for video in videos if video.unjudged}
    return Results({name: result.best() for name, result in results.items()}, reasons)
