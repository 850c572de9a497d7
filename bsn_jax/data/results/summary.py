"""The table of how often, and for how long, each class happens in each video."""

import csv
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bsn_jax.data.annotations.videos import UNJUDGED
from bsn_jax.data.files import AnyPath, writing_text
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.results.result import Result
from bsn_jax.data.sheets import as_text

_HEADER = "\ufeffvideo,label,count,seconds"
SUMMARY_FORM = begins_like(f'{_HEADER}(,{UNJUDGED})?\r\n"')


class Summary:
    """Gathers a row for each video and class, with the number of events and their seconds.

    The classes of `points` have no seconds.
    """

    def __init__(self, classes: Sequence[str], points: Collection[str] = ()) -> None:
        self._classes, self._points = classes or ("",), points
        self._rows: list[list[Any]] = []

    def add(self, name: str, events: Result) -> None:
        for label in self._classes:
            count, seconds = ("", "") if events.unjudged else _figures(events, label)
            figures = count, "" if label in self._points else seconds
            reason = as_text(events.unjudged or "")
            self._rows.append([as_text(name), as_text(label), *figures, reason])

    def write(self, path: AnyPath) -> None:
        """Writes the table. It has a column of reasons only if some video was not judged."""
        has_reasons = any(row[-1] for row in self._rows)
        with writing_text(path) as file:
            file.write(f"{_HEADER}{f',{UNJUDGED}' * has_reasons}\r\n")
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
                row if has_reasons else row[:-1] for row in sorted(self._rows, key=lambda r: r[:2])
            )


def _figures(events: Result, label: str) -> tuple[int, float]:
    of_class = events.at(np.array([k == label for k in events.labels or ()], bool))
    starts, ends = of_class.in_order_of_time().segments.T
    # Time that an earlier event has covered counts once.
    covered = np.diff(np.maximum.accumulate(np.append(0, ends))).clip(max=ends - starts)
    return len(starts), round(float(covered.sum()), 3)
