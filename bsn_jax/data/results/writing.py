"""Writes results as ActivityNet JSON, as CSV or as WebVTT, by the file's ending."""

import csv
import html
import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TextIO

import numpy as np

from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import Form, begins_like
from bsn_jax.data.results.reading import FORMULA_STARTS, Result
from bsn_jax.errors import InputError

Results = Iterable[tuple[str, Result]]
_JSON_START = '{"version": "VERSION 1.3", "external_data": {}, "results": {'
# The byte order mark tells a spreadsheet that the file is UTF-8.
_CSV_HEADER = "\ufeffvideo,start,end,score,label\r\n"
_SUMMARY_HEADER = "\ufeffvideo,label,count,seconds\r\n"
SUMMARY_FORM = begins_like(f'{_SUMMARY_HEADER}"')
_VTT_FORM = begins_like(r"WEBVTT\n(\Z|\n\S+ --> \S+\n.+ \(\d+\.\d\d\)\n)")
"""Subtitles are WebVTT too, but their cues don't end in a score."""


def write_results(path: AnyPath, results: Results) -> None:
    """Writes each video as it arrives, so that memory doesn't grow with their number."""
    suffix = path.suffix.lower()
    if suffix == ".vtt" and "{video}" in path.name:
        # Nothing is written until all videos are done, as with a single file.
        for name, result in list(results):
            with (
                replacing(_file_of(path, name)) as scratch,
                scratch.open("w", encoding="utf-8") as file,
            ):
                _write_vtt(file, [(name, result)])
        return
    write = {".csv": _write_csv, ".vtt": _write_vtt}.get(suffix, _write_json)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write(file, results)


def result_files(path: AnyPath, videos: Collection[str]) -> list[tuple[AnyPath, Form]]:
    """The files that the results of these videos go to, each with its form."""
    suffix = path.suffix.lower()
    if suffix != ".vtt":
        # Tables that people keep may have this header too, but don't quote each id as ours do.
        start = f'{_CSV_HEADER}("|\\Z)' if suffix == ".csv" else re.escape(_JSON_START)
        return [(path, begins_like(start))]
    if len(videos) > 1 and "{video}" not in path.name:
        raise InputError(
            f"A WebVTT file describes one video, but there are {len(videos)}. "
            f"Write one for each with --output='{path.with_name('{video}.vtt')}'."
        )
    return [(_file_of(path, name), _VTT_FORM) for name in videos]


def _file_of(pattern: AnyPath, video: str) -> AnyPath:
    return pattern.with_name(pattern.name.replace("{video}", file_name(video)))


def file_name(video: str) -> str:
    """An id as part of a file's name. It cannot lead out of the folder."""
    return video.replace("%", "%25").replace("/", "%2F").replace("\\", "%5C").replace("\0", "%00")


def _write_json(file: TextIO, results: Results) -> None:
    file.write(_JSON_START)
    for index, (name, result) in enumerate(results):
        file.write(f"{',' if index else ''}\n{json.dumps(name)}: [{_json_rows(result)}]")
    file.write("\n}}\n")


def _json_rows(result: Result) -> str:
    # One format call a video is several times quicker than json.dumps of a dict a row.
    columns = [*result.segments.T.tolist(), result.scores.tolist()]
    row = '{"segment": [%r, %r], "score": %.7g}'
    if result.labels is not None:
        columns.append([json.dumps(label) for label in result.labels])
        row = row[:-1] + ', "label": %s}'
    cells = tuple(cell for cells in zip(*columns, strict=True) for cell in cells)
    return ", ".join([row] * len(result.scores)) % cells


def _write_csv(file: TextIO, results: Results) -> None:
    file.write(_CSV_HEADER)
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for name, result in results:
        for start, end, score, label in _rows(result):
            writer.writerow([as_text(name), start, end, float(f"{score:.7g}"), as_text(label)])
        if not len(result.scores):
            writer.writerow([as_text(name), "", "", "", ""])


def summary_rows(name: str, events: Result, classes: Sequence[str]) -> list[list[Any]]:
    """For each class, how many events a video has, and the seconds that they cover."""
    rows = []
    for label in classes:
        own = events.at(np.array([k == label for k in events.labels or ()], bool))
        starts, ends = own.in_order_of_time().segments.T
        # Time that an earlier event has covered counts once.
        covered = np.diff(np.maximum.accumulate(np.append(0, ends))).clip(max=ends - starts)
        rows.append([as_text(name), as_text(label), len(starts), round(float(covered.sum()), 3)])
    return rows


def write_summary(path: AnyPath, rows: Iterable[list[Any]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write(_SUMMARY_HEADER)
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from computing the cell."""
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) else cell


def _write_vtt(file: TextIO, results: Results) -> None:
    file.write("WEBVTT\n")
    for _, result in results:
        for start, end, score, label in sorted(_rows(result)):
            text = html.escape(" ".join((label or "proposal").split()), quote=False)
            first = round(start * 1000)
            last = max(round(end * 1000), first + 1)
            file.write(f"\n{_clock(first)} --> {_clock(last)}\n{text} ({score:.2f})\n")


def _clock(milliseconds: int) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1000:06.3f}"


def _rows(result: Result) -> Iterable[tuple[float, float, float, str]]:
    labels = result.labels or [""] * len(result.scores)
    starts, ends = result.segments.T.tolist()
    return zip(starts, ends, result.scores.tolist(), labels, strict=True)
