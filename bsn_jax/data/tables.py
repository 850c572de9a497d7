"""CSV tables with a header, as programs and spreadsheets save them."""

import csv
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bsn_jax.data.files import read_text
from bsn_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, tuple[str, ...]]
    """Cells by column name, in lower case."""
    line_numbers: list[int]
    decimal_comma: bool

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def text(self, name: str) -> list[str]:
        cells = [cell.strip() for cell in self.columns[name]]
        if "" in cells:
            raise self.error(cells.index(""), f"{name} is empty")
        return cells

    def numbers(self, name: str) -> Float[np.ndarray, "rows"]:
        cells: Sequence[str] = self.columns[name]
        if self.decimal_comma:
            cells = [cell.replace(",", ".") for cell in cells]
        values = np.fromiter(map(_number, cells), np.float64, len(cells))
        finite = np.isfinite(values)
        if not finite.all():
            row = int(finite.argmin())
            raise self.error(row, f"{name} is {self.columns[name][row]!r}, not a finite number")
        return values

    def rows_by(self, name: str) -> dict[str, list[int]]:
        """The rows that hold each value of a column."""
        groups: dict[str, list[int]] = {}
        for row, value in enumerate(self.text(name)):
            groups.setdefault(value, []).append(row)
        return groups

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line_numbers[row]}: {problem}.")


def read_table(path: Path, required: Sequence[str]) -> Table:
    """The table under the first line that names all `required` columns."""
    lines = read_text(path).split("\n")
    try:
        top, delimiter, header = _find_header(path, lines, required)
        reader = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True)
        rows = {n: row for n, row in enumerate(reader, top + 1) if "".join(row).strip()}
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from None
    width = len(header)
    for number, row in rows.items():
        if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
            raise InputError(
                f"{path}, line {number}: {len(row)} cells, but the header names {width} columns."
            )
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    columns = dict(zip(header, zip(*rows.values(), strict=False), strict=False))
    return Table(path, columns, list(rows), decimal_comma=delimiter != ",")


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter, and the column names."""
    for number, line in enumerate(lines[:20], start=1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip().lower() for cell in cells]
            if not set(required) <= set(names):
                continue
            while not names[-1]:
                names.pop()
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise InputError(f"{path} has two columns named {twice[0]!r}. Keep one.")
            return number, delimiter, names
    raise InputError(f"{path} needs a header line with the columns {', '.join(required)}.")


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan
