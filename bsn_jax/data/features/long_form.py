"""Tables with a row for each frame and animal, which become one row a frame."""

import numpy as np
from jaxtyping import Float

from bsn_jax.data.tables import Table
from bsn_jax.errors import InputError

_MAX_VALUES = 2**28


def row_keys(table: Table, marks: Float[np.ndarray, "rows"], columns: list[str]) -> list[str]:
    """Returns each row's key in these columns, or none unless they tell a time's rows apart."""
    keys = [" ".join(cells) for cells in zip(*map(table.cells, columns), strict=True)]
    comes_back = 2 * len(set(keys)) <= len(keys)
    are_distinct = len(set(zip(marks.tolist(), keys, strict=True))) == len(keys)
    return keys if comes_back and are_distinct else []


def widened(
    values: Float[np.ndarray, "rows channels"],
    titles: list[str],
    marks: Float[np.ndarray, "rows"],
    keys: list[str],
    origin: str,
) -> tuple[Float[np.ndarray, "times wide"], list[str]]:
    """Returns a row for each time with the channels of every key, and their titles.

    A key that has no row at some time is NaN there.
    """
    times, rows = np.unique(marks, return_inverse=True)
    names, places = np.unique(keys, return_inverse=True)
    if len(times) * len(names) * len(titles) > _MAX_VALUES:
        raise InputError(
            f"{origin} has {len(names):,} tracks, too many to give each its channels. "
            "Join the tracks of each animal."
        )
    wide = np.full((len(times), len(names), len(titles)), np.nan)
    wide[rows, places] = values
    return wide.reshape(len(times), -1), [f"{n} {title}" for n in names for title in titles]
