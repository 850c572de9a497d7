"""Finds the table of events in a sheet: its header, its rows, and the role of each column."""

import collections
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from bsn_jax.data import times
from bsn_jax.data.annotations import columns, questions, states
from bsn_jax.data.annotations.context import AnnotationFile, Context
from bsn_jax.data.annotations.json_cells import unpacked
from bsn_jax.data.annotations.layout import Layout
from bsn_jax.data.annotations.roles import settled
from bsn_jax.data.sheets import TOP_ROWS, Sheet
from bsn_jax.data.tables import (
    SECONDS_IN,
    Table,
    filled,
    is_blank,
    is_number,
    names_total,
    table_of,
    top_rows,
)
from bsn_jax.errors import InputError


class Header(NamedTuple):
    line: int
    names: list[str]
    roles: dict[str, str]


def layout_of(sheet: Sheet, file: AnnotationFile) -> Layout | None:
    """Finds the sheet's table, or returns None if no column is known to hold its times."""
    sheet, attributes = tidied(sheet)
    if header := header_of(sheet, file):
        layout = _under_header(sheet, header, file)
    elif _is_by_position(file) and not columns.missing_role(file.context.columns):
        layout = _by_position(sheet, file)
    elif _is_by_position(file) and "time" in map(columns.without_unit, file.context.columns):
        layout = _by_position(sheet, file)
        time, mark = layout.column("time"), _mark_column(sheet, -1, layout.names)
        layout = layout.with_roles(start=time, mark=mark) if mark else layout.of_points(time)
    elif header := header_of_points(sheet, file):
        layout = _under_header(sheet, header, file).of_points(header.roles["start"])
    elif roles := usual_order(sheet):
        layout = _in_usual_order(sheet, roles, file)
    else:
        return None
    return settled(layout, file, attributes)


