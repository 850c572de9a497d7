"""A table of annotations, with the role of each column."""

import dataclasses
from collections.abc import Mapping

from bsn_jax.data import times
from bsn_jax.data.annotations import columns
from bsn_jax.data.tables import Table, is_blank, is_number


@dataclasses.dataclass(frozen=True)
class Layout:
    table: Table
    names: list[str]
    titles: list[str]
    """These are the cells of the header or, without one, of the first row."""
    roles: dict[str, str]
    """This maps each role to the name of its column."""
    chosen: Mapping[str, str]
    """These are the roles that the user gave, some with a unit, as start_frame has."""
    has_header: bool = True

    def column(self, role: str) -> str:
        """Returns the name of the role's column, which is empty if the role has none."""
        return self.roles.get(role, "")

    def with_roles(self, **roles: str) -> "Layout":
        return dataclasses.replace(self, roles=self.roles | roles)

    def of_points(self, name: str) -> "Layout":
        """Returns the layout in which this column is both the start and the end."""
        return self.with_roles(start=name, end=name, duration="")

    @property
    def has_one_time(self) -> bool:
        return self.column("start") == self.column("end") != ""

    def is_chosen(self, role: str) -> bool:
        return role in map(columns.without_unit, self.chosen)

    def chosen_unit(self, role: str) -> str:
        is_start = role == "start" or (role == "end" and self.has_one_time)
        roles = ("start", "time") if is_start else (role,)  # A row's time is its start.
        with_unit = (k for r in roles for k in self.chosen if columns.without_unit(k) == r != k)
        return next(with_unit, "").partition("_")[2]

    def unit_words(self, role: str) -> str:
        """Returns the words that name the role's unit: the user's, or else the header's."""
        return self.chosen_unit(role) or self._unit_in(self.column(role))

    def read(self, role: str) -> times.Times:
        """Reads the role's column. A start and an end share the unit that only one names."""
        partner = {"start": "end", "end": "start"}.get(role, role)
        words = self.unit_words(role) or self.unit_words(partner)
        return times.read_times(self.table, self.column(role), words, optional=True)

    def read_column(self, name: str) -> times.Times:
        return times.read_times(self.table, name, self._unit_in(name), optional=True)

    def _unit_in(self, name: str) -> str:
        if "min" in name and name.replace("min", "max") in self.names:  # As in t_min and t_max.
            name = name.replace("min", "")
        return "_".join(word for word in columns.words(name) if word in times.UNIT_WORDS)

    def free(self) -> list[str]:
        """Returns the columns that hold something, and have no role."""
        taken = {name for joined in self.roles.values() for name in joined.split("+")}
        cells = self.table.columns
        return [name for name in cells if name not in taken and any(map(str.strip, cells[name]))]

    def holds_numbers(self, name: str) -> bool:
        cells = self.table.columns[name]
        return not all(map(is_blank, cells)) and all(is_number(c) or is_blank(c) for c in cells)

    def title(self, name: str) -> str:
        return self.titles[self.names.index(name)].strip() if self.has_header else name

    def reference(self, *names: str) -> str | int:
        """Returns what `columns=` takes for one column, or for several that share a role."""
        joined = "+".join(n if self.has_header else str(self.names.index(n) + 1) for n in names)
        return int(joined) if joined.isdecimal() else joined
