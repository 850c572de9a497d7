"""A video's input to BSN, from its file: features in `ID.npy`, or TEM's curves in `ID.csv`."""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from bsn_jax.data.tables import Table, read_table
from bsn_jax.data.timeline import Timeline, Timing
from bsn_jax.errors import InputError, some_of

log = logging.getLogger(__name__)

Kind = Literal["features", "curves"]
CURVE_NAMES = ("action", "start", "end")
MAX_SNIPPETS = 2**22
"""Beyond this, float32 no longer holds a snippet's centre exactly."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sequence:
    """One video's features or curves, and their times."""

    id: str
    values: Float[np.ndarray, "snippets channels"]
    timeline: Timeline


@dataclasses.dataclass(frozen=True)
class Source:
    """A folder with one file for each video, or a single such file."""

    kind: Kind
    path: Path

    @property
    def suffix(self) -> str:
        return ".npy" if self.kind == "features" else ".csv"

    def files(self) -> dict[str, Path]:
        """The files by video id."""
        if self.path.is_file():
            return {self.path.stem: self.path}
        if not self.path.is_dir():
            raise InputError(f"There is no file or folder {self.path} to read {self.kind} from.")
        found = {
            file.stem: file
            for file in sorted(self.path.iterdir())
            if file.suffix.lower() == self.suffix and not file.name.startswith(".")
        }
        if not found:
            raise InputError(f"{self.path} holds no {self.kind}: expected files ID{self.suffix}.")
        return found

    def read(
        self, timings: Mapping[str, Timing], channels: int | None = None
    ) -> Iterator[Sequence]:
        """Yields these videos, then raises one error that covers every bad file.

        All must have `channels` channels or, without that, as many as most of them have.
        """
        files = self.files()
        if missing := [name + self.suffix for name in timings if name not in files]:
            raise InputError(
                f"{self.path} lacks the {self.kind} of {len(missing)} of the {len(timings)} "
                f"videos: {some_of(missing)}. Add the files, or take those videos out of the "
                "annotations."
            )
        problems, widths, overrun = [], {}, []
        for name, timing in timings.items():
            read = _read_features if self.kind == "features" else _read_curves
            try:
                values, timeline = read(files[name], timing)
            except InputError as error:
                problems.append(str(error))
                continue
            widths[name] = values.shape[1]
            inside = timeline.snippets_inside()
            if len(values) > inside + 1:
                overrun.append(f"{name} ({len(values) - inside} of {len(values)})")
            if not problems and channels in (None, widths[name]):
                yield Sequence(name, values[:inside], timeline)
        if widths:
            usual = channels or collections.Counter(widths.values()).most_common(1)[0][0]
            owner = "the model takes" if channels else "the others have"
            problems += [
                f"{files[name]} has {width} channels, but {owner} {usual}. "
                "Features must be snippets × channels, all from one encoder."
                for name, width in widths.items()
                if width != usual
            ]
        if problems:
            raise InputError(some_of(problems, separator="\n"))
        if overrun:
            log.info("Left out snippets past their video's end: %s.", some_of(overrun))


def as_rows(values: np.ndarray, origin: object) -> Float[np.ndarray, "snippets channels"]:
    """Checks an array of features or curves, and returns it in float32."""
    if values.ndim != 2 or values.size == 0:
        raise InputError(f"{origin} has shape {values.shape}. It must be snippets × channels.")
    if len(values) > MAX_SNIPPETS:
        raise InputError(f"{origin} has over {MAX_SNIPPETS:,} snippets. Split the video.")
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise InputError(f"{origin} holds {values.dtype} values. It must hold real numbers.")
    with np.errstate(over="ignore"):
        rows = np.array(values, np.float32)
    if not np.isfinite(rows).all():
        first = np.isfinite(rows).all(axis=1).argmin()
        raise InputError(f"{origin} has NaN or infinite values, first in snippet {first}.")
    return rows


def _read_features(path: Path, timing: Timing) -> tuple[np.ndarray, Timeline]:
    try:
        # Mapping the file reads only its header, so a bad shape is refused before memory is taken.
        stored = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from None
    values = as_rows(stored, path)
    try:
        return values, timing.of_even_snippets(len(values))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_curves(path: Path, timing: Timing) -> tuple[np.ndarray, Timeline]:
    table = read_table(path, CURVE_NAMES)
    values = np.stack([table.numbers(name) for name in CURVE_NAMES], axis=1)
    if (outside := ((values < 0) | (values > 1)).any(axis=1)).any():
        raise table.error(int(outside.argmax()), "curves are probabilities, from 0 to 1")
    frames = _even_steps(table, "frame") if "frame" in table else None
    fractions = _fractions(table) if "xmin" in table and "xmax" in table else None
    try:
        if frames:
            timeline = timing.of_frames(*frames, len(values))
        elif fractions:
            timeline = timing.of_fractions(*fractions)
        else:
            timeline = timing.of_even_snippets(len(values))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return as_rows(values, path), timeline


def _fractions(table: Table) -> tuple[float, float]:
    low, high = table.numbers("xmin"), table.numbers("xmax")
    if low[0] < 0 or not low[0] < high[-1] <= 1.001:
        raise table.error(-1, "xmin and xmax are fractions of the video, rising from 0 to 1")
    _even_steps(table, "xmin")
    return float(low[0]), float(high[-1] - low[0]) / len(low)


def _even_steps(table: Table, name: str) -> tuple[float, float] | None:
    """A column's first value and its constant step; None for one row, which shows no step."""
    times = table.numbers(name)
    if len(times) == 1:
        return None
    steps = np.diff(times)
    usual = np.sort(steps)[len(steps) // 2]
    # Rounded times are a little uneven. A lost or repeated row is off by a whole step.
    if (uneven := ~(np.abs(steps - usual) < 0.5 * usual)).any():
        raise table.error(int(uneven.argmax()) + 1, f"{name} must rise in even steps")
    return float(times[0]), float(times[-1] - times[0]) / len(steps)
