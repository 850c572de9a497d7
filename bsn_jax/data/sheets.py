"""Rows of cells, in delimited text or in a workbook, before any column has a meaning."""

import collections
import contextlib
import csv
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bsn_jax.data.files import MAX_ANNOTATION_BYTES, AnyPath, check_size, read_bytes, replacing
from bsn_jax.data.outputs import Form
from bsn_jax.errors import InputError

WORKBOOK_ENDINGS = (".xlsx", ".xlsm")
TOP_ROWS = 100
"""A header is looked for in this many rows."""
NOT_COMPUTED = "#NOT COMPUTED"
"""This stands for a formula whose value the workbook doesn't hold."""
_DELIMITERS = "\t;,|"
"""Where two fit equally well, the earlier one wins: a comma may be a decimal mark."""
_FORMULA_STARTS = ("=", "+", "-", "@", "'")
_MAX_WORKBOOK_ROWS = 2**20
_DAY_ZERO = datetime.datetime(1899, 12, 31)
"""A workbook's times count from here."""
_UNEDITED = b"Written by bsn-jax"
"""This is the comment of a workbook's archive. A program that saves it again drops the comment."""

Row = Sequence[str | float | None]


class Sheet(NamedTuple):
    origin: str
    """This names the file, and the sheet in it, for messages."""
    rows: dict[int, list[str]]
    """These are the cells of each line that has any, by line number."""
    delimiter: str = ""
    name: str = ""
    blank_rows: tuple[int, ...] = ()
    """These lines have cells, but only empty ones. A line without any is not among them."""


