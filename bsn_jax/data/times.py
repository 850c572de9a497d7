"""Columns of times in any table: their names, their units, and whether they rise evenly."""

import datetime
import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.tables import SECONDS_IN, Table, is_blank, is_number
from bsn_jax.errors import InputError

EPOCH = 1e8
"""Seconds from here on count from 1970, and not from the start of the recording."""
_FRAME_WORDS = {"frame", "frames", "f"}
_SECONDS_IN_HEADER = SECONDS_IN | {"hh": 3600.0, "m": 60.0, "mm": 60.0, "sf": 1.0, "hmsf": 1.0}
"""The last two are The Observer's, for seconds with their fraction."""
UNIT_WORDS = _FRAME_WORDS | _SECONDS_IN_HEADER.keys()
_FRAME_COUNTER = re.compile(r"frames?(_?(id|idx|index|no|nr|num|number))?")
_CLOCK_WORDS = {"time", "timestamp", "datetime", "t", "seconds", "milliseconds", "millis"}
_CLOCK_FILLERS = {"stamp", "date", "elapsed", "in", "unix", "epoch", "utc", "relative"}
_CLOCK_FILLERS |= {"recording", "trial", "video", *_SECONDS_IN_HEADER}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME_OF_DAY = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[./]\d\d?[./]\d{2,4})[ T,]+\d\d?:\d\d.*|[\d:.]+\s*[AP]M",
    re.IGNORECASE,
)


class Times(NamedTuple):
    values: Float[np.ndarray, "rows"]
    unit: Literal["seconds", "frames"] | None
    """This is None if neither the header nor a cell names a unit."""


def is_clock(name: str) -> bool:
    """Tells whether a column's name says that it holds the time of each row."""
    words = set(name.split("_"))
    return bool(words & _CLOCK_WORDS) and words <= _CLOCK_WORDS | _CLOCK_FILLERS


def is_frame_counter(name: str) -> bool:
    return bool(_FRAME_COUNTER.fullmatch(name))


def counts_frames(name: str) -> bool:
    return bool(_FRAME_WORDS & set(name.split("_")))


def is_time_of_day(cell: str) -> bool:
    """Tells whether a cell has a date or an AM or PM, and so cannot be a time into a recording."""
    return bool(_TIME_OF_DAY.fullmatch(cell.strip()))


def is_time(cell: str) -> bool:
    return is_number(cell) or is_time_of_day(cell)


def read_times(table: Table, column: str, name: str, optional: bool = False) -> Times:
    """Parses a column of times. A unit in a cell, as in 1:02.5, wins over the one in `name`.

    Dates count from the first row. Optional gaps are NaN.
    """
    cells = table.columns[column]
    if cells and _DATE.match(cells[0].strip()):
        return Times(_since_first(table, column), "seconds")
    has_unit = np.zeros(len(cells), bool)
    if re.search(r"[^\d\s.,eE+-]", "".join(cells)):
        has_unit[:] = [(":" in c or c.strip()[-1:].isalpha()) and not is_blank(c) for c in cells]
    units = {_SECONDS_IN_HEADER[word] for word in name.split("_") if word in _SECONDS_IN_HEADER}
    # With several units, as in mm:ss.ms, plain numbers are seconds.
    values = table.numbers(column, optional, min(units) if len(units) == 1 else 1.0)
    if counts_frames(name):
        if not has_unit.any():
            return Times(values, "frames")
        table.require(has_unit | np.isnan(values), lambda _: f"{column} mixes frames and times")
    if 3600 in units and min(units) >= 60:  # Under h:mm, 1:30 is an hour and a half.
        values = values * np.where([cell.count(":") == 1 for cell in cells], 60, 1)
    if units or has_unit.any():
        return Times(values.round(9), "seconds")
    if len(values) and values[0] >= 1000 * EPOCH:  # The size of a Unix time gives its unit away.
        return Times(values / 1000.0 ** round(math.log(values[0] / 1.7e9, 1000)), "seconds")
    return Times(values, None)


def _since_first(table: Table, column: str) -> Float[np.ndarray, "rows"]:
    try:
        dates = [datetime.datetime.fromisoformat(cell) for cell in table.cells(column)]
        return np.array([(date - dates[0]).total_seconds() for date in dates])
    except (ValueError, TypeError) as error:
        raise InputError(f"{table.origin} has a date that cannot be read: {error}.") from None


def spacing(times: Float[np.ndarray, "rows"]) -> tuple[float, Bool[np.ndarray, "steps"]]:
    """Returns the usual step between two or more times, and which steps are of that size.

    Rounded times are a little uneven. A lost or repeated row is off by a whole step.
    """
    steps = np.diff(times)
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    is_usual = (np.abs(steps - usual) <= 0.505 * usual) & (steps > 0)
    # The mean of the usual steps is exact even where each time is rounded.
    return float(steps[is_usual].mean()) if is_usual.any() else 0.0, is_usual


def even_step(
    table: Table, times: Float[np.ndarray, "some"], rows: Sequence[int], problem: str
) -> float:
    """Returns the step between the times of these rows, or names the first row that is off."""
    step, is_usual = spacing(times)
    if not is_usual.all():
        raise table.error(rows[int(is_usual.argmin()) + 1], problem)
    return step
