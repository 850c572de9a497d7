"""The table of how often, and for how long, each class happens in each video."""

import csv
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.results.result import Result
from bsn_jax.data.sheets import as_text

_HEADER = "\ufeffvideo,label,count,seconds\r\n"
SUMMARY_FORM = begins_like(f'{_HEADER}"')


def summary_rows(name: str, events: Result, classes: Sequence[str]) -> list[list[Any]]:
    """Returns a row for each class, with the video's number of events and their seconds."""
    rows = []
    for label in classes:
        of_class = events.at(np.array([k == label for k in events.labels or ()], bool))
        starts, ends = of_class.in_order_of_time().segments.T
        # Time that an earlier event has covered counts once.
        covered = np.diff(np.maximum.accumulate(np.append(0, ends))).clip(max=ends - starts)
        rows.append([as_text(name), as_text(label), len(starts), round(float(covered.sum()), 3)])
    return rows


def write_summary(path: AnyPath, rows: Iterable[list[Any]]) -> None:
    with writing_text(path) as file:
        file.write(_HEADER)
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