def tidied(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """Returns the sheet with one line of header and plain cells, and the columns made of JSON."""
    return unpacked(_with_units_in_header(sheet))


def header_of(sheet: Sheet, file: AnnotationFile) -> Header | None:
    """Finds the line that names the times of segments, or the time of a log of states."""
    for line, names in top_rows(sheet):
        roles = columns.find_roles(names, file.context)
        clock, cells = roles.pop("time", ""), dict(zip(names, sheet.rows[line], strict=False))
        if not (start := roles.get("start") or clock):
            continue
        # A position also fits a line of data, which is no header.
        if times.is_time(cell := cells[start.partition("+")[0]]) or is_blank(cell):
            return None
        mark = _mark_column(sheet, line, names) if columns.missing_role(roles) else None
        if mark and mark != start:
            return Header(line, names, roles | {"start": start, "mark": mark, "duration": ""})
        if _ends_segments(sheet, line, names, roles):
            roles["start"] = start
        if not columns.missing_role(roles):
            return Header(line, names, roles)
    return None


def header_of_points(sheet: Sheet, file: AnnotationFile) -> Header | None:
    """Finds the line that names one column of times, in a sheet without segments or states."""
    for line, names in possible_headers(sheet):
        roles = columns.find_roles(names, file.context)
        chosen = columns.chosen_roles(names, file.context)
        clock = roles.pop("time", "")
        if not (time := roles.get("start") or clock or columns.time_of_events(names)):
            continue
        # A workbook's other sheets may list the recordings, or hold measurements.
        if len(file.sheets) == 1 or chosen or columns.label_columns(names)[0]:
            return Header(line, names, roles | {"start": time})
    return None


def possible_headers(sheet: Sheet) -> Iterator[tuple[int, list[str]]]:
    """Yields the full lines without values. Under one with values, a line must name a role."""
    width, is_under_values = len(filled(sheet.rows[max(sheet.rows)])), False
    for line, names in top_rows(sheet):
        if len(names) < width:
            continue
        if any(times.is_time(c) or c.strip().lower() in ("na", "nan") for c in sheet.rows[line]):
            is_under_values = True
        elif not is_under_values or columns.find_roles(names, Context()):
            yield line, names


def has_times(sheet: Sheet) -> bool:
    """Tells whether most of the first lines make a table, with a column that is mostly times."""
    rows = list(itertools.islice(sheet.rows.values(), 2 * TOP_ROWS))
    [(width, count)] = collections.Counter(map(len, rows)).most_common(1)
    cells = zip(*(row for row in rows if len(row) == width), strict=True)
    given = [[cell for cell in column if not is_blank(cell)] for column in cells]
    is_table = width > 1 and 2 * count >= len(rows) and {"="} not in map(set, given)
    return is_table and any(c and 2 * sum(map(times.is_time, c)) >= len(c) for c in given)


def refusal(file: AnnotationFile) -> InputError:
    """Says which role is missing, which columns there are, and how to name one."""
    if not file.sheets:
        return InputError(f"{file.path} is empty.")
    sheet, _ = tidied(next(filter(has_times, file.sheets), file.sheets[0]))
    headers = [
        Header(line, names, columns.find_roles(names, file.context))
        for line, names in possible_headers(sheet)
    ]
    if not headers:
        problem = "has no header, so its columns' meaning and units are unknown"
        return questions.which_times(_by_position(sheet, file), file, problem)
    header = max(headers, key=lambda header: len(header.roles))
    problem = "has no column for the start of a segment, or the time of a point"
    return questions.which_times(_under_header(sheet, header, file), file, problem)


def _with_units_in_header(sheet: Sheet) -> Sheet:
    """Moves units into the header, if they are on a separate line under the names."""
    for (above, names), (below, units) in itertools.pairwise(top_rows(sheet)):
        known = [unit for unit in units if unit in ("frames", "frame", *SECONDS_IN)]
        if len(known) > 1 and not any(map(is_number, sheet.rows[above] + sheet.rows[below])):
            pairs = itertools.zip_longest(sheet.rows[above][: len(names)], units, fillvalue="")
            titles = [f"{title} ({unit})" if unit in known else title for title, unit in pairs]
            rows = sheet.rows | {above: titles}
            return sheet._replace(rows={n: row for n, row in rows.items() if n != below})
    return sheet


def _cells_under(sheet: Sheet, line: int, place: int) -> Iterator[str]:
    rows = (row for n, row in sheet.rows.items() if n > line and row != sheet.rows.get(line))
    return ("".join(row[place : place + 1]).strip() for row in rows)


def _ends_segments(sheet: Sheet, line: int, names: list[str], roles: dict[str, str]) -> bool:
    """Tells whether a table has an end or a duration, which makes each row's time a start.

    A column "stop" of zeros and ones is a class, and a "length" may be that of an animal.
    """
    if roles.get("end") not in names:
        return "length" not in roles.get("duration", "length")
    cells = _cells_under(sheet, line, names.index(roles["end"]))
    return not all(cell.lower() in ("0", "1", "0.0", "1.0", "true", "false") for cell in cells)


def _mark_column(sheet: Sheet, line: int, names: list[str]) -> str | None:
    """Returns the column that says whether each row starts or stops a state, if there is one."""
    for place, name in enumerate(names):
        if name and states.are_marks(_cells_under(sheet, line, place), len(names)):
            return name
    return None


def _under_header(sheet: Sheet, header: Header, file: AnnotationFile) -> Layout:
    line, names, roles = header
    columns.use_choice(sheet.origin, names, titles := filled(sheet.rows[line]), file.context)
    table = rows_under(sheet, names, line, file, roles.get("label", "").partition("+")[0])
    chosen = columns.chosen_roles(names, file.context)
    return Layout(table, names, titles, roles, chosen)


def _is_by_position(file: AnnotationFile) -> bool:
    return all(re.fullmatch(r"(\d+(\+\d+)*)?", name) for name in file.context.columns.values())


def _by_position(sheet: Sheet, file: AnnotationFile) -> Layout:
    """Lays out a table without a header, with the positions that the user chose."""
    width = max(len(filled(row)) for row in sheet.rows.values())
    names = [f"column {position}" for position in range(1, width + 1)]
    rows = {number: row + [""] * (width - len(row)) for number, row in sheet.rows.items()}
    chosen, roles = file.context.columns if _is_by_position(file) else {}, {}
    for role, joined in chosen.items():
        positions = [int(position) for position in joined.split("+") if position]
        if beyond := [position for position in positions if not 0 < position <= width]:
            raise InputError(f"{sheet.origin} has {width} columns, so there is no {beyond[0]}.")
        roles[columns.without_unit(role)] = "+".join(names[position - 1] for position in positions)
    file.context.used_roles |= chosen.keys()
    table = table_of(sheet._replace(rows=rows), names, -1)
    return Layout(table, names, next(iter(rows.values()))[:width], roles, chosen, has_header=False)


def usual_order(sheet: Sheet) -> tuple[str, ...]:
    """Returns the roles of columns without a header: a start and an end or a time, and a label."""
    rows = list(sheet.rows.values())
    width, first = max(len(filled(row)) for row in rows), rows[0]
    if 2 <= len(first) <= width <= 3 and all(map(is_number, first[:2])):
        # Three numbers may as well be a video, a start and an end.
        is_clear = width == 2 or not all(is_number("".join(row[2:])) for row in rows)
        return ("start", "end", "label")[:width] if is_clear else ()
    if width <= 2 and all(is_number(row[0]) and not is_number("".join(row[1:])) for row in rows):
        return ("time", "label")[:width]
    return ()


def _in_usual_order(sheet: Sheet, order: tuple[str, ...], file: AnnotationFile) -> Layout:
    """Lays out a table without a header. Whole numbers are seconds only in Audacity's form."""
    layout = _by_position(sheet, file)
    roles = dict(zip(order, layout.names, strict=True))
    if questions.are_whole(layout, *(name for role, name in roles.items() if role != "label")):
        if sheet.delimiter != "\t" or file.context.fps or "time" in roles:
            choice = {role: layout.reference(name) for role, name in roles.items()}
            answers = questions.in_each_unit(choice, file)
            raise questions.question(layout, file, "has no header to name its unit", answers)
        file.note("Whole numbers between tabs, without a header, are seconds, as in Audacity.")
    layout = layout.with_roles(**roles | layout.roles)
    return layout.of_points(roles["time"]) if "time" in roles else layout


def rows_under(
    sheet: Sheet, names: list[str], line: int, file: AnnotationFile, label: str | None = None
) -> Table:
    """Returns the table under a header, without totals or repeats of the header."""
    labels = [names.index(name) for name in [label, *columns.label_columns(names)[0]] if name]
    header = sheet.rows.get(line)
    rows = {number: row for number, row in sheet.rows.items() if number > line and row != header}
    for number in [number for number, row in rows.items() if _is_total(row, labels)]:
        file.note(f"Left out line {number} of {sheet.origin}, which holds totals.")
        del rows[number]
    return table_of(sheet._replace(rows=rows), names, line)


def _is_total(row: list[str], label_places: list[int]) -> bool:
    """Tells whether a row holds totals.

    A video or a class may be named like a total too, but then its row has a label.
    """
    if not names_total(row):
        return False
    label = "".join(row[label_places[0] :][:1]) if label_places else ""
    return is_blank(label) or is_number(label) or sum(map(is_number, row)) < 2
