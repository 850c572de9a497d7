"""CSV tables with a header, as programs and spreadsheets save them."""

import csv
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from bsn_jax.data.files import AnyPath, read_text
from bsn_jax.errors import InputError, some_of

DELIMITERS = ",;\t"
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


@dataclasses.dataclass(frozen=True)
class Table:
    path: AnyPath
    columns: dict[str, tuple[str, ...]]
    """Cells by column name: in lower case, with _ between its words."""
    line_numbers: list[int]
    delimiter: str

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def text(self, name: str) -> list[str]:
        cells = [cell.strip() for cell in self.columns[name]]
        self.require(np.array(cells, object) != "", lambda _: f"{name} is empty")
        return cells

    def numbers(self, name: str, optional: bool = False) -> Float[np.ndarray, "rows"]:
        """A column's numbers, or its times such as 1:02.5 in seconds. Optional gaps are NaN."""
        cells = self.columns[name]
        try:
            values = np.array(cells, np.float64)
        except ValueError:
            # Beside decimal commas, a point may group thousands; between commas, a comma may.
            marks = "." * any("," in cell for cell in cells) + "," * (self.delimiter == ",")
            values = np.array([_unambiguous_number(cell, marks) for cell in cells])
        if not (good := np.isfinite(values)).all():
            good |= np.array([optional and not cell.strip() for cell in cells])
            self.require(good, lambda row: f"{name} is {cells[row]!r}, {_fault(cells[row])}")
        return values

    def rows_by(self, name: str) -> dict[str, list[int]]:
        """The rows that hold each value of a column."""
        groups: dict[str, list[int]] = {}
        for row, value in enumerate(self.text(name)):
            groups.setdefault(value, []).append(row)
        return groups

    def require(self, good: np.ndarray, problem: Callable[[int], str]) -> None:
        """Raises one error for all the rows that are not good."""
        if not good.all():
            errors = (self.error(row, problem(row)) for row in np.flatnonzero(~good).tolist())
            raise InputError(some_of(errors, separator="\n"))

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line_numbers[row]}: {problem}.")


def parse_number(text: str) -> float:
    """A number, or a time such as 1:02.5 or 0:01:02.5 in seconds; NaN for anything else."""
    if clock := _CLOCK.fullmatch(text.strip()):
        hours, minutes, seconds = clock.groups("0")
        return 3600 * float(hours) + 60 * float(minutes) + float(seconds)
    try:
        return float(text)
    except ValueError:
        return np.nan


def read_table(
    path: AnyPath, required: Sequence[str], aliases: Mapping[str, Sequence[str]] | None = None
) -> Table:
    """The table under the first line that names all `required` columns.

    A column that is missing is taken from the first of its `aliases` that is there.
    """
    lines = read_text(path).split("\n")
    for top, line in enumerate(lines[:20], start=1):
        for delimiter in DELIMITERS:
            header = _column_names(split_rows(path, [line], delimiter).get(1, []), aliases or {})
            if set(required) <= set(header):
                return table_of(path, header, split_rows(path, lines, delimiter, top), delimiter)
    raise InputError(f"{path} needs a header line with the columns {', '.join(required)}.")


def split_rows(
    path: AnyPath, lines: list[str], delimiter: str, skip: int = 0
) -> dict[int, list[str]]:
    """The cells of each line that has any, by line number."""
    reader = csv.reader(
        (f"{line}\n" for line in lines[skip:]),
        delimiter=delimiter,
        skipinitialspace=True,
        # A quote that never closes would swallow the rows after it.
        strict=len(lines) > 1,
    )
    try:
        return {number: row for number, row in enumerate(reader, skip + 1) if "".join(row).strip()}
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from None


def table_of(path: AnyPath, header: list[str], rows: dict[int, list[str]], delimiter: str) -> Table:
    if len(set(named := [name for name in header if name])) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise InputError(f"{path} has two columns named {twice!r}. Keep one.")
    width = len(header)
    for number, row in rows.items():
        if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
            raise InputError(
                f"{path}, line {number}: {len(row)} cells, but the header names {width} columns."
            )
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    columns = dict(zip(header, zip(*rows.values(), strict=False), strict=False))
    return Table(path, columns, list(rows), delimiter)


def _column_names(cells: list[str], aliases: Mapping[str, Sequence[str]]) -> list[str]:
    names = ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
    while names and not cells[len(names) - 1].strip():
        names.pop()
    for name, others in aliases.items():
        if found := next((other for other in (name, *others) if other in names), None):
            names = [name if own == found else own for own in names]
    return names


def _unambiguous_number(cell: str, grouping_marks: str) -> float:
    grouped = _THOUSANDS.fullmatch(cell.strip())
    return (
        np.nan if grouped and grouped[1] in grouping_marks else parse_number(cell.replace(",", "."))
    )


def _fault(cell: str) -> str:
    if _THOUSANDS.fullmatch(cell.strip()):
        return "whose mark may be a decimal or a thousands separator. Use decimal points throughout"
    return "not a finite number"