def parse_sheet(text: str, origin: object) -> Sheet:
    """Splits text at whichever delimiter gives the most lines the same number of cells."""
    lines = text.split("\n")
    # Comments above the header may hold JSON, as VIA's do, whose quotes are not those of a table.
    for number, line in enumerate(itertools.takewhile(lambda line: line.startswith("# "), lines)):
        lines[number] = "" if re.search(r'[{\[] ?"|""', line) else line
    top = [line for line in lines[: 2 * TOP_ROWS] if line.strip()]

    def fit(delimiter: str) -> int:
        rows = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0)

    try:
        marks = [mark for mark in _DELIMITERS if any(mark in line for line in top)] or [","]
        delimiter = max(marks, key=fit) if len(marks) > 1 else marks[0]
        # A quote that never closes would swallow the rows after it, unless the reader is strict.
        whole = (f"{line}\n" for line in lines)
        reader = csv.reader(whole, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows, blank_rows = {}, []
        for number, row in enumerate(reader, start=1):
            if "".join(row).strip():
                rows[number] = row
            elif len(row) > 1 or lines[reader.line_num - 1].strip():
                blank_rows.append(number)
    except csv.Error as error:
        raise InputError(f"{origin} is not a CSV table: {error}.") from None
    return Sheet(str(origin), rows, delimiter, blank_rows=tuple(blank_rows))


def as_text(cell: str) -> str:
    """Adds an apostrophe to a cell of delimited text that a spreadsheet would compute."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(_FORMULA_STARTS) else cell


def read_workbook(path: AnyPath) -> list[Sheet]:
    """Reads the visible sheets that hold anything, with cells as delimited text would have them."""
    import openpyxl

    content = io.BytesIO(read_bytes(path, MAX_ANNOTATION_BYTES))
    try:
        with zipfile.ZipFile(content) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            check_size(f"Unpacked, {path}", unpacked, MAX_ANNOTATION_BYTES)
            parts = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
            has_formulas = any(re.search(rb"<(\w+:)?f[ >]", part) for part in parts)
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(content, data_only=True)
            if has_formulas:
                _mark_uncomputed(book, openpyxl.load_workbook(content))
    except InputError:
        raise
    except Exception as error:  # The parser of each part raises different errors.
        raise InputError(f"{path} is not a whole .xlsx workbook: {error}.") from None
    sheets = (
        Sheet(f"{path}, sheet {sheet.title!r}", _rows_of(sheet), name=sheet.title)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    )
    return [sheet for sheet in sheets if sheet.rows]


def _mark_uncomputed(values: Any, formulas: Any) -> None:
    """Marks the formulas that a script wrote. It stores no value for them, or 0 for all."""
    cells = [
        values[sheet.title]._cells[place]
        for sheet in formulas.worksheets
        for place, cell in sheet._cells.items()
        if cell.data_type == "f"
    ]
    are_zeros = formulas.calculation.fullCalcOnLoad and all(cell.value == 0 for cell in cells)
    for cell in cells:
        if are_zeros or (cell.value is None and cell.data_type == "n"):
            cell.value = NOT_COMPUTED


def _rows_of(sheet: Any) -> dict[int, list[str]]:
    # `iter_rows` would make every cell up to the furthest one that was ever formatted.
    given = {place: cell for place, cell in sheet._cells.items() if cell.value is not None}
    cells = {place: _shown(cell) for place, cell in given.items()} | _clock_cells(given)
    cells = {place: text for place, text in cells.items() if text.strip()}
    numbers, columns = (sorted({place[axis] for place in cells}) for axis in (0, 1))
    check_size(f"Sheet {sheet.title!r}", 8 * len(numbers) * len(columns), MAX_ANNOTATION_BYTES)
    for merged in sheet.merged_cells.ranges:
        text = cells.get((merged.min_row, merged.min_col), "")
        cells |= {(row, merged.min_col): text for row in range(merged.min_row, merged.max_row + 1)}
    return {row: [cells.get((row, column), "") for column in columns] for row in numbers}


def _clock_cells(cells: dict[tuple[int, int], Any]) -> dict[tuple[int, int], str]:
    """Returns the cells that hold times, as they were typed.

    Excel takes a typed 1:30 for an hour and a half, but shows it without seconds. From 24:00 on it
    adds seconds of zero, so such a cell has hours only in a sheet whose other times all do.
    """
    times = {
        place: s for place, cell in cells.items() if (s := _seconds_in(cell.value)) is not None
    }
    short = {place for place in times if "s" not in cells[place].number_format.lower()}
    late = {place for place, seconds in times.items() if seconds >= 86400 and not seconds % 60}
    in_minutes = short | late if short or len(late) == len(times) else set()
    shown = {}
    for place, seconds in times.items():
        minutes, rest = divmod(seconds / 60 if place in in_minutes else seconds, 60)
        shown[place] = f"{minutes:.0f}:{rest:09.6f}"
        if "AM/PM" in cells[place].number_format and place in short:
            shown[place] = f"{datetime.datetime.min + datetime.timedelta(0, seconds):%I:%M %p}"
        elif minutes >= 60 and place not in in_minutes:
            shown[place] = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:09.6f}"
    return {place: text.removesuffix(".000000") for place, text in shown.items()}


def _seconds_in(value: object) -> float | None:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_DAY_ZERO, value)
    if isinstance(value, datetime.datetime) and value.year <= 1900:
        value -= _DAY_ZERO
    return value.total_seconds() if isinstance(value, datetime.timedelta) else None


def _shown(cell: Any) -> str:
    if isinstance(value := cell.value, str):
        return as_text(value)
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return str(value).removesuffix(".0")


def write_workbook(path: AnyPath, rows: Iterable[Row]) -> None:
    """Writes a workbook of one sheet, in which text is never a formula."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    # All rows come first, since a workbook that is given up leaves a temporary file.
    if len(table := list(rows)) > _MAX_WORKBOOK_ROWS:
        raise InputError(f"{len(table):,} rows are more than a sheet holds. Write a .csv file.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("events")
    sheet.freeze_panes, sheet.column_dimensions["A"].width = "A2", 32

    def text_cell(text: str) -> Any:
        cell = WriteOnlyCell(sheet, in_xml(text))
        cell.data_type, cell.number_format = "s", "@"
        return cell

    with replacing(path) as scratch:
        # On a full disk, openpyxl leaves its files open, and they fail again when collected.
        content = io.BytesIO()
        try:
            for row in table:
                sheet.append([text_cell(cell) if isinstance(cell, str) else cell for cell in row])
            book.save(content)
        finally:
            with contextlib.suppress(Exception):
                sheet.close()
            with contextlib.suppress(Exception):
                sheet._writer.close()
        with zipfile.ZipFile(content, "a") as archive:
            archive.comment = _UNEDITED
        scratch.write_bytes(content.getvalue())


def in_xml(text: str) -> str:
    """Refuses the control characters that XML cannot hold."""
    if re.search("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", text):
        raise InputError(f"{text!r} has a character that XML cannot hold. Write .csv or .json.")
    return text


def _is_unedited_workbook(path: AnyPath) -> bool:
    with path.open("rb") as file:
        return zipfile.is_zipfile(file) and zipfile.ZipFile(file).comment == _UNEDITED


WORKBOOK_FORM: Form = _is_unedited_workbook
