"""Arrays of features from files. Nothing that is read can execute code."""

import contextlib
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.pose_files import holds_poses, read_pose_table
from bsn_jax.data.features.poses import PoseColumns
from bsn_jax.data.features.tables import TABLE_ENDINGS, Rows, read_feature_table, tracked_rows
from bsn_jax.data.features.torch_files import load_tensors
from bsn_jax.data.files import AnyPath, on_disk
from bsn_jax.errors import InputError, some_of

HDF5_ENDINGS = (".h5", ".hdf5")
ENDINGS = (".npy", ".npz", *TABLE_ENDINGS, ".pt", ".pth", *HDF5_ENDINGS)
MAX_SNIPPETS = 2**22
"""Beyond this many snippets, float32 no longer holds a snippet's centre exactly."""
MAX_CHANNELS = 2**16
MAX_VALUES = 2**32
ALL_ROWS = slice(None)
_USUAL_KEYS = ("features", "feature", "feats", "feat")


def read_array(
    path: AnyPath, key: str | None = None, rows: slice = ALL_ROWS
) -> Float[np.ndarray, "snippets channels"]:
    return read_rows(path, key, rows).values


def read_rows(
    path: AnyPath,
    key: str | None = None,
    rows: slice = ALL_ROWS,
    is_transposed: Callable[[int, int], bool] = lambda *_: False,
) -> Rows:
    """Reads rows of the file's one array, or of the one under `key`.

    `is_transposed` tells from the stored shape whether it is channels × snippets.
    """
    origin = f"{path}, {key!r}," if key else path
    if table := None if key else _table_in(path):
        return table._replace(values=as_rows(table.values, origin, rows))
    with _array_in(path, key, origin) as array:
        return Rows(
            as_rows(array, origin, rows, is_transposed(*_matrix_shape(array.shape, origin)))
        )


def is_pose_file(path: AnyPath) -> bool:
    """Tells a tracker's HDF5 file. One that is damaged is named when it is read."""
    if path.suffix.lower() in HDF5_ENDINGS:
        with contextlib.suppress(InputError), _opened(path) as content:
            return holds_poses(content)
    return False


def _table_in(path: AnyPath) -> Rows | None:
    if path.suffix.lower() in TABLE_ENDINGS:
        return read_feature_table(path)
    if not is_pose_file(path):
        return None
    with _opened(path) as content:
        values, titles, animals, frames = read_pose_table(content, path)
        return tracked_rows(values, titles, PoseColumns.of(titles, animals, True), frames)


def stored_shape(path: AnyPath, key: str | None) -> tuple[int, ...]:
    with _array_in(path, key, path) as array:
        return _matrix_shape(array.shape, path)


@contextlib.contextmanager
def _array_in(path: AnyPath, key: str | None, origin: object) -> Iterator[Any]:
    with _opened(path) as content:
        if isinstance(content, _Archive):
            content = content.array(key or _only_key(content.keys(), path), origin)
        elif hasattr(content, "keys"):
            content = _only_array(content[key] if key else content, origin)
        yield content


def video_keys(path: AnyPath) -> list[str]:
    """Returns the ids in a file that holds many videos, and none for a file that holds one."""
    if path.suffix.lower() not in (".npz", *HDF5_ENDINGS) or is_pose_file(path):
        return []
    with _opened(path) as content:
        keys = list(content.keys())
    lone = len(keys) == 1 and path.suffix.lower() == ".npz"
    return [] if lone or set(keys) & set(_USUAL_KEYS) else keys


def as_rows(
    values: Any, origin: object, rows: slice = ALL_ROWS, transposed: bool = False
) -> Float[np.ndarray, "snippets channels"]:
    """Checks an array of features or curves before reading it, and returns its rows in float32."""
    stored = _matrix_shape(values.shape, origin)
    _check_limits(shape := stored[::-1] if transposed else stored, origin)
    index = (ALL_ROWS, rows) if transposed else rows
    if hasattr(values, "detach"):
        values = values.detach().reshape(stored)[index].cpu()
        part = (values if values.is_complex() else values.float()).numpy()
    else:
        part = np.asarray(values[index] if values.shape[0] == stored[0] else values[0][index])
    if transposed:
        part = part.reshape(shape[1], -1).T
    if not np.can_cast(part.dtype, np.longdouble, "same_kind"):
        raise InputError(f"{origin} holds {part.dtype} values. It must hold real numbers.")
    with np.errstate(over="ignore"):
        result = np.array(part, np.float32, order="C").reshape(-1, shape[1])
    if not np.isfinite(result).all():
        first = np.isfinite(result).all(axis=1).argmin() + (rows.start or 0)
        raise InputError(f"{origin} has NaN or infinite values, first in snippet {first}.")
    return result


def _matrix_shape(stored: Sequence[int], origin: object) -> tuple[int, ...]:
    shape = stored = tuple(stored)
    while len(shape) > 2 and shape[-1] == 1:
        shape = shape[:-1]
    if len(shape) == 3 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{origin} has shape {stored}. It must be snippets × channels.")
    return shape


def _check_limits(shape: Sequence[int], origin: object) -> None:
    if shape[0] > MAX_SNIPPETS or shape[1] > MAX_CHANNELS or math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{origin} has shape {tuple(shape)}, but the limits are {MAX_SNIPPETS:,} snippets, "
            f"{MAX_CHANNELS:,} channels and {MAX_VALUES:,} values. Split the video."
        )


class _Archive:
    """Wraps an .npz file, whose shapes can be checked before anything is unpacked."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file

    def keys(self) -> list[str]:
        return [name.removesuffix(".npy") for name in self._file.namelist()]

    def array(self, key: str, origin: object) -> np.ndarray:
        with self._file.open(f"{key}.npy") as member:
            old = np.lib.format.read_magic(member) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            _check_limits(sorted(_matrix_shape(read(member)[0], origin), reverse=True), origin)
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)


@contextlib.contextmanager
def _opened(path: AnyPath) -> Iterator[Any]:
    """Opens an array, or a group of arrays, to be read on demand where the format allows."""
    suffix = path.suffix.lower()
    if suffix not in ENDINGS:
        raise InputError(f"{path} is no file of features. Those end in {', '.join(ENDINGS)}.")
    try:
        if suffix in HDF5_ENDINGS:
            import h5py

            with path.open("rb") as file, h5py.File(file) as group:
                yield group
        elif suffix == ".npz":
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                yield _Archive(archive)
        else:
            with on_disk(path) as local:
                yield (
                    np.lib.format.open_memmap(local, "r")
                    if suffix == ".npy"
                    else load_tensors(local)
                )
    except InputError:
        raise
    except Exception as error:  # Each library raises different errors for a damaged file.
        raise InputError(f"{path} is not a whole {suffix} array of numbers: {error}") from None


def _only_array(content: Any, origin: object) -> Any:
    if not hasattr(content, "keys"):
        return content
    return _only_array(content[_only_key(list(content.keys()), origin)], origin)


def _only_key(keys: list[str], origin: object) -> str:
    usual = keys if len(keys) == 1 else [key for key in keys if key in _USUAL_KEYS]
    if len(usual) != 1:
        raise InputError(
            f"{origin} holds {len(keys)} arrays ({some_of(keys)}). Name the right one 'features'."
        )
    return usual[0]
