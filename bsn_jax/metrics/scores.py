"""`Scores`: the one object that holds and prints figures, for both pipelines."""

import dataclasses
from collections.abc import Iterator, Mapping

from bsn_jax.data.outputs import begins_like
from bsn_jax.metrics.detection import DetectionScores
from bsn_jax.metrics.recall import RecallScores

SCORES_FORM = begins_like(r'\{\n "(F1|AR|mAP|precision|recall)@[\d.]+": ')
"""The form of the JSON file with the figures."""

_COLUMNS = "blind", "folds", "spread"
"""Figures under these prefixes are printed beside the main ones. Others are by class."""


@dataclasses.dataclass(frozen=True, eq=False)
class Scores(Mapping[str, float]):
    """A mapping from names such as "F1@0.5" and "mAP" to figures in percent. `print` gives a table.

    Attributes:
        figures: The same as a plain `dict`. A class's figure has a name like "AP/jump".
        notes: Sentences on what was scored, and by which rules.
        recall: The recall at every number of proposals and threshold, if it was measured.
        detection: The average precision of every class at every threshold, if it was measured.
    """

    figures: dict[str, float]
    notes: list[str]
    recall: RecallScores | None = dataclasses.field(default=None, repr=False)
    detection: DetectionScores | None = dataclasses.field(default=None, repr=False)

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __str__(self) -> str:
        groups: dict[str, dict[str, float]] = {"": {}}
        for key, value in self.items():
            group, name = key.split("/", 1) if "/" in key else ("", key)
            groups.setdefault(group, {})[name] = value
        columns = {"model": groups.pop("")} | {k: groups.pop(k) for k in _COLUMNS if k in groups}
        lines = self.notes + [" " * 16 + "".join(f"{k:>8}" for k in columns)] * (len(columns) > 1)
        for name in columns["model"]:
            cells = (f"{own[name]:8.2f}" if name in own else " " * 8 for own in columns.values())
            lines.append(f"  {name:14}{''.join(cells)}".rstrip())
        if groups:
            widths = {group: max(len(group) + 2, 8) for group in groups}
            lines.append(
                "".join(f"{group:>{width}}" for group, width in widths.items()) + "  by class"
            )
            for name in next(iter(groups.values())):
                cells = (f"{groups[group][name]:{width}.2f}" for group, width in widths.items())
                lines.append(f"{''.join(cells)}  {name}")
        return "\n".join(lines)
