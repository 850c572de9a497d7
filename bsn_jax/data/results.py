"""Proposals and detections as files: ActivityNet JSON, and THUMOS14's CSV for reading."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations import parse_label
from bsn_jax.data.files import read_json, replacing
from bsn_jax.data.tables import read_table
from bsn_jax.errors import InputError


class Result(NamedTuple):
    """One video's segments in seconds, best first. Detections have labels too."""

    segments: Float[np.ndarray, "n 2"]
    scores: Float[np.ndarray, "n"]
    labels: tuple[str, ...] | None = None


def write_results(path: Path, results: Iterable[tuple[str, Result]]) -> None:
    """Writes each video as it arrives, so that memory doesn't grow with their number."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write('{"version": "VERSION 1.3", "external_data": {}, "results": {')
        for index, (name, result) in enumerate(results):
            file.write(f"{',' if index else ''}\n{json.dumps(name)}: [{_format_rows(result)}]")
        file.write("\n}}\n")


def _format_rows(result: Result) -> str:
    # One format call a video is several times quicker than json.dumps of a dict a row.
    columns = [*result.segments.T.tolist(), result.scores.tolist()]
    row = '{"segment": [%r, %r], "score": %.7g}'
    if result.labels is not None:
        columns.append([json.dumps(label) for label in result.labels])
        row = row[:-1] + ', "label": %s}'
    cells = tuple(cell for cells in zip(*columns, strict=True) for cell in cells)
    return ", ".join([row] * len(result.scores)) % cells


def read_results(path: Path, fps: Mapping[str, float | None]) -> dict[str, Result]:
    """Results by video id. The frame rates turn a CSV's frame numbers into seconds."""
    if path.suffix.lower() == ".csv":
        return _read_thumos_csv(path, fps)
    results = {}
    for name, rows in read_rows_by_video(path).items():
        try:
            results[name] = _parse_rows(rows)
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}, video {name!r}: each row needs a "segment": [start, end] with '
                'start ≤ end, and a "score", all finite numbers.'
            ) from None
    return results


def read_rows_by_video(path: Path) -> dict[str, Any]:
    """The `results` object of a file in ActivityNet's form."""
    content = read_json(path)
    videos = content.get("results") if isinstance(content, dict) else None
    if not isinstance(videos, dict):
        raise InputError(f'{path} has no "results" object, with a list for each video id.')
    return videos


def _parse_rows(rows: Any) -> Result:
    segments = np.array([row["segment"] for row in rows], np.float64).reshape(len(rows), 2)
    scores = np.array([row["score"] for row in rows], np.float64).reshape(len(rows))
    finite = np.isfinite(segments).all() and np.isfinite(scores).all()
    if not finite or (segments[:, 1] < segments[:, 0]).any():
        raise ValueError
    has_labels = any("label" in row for row in rows)
    labels = tuple(parse_label(row.get("label")) for row in rows) if has_labels else None
    return _best_first(segments, scores, labels)


def _read_thumos_csv(path: Path, fps: Mapping[str, float | None]) -> dict[str, Result]:
    table = read_table(path, ["video-name", "f-init", "f-end", "score"])
    frames = np.stack([table.numbers("f-init"), table.numbers("f-end")], axis=1)
    if (backward := frames[:, 1] < frames[:, 0]).any():
        raise table.error(int(backward.argmax()), "f-end is before f-init")
    scores = table.numbers("score")
    results = {}
    for name, rows in table.rows_by("video-name").items():
        # A video that isn't annotated only adds to the count of proposals, so any rate will do.
        rate = fps.get(name, 1.0)
        if rate is None:
            raise InputError(f'{path} counts frames, so the annotations of {name!r} need an "fps".')
        results[name] = _best_first(frames[rows] / rate, scores[rows], None)
    return results


def _best_first(
    segments: Float[np.ndarray, "n 2"],
    scores: Float[np.ndarray, "n"],
    labels: tuple[str, ...] | None,
) -> Result:
    order = np.argsort(-scores, kind="stable")
    return Result(segments[order], scores[order], labels and tuple(labels[i] for i in order))
