"""Finds the table of segments in a sheet: its header, its rows, and the role of each column."""

import dataclasses
import itertools
import re

from bsn_jax.data.annotations import columns
from bsn_jax.data.annotations.context import AnnotationFile
from bsn_jax.data.ids import MEDIA_ENDING
from bsn_jax.data.sheets import Sheet
from bsn_jax.data.tables import SECONDS_IN, Table, filled, is_blank, is_number, table_of, top_rows
from bsn_jax.errors import InputError

_TOTAL = re.compile(
    r"((.* )?(sub)?totals?( (time|duration|length|count|events))?|sum|mean|average|gesamt|summe):?",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Layout:
    table: Table
    roles: dict[str, str]
    """This maps each role to the name of its column."""
    passed_over: list[str]

    def column(self, role: str) -> str:
        """Returns the name of the role's column, which is empty if the role has none."""
        return self.roles.get(role) or self.roles.get(f"{role}_frame", "")

    def counts_frames(self, role: str) -> bool:
        name = self.roles.get(role)
        return columns.counts_frames(name) if name else bool(self.column(role))

    def details(self, row: int) -> str:
        cells = (self.table.columns[name][row].strip() for name in self.passed_over)
        return "; ".join(cell for cell in cells if cell)


def layout_of(sheet: Sheet, file: AnnotationFile) -> Layout | None:
    """Finds the sheet's table, or returns None if no columns hold a start and an end."""
    context, sheet = file.context, _with_units_in_header(sheet)
    for number, names in top_rows(sheet):
        # A position also fits a line of data, which is no header.
        roles, titles = columns.find_roles(names, context), filled(sheet.rows[number])
        if not columns.missing_role(roles) and not _has_time(roles, names, titles):
            columns.use_choice(sheet.origin, names, titles, context)
            return _layout(sheet, file, roles, dict(zip(names, titles, strict=True)), names, number)
    if not (roles := _positions(sheet, file)):
        return None
    width = max(len(filled(row)) for row in sheet.rows.values())
    names = [str(position) for position in range(1, width + 1)]
    rows = {number: row + [""] * (width - len(row)) for number, row in sheet.rows.items()}
    titles_by_name = {name: f"column {name}" for name in names}
    return _layout(sheet._replace(rows=rows), file, roles, titles_by_name, names, -1)


def refusal(file: AnnotationFile) -> InputError:
    """Says which role is missing, which columns there are, and how to name one."""
    if not file.sheets:
        return InputError(f"{file.path} is empty.")
    sheet, context = file.sheets[0], file.context
    lines = [(columns.find_roles(names, context), names, n) for n, names in top_rows(sheet)]
    roles, names, number = max(lines, key=lambda line: (len(line[0]), len(line[1])))
    titles = filled(sheet.rows[number])
    if any(map(is_number, titles)):
        return InputError(
            f"{sheet.origin} has no header, so its columns' meaning and units are unknown. Line "
            f"{number} has: {columns.listed(titles)}. Name the columns by position, as in "
            "`columns={'video': 1, 'label': 2, 'start': 3, 'end': 4}`. For frames, use "
            "start_frame and end_frame, with `fps=`."
        )
    columns.use_choice(sheet.origin, names, titles, context)
    role = columns.missing_role(roles) or "start"
    return InputError(
        f"{sheet.origin} has no column for the {role} of a segment. It has: "
        f"{columns.listed(titles)}. Name the right one with `columns={{'{role}': 'NAME'}}`. "
        f"The roles are {', '.join(columns.ROLES)}."
    )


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


def _has_time(roles: dict[str, str], names: list[str], cells: list[str]) -> bool:
    return is_number(cells[names.index(roles.get("start") or roles["start_frame"])])


def _positions(sheet: Sheet, file: AnnotationFile) -> dict[str, str]:
    """Returns the roles in a table without a header: the user's, or else Audacity's."""
    width = max(len(filled(row)) for row in sheet.rows.values())
    chosen = file.context.columns
    if not columns.missing_role(chosen) and all(n.isdecimal() or not n for n in chosen.values()):
        if beyond := [name for name in chosen.values() if name and not 0 < int(name) <= width]:
            raise InputError(f"{sheet.origin} has {width} columns, so there is no {beyond[0]}.")
        file.context.used_roles |= chosen.keys()
        return {role: name and str(int(name)) for role, name in chosen.items()}
    first = next(iter(sheet.rows.values()))
    if not (2 <= len(first) <= width <= 3 and all(map(is_number, first[:2]))):
        return {}
    # Three numbers may as well be a video, a start and an end.
    if width == 3 and all(is_number("".join(row[2:])) for row in sheet.rows.values()):
        return {}
    return dict(zip(("start", "end", "label")[:width], "123", strict=False))


def _layout(
    sheet: Sheet,
    file: AnnotationFile,
    roles: dict[str, str],
    titles: dict[str, str],
    names: list[str],
    header_line: int,
) -> Layout:
    if {"selection", "view"} <= set(names):  # Raven lists a selection once for each view of it.
        place = names.index("selection")
        views = {"".join(row[place : place + 1]): (n, row) for n, row in sheet.rows.items()}
        sheet = sheet._replace(rows=dict(sorted(views.values())))
    table = rows_under(sheet, names, header_line, file, roles.get("label"))
    roles = _with_video(table, roles, file)
    if roles.get("video") in ("begin_file", "begin_path") and "file_offset_s" in table:
        roles["file_offset"] = "file_offset_s"
    if "label" not in roles and (label := _label_column(table, roles, titles)):
        roles["label"] = label
    rest = [n for n in table.columns if n not in roles.values() and any(table.cells(n))]
    if rest:
        hints = [
            f" None is taken for the {role}{instead}; `columns={{'{role}': 'NAME'}}` names one."
            for role, instead in (("video", ", so the file's name is its id"), ("label", ""))
            if role not in roles
        ]
        passed = columns.listed([titles[name] for name in rest])
        file.note(f"Passed over these columns: {passed}.{''.join(hints)}")
    return Layout(table, roles, rest)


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
    if not _TOTAL.fullmatch(next(cell.strip() for cell in row if cell.strip())):
        return False
    label = "".join(row[label_places[0] :][:1]) if label_places else ""
    return is_blank(label) or is_number(label) or sum(map(is_number, row)) < 2


def _with_video(table: Table, roles: dict[str, str], file: AnnotationFile) -> dict[str, str]:
    """Returns the roles, with the video's column judged by its cells too."""
    if "video" in file.context.columns and "video" in roles:
        return roles
    if (name := roles.get("video")) and name not in columns.VAGUE_VIDEO_COLUMNS:
        return roles
    others = {role: column for role, column in roles.items() if role != "video"}
    for column, cells in table.columns.items():
        if cells and all(MEDIA_ENDING.search(cell.strip()) for cell in cells):
            return others | {"video": column}
    # In a folder with a file for each recording, an id numbers the rows, and a name labels them.
    return others if file.is_in_folder else roles


def _label_column(table: Table, roles: dict[str, str], titles: dict[str, str]) -> str | None:
    """Chooses the label's column, preferring names to numbers.

    A column that only sounds like a label counts if it is the only one.
    """
    free = [n for n in table.columns if n not in roles.values() and any(table.cells(n))]
    usual, others = columns.label_columns(free)
    if usual := usual + ["name"] * ("name" in free and "video" not in roles):
        return min(usual, key=lambda name: all(map(is_number, set(table.cells(name)) - {""})))
    if len(others) > 1:
        raise InputError(
            f"Several columns of {table.origin} could be the label. It has: "
            f"{columns.listed([titles[name] for name in free])}. Name one with "
            "`columns={'label': 'NAME'}`, or none with `columns={'label': ''}`."
        )
    return others[0] if others else None
