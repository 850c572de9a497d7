"""Tables with JSON in their cells, as VIA exports them, and as pandas saves lists and objects."""

import ast
import itertools
import json
from typing import Any

from bsn_jax.data.sheets import TOP_ROWS, Sheet
from bsn_jax.data.tables import column_name, is_number

_SPANS = ("segment", "temporal_coordinates", "timestamp", "timestamps", "interval", "span", "times")
"""A list of two numbers is a start and an end under these headers."""


def unpacked(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """Adds a column for each key of an object and each end of a span, and unwraps lone items.

    Returns the sheet, and the names of the columns that came from objects.
    """
    top = list(itertools.islice(sheet.rows, TOP_ROWS))
    first = next((n for n in top if any(map(_looks_packed, sheet.rows[n]))), -1)
    above = [n for n in top if n < first and not any(map(is_number, sheet.rows[n]))]
    if not above or len(header := sheet.rows[above[-1]]) != len(sheet.rows[first]):
        return sheet, []
    titles, keys = list(header), []
    rows = {n: [*row] for n, row in sheet.rows.items() if n > above[-1] and len(row) == len(header)}
    for place, title in enumerate(header):
        if not (values := _parsed([row[place] for row in rows.values()])):
            continue
        is_span = column_name(title) in _SPANS
        entries = [_entries(value, is_span) for value in values]
        for row, value, entry in zip(rows.values(), values, entries, strict=True):
            row[place] = "" if entry else _shown(value)
        for key in dict.fromkeys(key for entry in entries for key in entry):
            is_taken = key.isdecimal() or column_name(key) in map(column_name, titles)
            titles.append(f"{title} {key}" if is_taken else key)
            keys += [] if is_span else [column_name(titles[-1])]
            for row, entry in zip(rows.values(), entries, strict=True):
                row.append(_shown(entry.get(key)))
    return sheet._replace(rows=sheet.rows | rows | {above[-1]: titles}), keys


def _looks_packed(cell: str) -> bool:
    return cell.lstrip()[:1] + cell.rstrip()[-1:] in ("[]", "{}")


def _parsed(cells: list[str]) -> list[Any] | None:
    """Parses a column if all its cells are lists or objects, in JSON's or in Python's spelling."""
    distinct = {cell for cell in cells if cell.strip()}
    if not distinct or not all(map(_looks_packed, distinct)):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            values = {cell: parse(cell.strip()) for cell in distinct}
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return [values.get(cell) for cell in cells]
    return None


def _entries(value: Any, is_span: bool) -> dict[str, Any]:
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    if is_span and isinstance(value, list) and len(value) in (1, 2):
        is_flat = not any(isinstance(item, list | dict) for item in value)
        return {"start": value[0], "end": value[-1]} if is_flat else {}
    return {}


def _shown(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value in (None, [], {}) else str(value)
