"""Tables of rows that are too large to hold. Like an array, each gives `table[indices]`."""

import dataclasses
import functools
import math
import os
import tempfile
import weakref
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Num

from bsn_jax.data.features.sources import Stored
from bsn_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class JoinedRows:
    """Videos end to end. Each line of the indices must stay within one video."""

    videos: Sequence[np.ndarray | Stored]
    firsts: Int[np.ndarray, "videos"]

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.firsts[-1]) + len(self.videos[-1]), self.videos[0].shape[1]

    def __getitem__(self, indices: Int[np.ndarray, "n window"]) -> Float[np.ndarray, "n window _"]:
        rows = np.empty((*indices.shape, self.shape[1]), np.float32)
        for line, video in enumerate(self.firsts.searchsorted(indices[:, 0], "right") - 1):
            inside = indices[line] - self.firsts[video]
            first, last = int(inside.min()), int(inside.max())
            rows[line] = self.videos[video][first : last + 1][inside - first]
        return rows


class SpilledRows:
    """Rows in a temporary file, which goes when they do."""

    def __init__(self, width: int, dtype: type = np.float32) -> None:
        self.shape, self._dtype = (0, width), np.dtype(dtype)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)

    def append(self, rows: Num[np.ndarray, "n width"]) -> None:
        try:
            rows.astype(self._dtype).tofile(self._file)
        except OSError as error:
            raise InputError(
                f"Cannot write to {tempfile.gettempdir()}: {error}. Set TMPDIR to a larger disk."
            ) from None
        self.shape = self.shape[0] + len(rows), self.shape[1]

    def __getitem__(self, indices: Int[np.ndarray, "n window"]) -> Num[np.ndarray, "n window _"]:
        size, firsts = self._dtype.itemsize * self.shape[1], indices.min(axis=1)
        counts = indices.max(axis=1) + 1 - firsts
        # Mapping the file instead would count all of it as this process's memory.
        read = functools.partial(os.pread, self._file.fileno())
        data = b"".join(map(read, (size * counts).tolist(), (size * firsts).tolist()))
        rows = np.frombuffer(data, self._dtype).reshape(-1, self.shape[1])
        return rows[indices + (np.cumsum(counts) - counts - firsts)[:, None]]


RowTable = np.ndarray | JoinedRows | SpilledRows


def table_bytes(table: RowTable) -> int:
    return 4 * math.prod(table.shape)
