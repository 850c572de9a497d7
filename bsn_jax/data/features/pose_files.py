"""DeepLabCut's and SLEAP's HDF5 files, as tables with the columns of their CSV files."""

import io
import pickle
from typing import Any, NamedTuple, NoReturn

import numpy as np
from jaxtyping import Float

from bsn_jax.errors import InputError

_MAX_VALUES = 2**30


class PoseTable(NamedTuple):
    values: Float[np.ndarray, "frames columns"]
    titles: list[str]
    animals: list[str]
    """Each column's animal, which is blank if the file has only one."""
    frames: Float[np.ndarray, "frames"]


def holds_poses(file: Any) -> bool:
    """Says whether an open HDF5 file is a tracker's."""
    return {"tracks", "node_names"} <= file.keys() or _data_frame(file) is not None


def read_pose_table(file: Any, origin: object) -> PoseTable:
    if (group := _data_frame(file)) is None:
        return _of_sleap(file, origin)
    if "table" in group:
        _check_size(len(table := group["table"]) * table.dtype.itemsize // 8, origin)
        blocks = [name for name in table.dtype.names if name != "index"]
        columns = [column for name in blocks for column in _literal(table.attrs[f"{name}_kind"])]
        values, frames = np.column_stack([table[name] for name in blocks]), table["index"]
    else:
        _check_size(group["block0_values"].size, origin)
        levels = (
            np.array(_texts(group[f"axis0_level{n}"]))[group[f"axis0_label{n}"][()]].tolist()
            for n in range(group.attrs["axis0_nlevels"])
        )
        columns, values = list(zip(*levels, strict=True)), group["block0_values"][()]
        frames = group["axis1"][()]
    if not all(isinstance(column, tuple) and len(column) in (3, 4) for column in columns):
        raise InputError(f"{origin} is a table of pandas, but not DeepLabCut's. Save it as CSV.")
    # The first level is the network's name.
    animals = [str(column[1]) if len(column) == 4 else "" for column in columns]
    titles = [" ".join(map(str, column[1:])) for column in columns]
    return PoseTable(
        np.where(values == -1, np.nan, values.astype(float)), titles, animals, frames.astype(float)
    )


def _data_frame(file: Any) -> Any:
    """Finds the group in which pandas has stored a table."""
    groups = (file[key] for key in list(file.keys())[:1] if len(file) == 1)
    return next((group for group in groups if "pandas_type" in group.attrs), None)


def _of_sleap(file: Any, origin: object) -> PoseTable:
    _check_size(file["tracks"].size, origin)
    tracks, points = file["tracks"][()], _texts(file["node_names"])
    scores = file["point_scores"][()] if "point_scores" in file else None
    if not file.attrs.get("transpose", tracks.shape[1:3] == (2, len(points))):
        tracks, scores = tracks.T, None if scores is None else scores.T
    # These are now animals × axes × points × frames.
    scores = np.ones_like(tracks[:, 0]) if scores is None else scores
    values = np.concatenate([tracks, scores[:, None]], axis=1).transpose(3, 0, 2, 1)
    names = [""] if len(tracks) == 1 else _texts(file["track_names"])
    columns = [
        (a, f"{a} {p}.{k}".strip()) for a in names for p in points for k in ("x", "y", "score")
    ]
    animals, titles = map(list, zip(*columns, strict=True))
    values = values.reshape(len(values), len(columns)).astype(float)
    return PoseTable(values, titles, animals, np.arange(len(values), dtype=float))


def _texts(dataset: Any) -> list[str]:
    return [name.decode() for name in dataset[()]]


def _check_size(values: int, origin: object) -> None:
    if values > _MAX_VALUES:
        raise InputError(f"{origin} has over {_MAX_VALUES:,} values. Split it, or join its tracks.")


class _LiteralUnpickler(pickle.Unpickler):
    """Reads lists, tuples and text. It loads no name, and so can execute nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"its columns' names hold a {module}.{name}")


def _literal(pickled: bytes) -> Any:
    return _LiteralUnpickler(io.BytesIO(pickled)).load()
