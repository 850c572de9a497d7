"""Proposals and detections in memory, and read from ActivityNet JSON or CSV."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from bsn_jax.data.annotations.spreadsheet import VIDEO_COLUMNS
from bsn_jax.data.annotations.videos import parse_label
from bsn_jax.data.files import AnyPath, PathName, as_path, read_json
from bsn_jax.data.ids import match_ids
from bsn_jax.data.tables import read_table
from bsn_jax.errors import InputError

FORMULA_STARTS = ("=", "+", "-", "@", "'")
"""In a CSV, text that begins with one of these follows an apostrophe."""


class Result(NamedTuple):
    """What was found in one video. Events are in order of time, and ranked lists best first.

    Attributes:
        segments: Each row's start and end, in seconds.
        scores: Each row's score.
        labels: Each row's class, or None for proposals.
    """

    segments: Float[np.ndarray, "n 2"]
    scores: Float[np.ndarray, "n"]
    labels: tuple[str, ...] | None = None

    def at(self, rows: Shaped[np.ndarray, "_"]) -> "Result":
        """These `rows`, which are indices or a mask."""
        labels = self.labels and tuple(self.labels[i] for i in np.arange(len(self.scores))[rows])
        return Result(self.segments[rows], self.scores[rows], labels)

    def at_least(self, score: float) -> "Result":
        """The rows with this `score` or a higher one."""
        return self.at(self.scores >= score)

    def best(self, count: int | None = None) -> "Result":
        """The `count` rows with the highest scores, or all, best first."""
        return self.at(np.argsort(-self.scores, kind="stable")[:count])

    def in_order_of_time(self) -> "Result":
        """The same rows, by their starts."""
        return self.at(np.argsort(self.segments[:, 0], kind="stable"))


def read_results(
    results: PathName | Mapping[str, Any], fps: Mapping[str, float | None] | None = None
) -> dict[str, Result]:
    """Reads results, checks them, and puts each video's rows best first.

    Args:
        results: A JSON or CSV file, or a mapping from ids to (segments, scores[, labels]).
        fps: By id, the rate that turns frames into seconds. These spellings of the ids are used.
    """
    if isinstance(results, Mapping):
        found = {str(name): _from_arrays(name, parts) for name, parts in results.items()}
    else:
        path = as_path(results)
        found = _read_csv(path, fps or {}) if path.suffix.lower() == ".csv" else _read_json(path)
    own = {stored: name for name, stored in match_ids(fps or {}, found).items()}
    return {own.get(name, name): result for name, result in found.items()}


def _from_arrays(name: object, parts: Any) -> Result:
    try:
        return _checked(*parts)
    except (TypeError, ValueError):
        raise InputError(
            f"The result of {name!r} must be (segments, scores) or (segments, scores, labels), "
            "with finite numbers, start ≤ end, and as many of each."
        ) from None


def _read_json(path: AnyPath) -> dict[str, Result]:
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


def read_rows_by_video(path: AnyPath) -> dict[str, Any]:
    """The `results` object of a file in ActivityNet's form."""
    content = read_json(path)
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


def _read_csv(path: AnyPath, fps: Mapping[str, float | None]) -> dict[str, Result]:
    """Our own table in seconds, or THUMOS14's in frames."""
    table = read_table(path, ["video", "score"], {"video": VIDEO_COLUMNS})
    columns = ("f_init", "f_end") if (in_frames := "f_init" in table) else ("start", "end")
    if not all(name in table for name in columns):
        raise InputError(f"{path} needs the columns start and end, or f-init and f-end.")
    numbers = np.stack([table.numbers(name, optional=True) for name in (*columns, "score")], axis=1)
    times, scores, is_given = numbers[:, :2], numbers[:, 2], np.isfinite(numbers)
    # A row with nothing but its id stands for a video in which nothing was found.
    is_whole = is_given.all(axis=1) == is_given.any(axis=1)
    table.require(is_whole, lambda _: "a row needs a start, an end and a score")
    table.require(~(times[:, 0] > times[:, 1]), lambda _: "the end is before the start")
    labels = [parse_label(unescaped(cell)) for cell in table.columns.get("label", ())]
    groups = {unescaped(name): rows for name, rows in table.rows_by("video").items()}
    rates = {match: fps[name] for name, match in match_ids(fps, groups).items()}
    results = {}
    for name, rows in groups.items():
        rows = [row for row in rows if is_given[row, 0]]
        # A video that isn't annotated only adds to the count of proposals, so any rate will do.
        if (rate := rates.get(name, 1.0) if in_frames else 1.0) is None:
            raise InputError(f'{path} counts frames, so the annotations of {name!r} need an "fps".')
        own_labels = tuple(labels[row] for row in rows) if any(labels) else None
        results[name] = Result(times[rows] / rate, scores[rows], own_labels).best()
    return results


def unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(FORMULA_STARTS) else cell
