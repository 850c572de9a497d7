"""Tables with named columns, and the numbers and times in their cells."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from bsn_jax.data.files import AnyPath, read_text
from bsn_jax.data.sheets import (
    TOP_ROWS,
    WORKBOOK_ENDINGS,
    Sheet,
    parse_sheet,
    read_workbook,
    unescaped,
)
from bsn_jax.errors import InputError, some_of

SECONDS_IN = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "µs", "μs", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "ss", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
}
SUBJECT_COLUMNS = [
    word + more
    for word in ("subject", "animal", "individual", "actor", "person", "speaker", "track")
    for more in ("", "s", "_id", "_name")
]
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–")
_TOTAL = re.compile(
    r"((.* )?(sub)?totals?( (time|duration|length|count|events))?|sum|mean|average|gesamt|summe):?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")
_AMOUNT = re.compile(r"(\d[\d.,]*)\s*([^\W\d]+)\.?\s*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(
    r"[1-9]\d{0,2}(?P<mark>[., '])(\d{3}(?P=mark))*\d{3}((?!(?P=mark))[.,]\d+|(?<![.,]\d{3}))"
)
"""This matches thousands whose mark cannot be a decimal one, as in 1,070.25 and 1 070."""


@dataclasses.dataclass(frozen=True)
class Table:
    origin: str
    columns: dict[str, tuple[str, ...]]
    """The cells are keyed by column name, in lower case and with _ between its words."""
    line_numbers: list[int]
    delimiter: str

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def cells(self, name: str | None) -> list[str]:
        """Returns a column's text, which is empty in every row if there is no such column."""
        column = self.columns.get(name or "") or [""] * len(self.line_numbers)
        return [unescaped(cell.strip()) for cell in column]

    def text(self, name: str) -> list[str]:
        cells = self.cells(name)
        self.require(np.array(cells, object) != "", lambda _: f"{name} is empty")
        return cells

    def numbers(
        self, name: str, optional: bool = False, unit: float = 1.0
    ) -> Float[np.ndarray, "rows"]:
        """Parses a column: numbers times `unit`, or times such as 1:02.5 and 300 ms in seconds.

        Optional gaps are NaN.
        """
        cells = self.columns[name]
        try:
            values = np.array([cell or "nan" for cell in cells], np.float64) * unit
        except ValueError:
            # Beside decimal commas, a point may group thousands; between commas, a comma may.
            marks = "." * any("," in cell for cell in cells) + "," * (self.delimiter == ",")
            values = np.array([_cell_value(cell, unit, marks) for cell in self.cells(name)])
        if not (good := np.isfinite(values)).all():
            blanks = {cell for cell in set(itertools.compress(cells, ~good)) if is_blank(cell)}
            good |= optional and np.array([cell in blanks for cell in cells])
            self.require(good, lambda row: f"{name} is {cells[row]!r}, {_fault(cells[row])}")
        return values

    def at(self, rows: Sequence[int]) -> "Table":
        """Returns the table with only these rows."""
        columns = {name: tuple(cells[row] for row in rows) for name, cells in self.columns.items()}
        return Table(self.origin, columns, [self.line_numbers[row] for row in rows], self.delimiter)

    def rows_by(self, name: str) -> dict[str, list[int]]:
        """Returns the rows that hold each value of a column."""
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
        return InputError(f"{self.origin}, line {self.line_numbers[row]}: {problem}.")


def parse_number(text: str) -> float:
    """Parses a number, or a time such as 1:02.5 or 0:01:02.5 in seconds. All else gives NaN."""
    if clock := _CLOCK.fullmatch(text.strip()):
        hours, minutes, seconds = clock.groups("0")
        return round(3600 * float(hours) + 60 * float(minutes) + float(seconds), 9)
    try:
        return float(text)
    except ValueError:
        return np.nan


def is_number(cell: str) -> bool:
    """Tells whether a cell is a number or a time, with either decimal mark."""
    return bool(np.isfinite(_cell_value(cell.strip(), 1, "")))


def is_blank(cell: str) -> bool:
    return unescaped(cell.strip()).lower() in _BLANKS


def names_total(row: list[str]) -> bool:
    """Tells whether a row begins with a word such as Total."""
    return bool(_TOTAL.fullmatch(next(cell.strip() for cell in row if cell.strip())))


def column_name(title: str) -> str:
    """Normalises a title: `Start (s)` becomes start_s, and `startFrame` start_frame."""
    return "_".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower()))


def top_rows(sheet: Sheet) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the column names of each line that may be the header."""
    for number, row in itertools.islice(sheet.rows.items(), TOP_ROWS):
        yield number, [column_name(cell) for cell in filled(row)]


def filled(cells: list[str]) -> list[str]:
    """Drops the empty cells at the end of a row."""
    return cells[: max(index for index, cell in enumerate(cells) if cell.strip()) + 1]


def read_table(
    path: AnyPath, required: Sequence[str], aliases: Mapping[str, Sequence[str]] | None = None
) -> Table:
    """Reads the table under the first line that names all `required` columns. It may be empty.

    A column that is missing is taken from the first of its `aliases` that is there.
    """
    is_workbook = path.suffix.lower() in WORKBOOK_ENDINGS
    for sheet in read_workbook(path) if is_workbook else [parse_sheet(read_text(path), path)]:
        for number, names in top_rows(sheet):
            for name, others in (aliases or {}).items():
                if found := next((other for other in (name, *others) if other in names), None):
                    names = [name if title == found else title for title in names]
            if set(required) <= set(names):
                return table_of(sheet, names, number)
    raise InputError(f"{path} needs a header line with the columns {', '.join(required)}.")


def table_of(sheet: Sheet, header: list[str], after: int) -> Table:
    """Makes a table of the rows after line `after`. Columns without a name are left out."""
    if len(set(named := [name for name in header if name])) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise InputError(f"{sheet.origin} has two columns named {twice!r}. Keep one.")
    width, rows = len(header), {n: row for n, row in sheet.rows.items() if n > after}
    for number, row in rows.items():
        if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
            raise InputError(
                f"{sheet.origin}, line {number}: {len(row)} cells, but there are {width} columns."
            )
    cells = zip(*rows.values(), strict=False) if rows else [()] * width
    columns = {name: column for name, column in zip(header, cells, strict=False) if name}
    return Table(sheet.origin, columns, list(rows), sheet.delimiter)


def _cell_value(cell: str, unit: float, grouping_marks: str) -> float:
    if cell[-1:].isalpha() and not _AMOUNT.sub("", cell):
        units = SECONDS_IN | {"m": 60.0}
        return sum(
            _cell_value(amount, units.get(name.lower(), np.nan), grouping_marks)
            for amount, name in _AMOUNT.findall(cell)
        )
    if grouped := _GROUPED.fullmatch(cell := unicodedata.normalize("NFKC", cell)):
        return float(cell.replace(grouped["mark"], "").replace(",", ".")) * unit
    if (grouped := _THOUSANDS.fullmatch(cell)) and grouped[1] in grouping_marks:
        return np.nan
    return parse_number(cell.replace(",", ".")) * (1 if ":" in cell else unit)


def _fault(cell: str) -> str:
    if _THOUSANDS.fullmatch(cell.strip()):
        return "whose mark may be a decimal or a thousands separator. Use decimal points throughout"
    return "not a finite number"
