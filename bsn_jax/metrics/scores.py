"""`Scores`: the one object that holds and prints figures, for both pipelines."""

import dataclasses
from collections.abc import Iterator, Mapping

from bsn_jax.data.outputs import begins_like
from bsn_jax.display import html_table
from bsn_jax.metrics.detection import DetectionScores
from bsn_jax.metrics.recall import RecallScores

SCORES_FORM = begins_like(r'\{\n "(F1|AR|mAP|precision|recall)@[\d.]+": ')
"""This is the form of the JSON file with the figures."""

_COLUMNS = "blind", "folds", "spread"
"""Figures under these prefixes are printed beside the main ones. Others are by class."""
_HEADLINES = "F1@0.5", "mAP", "AUC"
_SECONDS = ("point_error",)
"""All other figures are in percent."""
_Table = dict[str, dict[str, float]]
"""A table is keyed by column, and then by row."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scores(Mapping[str, float]):
    """A mapping from names such as "F1@0.5" and "mAP" to figures. `print` gives a table.

    Attributes:
        figures: The same as a plain `dict`. A class's figure has a name like "AP/jump".
        notes: Sentences on what was scored, and by which rules.
        recall: The recall at every number of proposals and threshold, if it was measured.
        detection: The average precision of every class of segments at every threshold, if any.
    """

    figures: dict[str, float]
    notes: list[str]
    recall: RecallScores | None = None
    detection: DetectionScores | None = None

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __repr__(self) -> str:
        headlines = [name for name in _HEADLINES if name in self] or list(self)[:3]
        shown = ", ".join(f"{name} {self[name]:.1f}" for name in headlines)
        return f"<Scores: {shown}; {len(self)} figures in all>"

    def __str__(self) -> str:
        columns, by_class = self._tables()
        lines = self.notes + [" " * 16 + "".join(f"{k:>8}" for k in columns)] * (len(columns) > 1)
        for name, *cells in _rows(columns):
            lines.append(f"  {name:14}{''.join(f'{cell:>8}' for cell in cells)}".rstrip())
        if by_class:
            widths = [max(len(figure) + 2, 8) for figure in by_class]
            for name, *cells in [["by class", *by_class], *_rows(by_class)]:
                lines.append(f"{''.join(map(str.rjust, cells, widths))}  {name}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        tables = zip(("figure", "class"), self._tables(), strict=True)
        parts = [html_table([corner, *table], _rows(table)) for corner, table in tables if table]
        return "".join(parts) + html_table([], ([note] for note in self.notes))

    def _tables(self) -> tuple[_Table, _Table]:
        """Sorts the figures into the main table, and the one by class."""
        groups: _Table = {"": {}}
        for key, value in self.items():
            group, name = key.split("/", 1) if "/" in key else ("", key)
            groups.setdefault(group, {})[name] = value
        columns = {"model": groups.pop("")} | {k: groups.pop(k) for k in _COLUMNS if k in groups}
        return columns, groups


def _rows(table: _Table) -> list[list[str]]:
    """Makes a row of text for each name in the first column."""

    def cell(column: dict[str, float], name: str) -> str:
        return f"{column[name]:.{4 if name in _SECONDS else 2}f}" if name in column else ""

    return [[k, *(cell(c, k) for c in table.values())] for k in next(iter(table.values()))]
