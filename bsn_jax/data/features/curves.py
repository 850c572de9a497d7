"""TEM's three curves as CSV files."""

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.arrays import as_rows
from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.tables import Table, read_table
from bsn_jax.data.times import even_step, read_times
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError, blamed_on

CURVE_NAMES = ("action", "start", "end")
_HEADER = "action,start,end,xmin,xmax"
CURVES_FORM = begins_like(f"{_HEADER}\n")


def read_curves(path: AnyPath, timing: Timing) -> tuple[Float[np.ndarray, "snippets 3"], Timeline]:
    table = read_table(path, CURVE_NAMES)
    if not table.line_numbers:
        raise InputError(f"{path} has a header but no rows.")
    values = np.stack([table.numbers(name) for name in CURVE_NAMES], axis=1)
    if values.min() < 0 or values.max() > 1:
        outside = ((values < 0) | (values > 1)).any(axis=1)
        raise table.error(int(outside.argmax()), "curves are probabilities, from 0 to 1")
    frames = _first_and_step(table, "frame") if "frame" in table else None
    fractions = _fractions(table) if "xmin" in table and "xmax" in table else None
    with blamed_on(path):
        if frames:
            timeline = timing.of_frames(*frames, len(values))
        elif fractions:
            timeline = timing.of_fractions(*fractions)
        else:
            timeline = timing.of_even_snippets(len(values))
    return as_rows(values, path), timeline


def write_curves(
    path: AnyPath, curves: Float[np.ndarray, "steps 3"], edges: Float[np.ndarray, "edges"]
) -> None:
    """Writes the curves. `edges` holds the edges of the steps, as fractions of the video."""
    table = np.column_stack([curves, edges[:-1], edges[1:]])
    with replacing(path) as scratch:
        np.savetxt(scratch, table, "%.9g", ",", header=_HEADER, comments="")


def _fractions(table: Table) -> tuple[float, float]:
    low, high = table.numbers("xmin"), table.numbers("xmax")
    # The first and the last step may reach beyond the video.
    if not (low[0] < high[-1] and high[0] > 0 and low[-1] < 1):
        raise table.error(-1, "xmin and xmax are fractions of the video, rising from 0 to 1")
    _first_and_step(table, "xmin")
    return float(low[0]), float(high[-1] - low[0]) / len(low)


def _first_and_step(table: Table, name: str) -> tuple[float, float] | None:
    """Returns a column's first value and constant step, or None for a single row."""
    if len(times := read_times(table, name, name).values) == 1:
        return None
    problem = f"{name} must rise in even steps"
    return float(times[0]), even_step(table, times, range(len(times)), problem)
