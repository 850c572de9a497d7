"""Boxes in videos, and their CSV: pixels from 0, with the high corner exclusive."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from bsn_jax.data.annotations.columns import VIDEO_COLUMNS
from bsn_jax.data.annotations.videos import parse_label
from bsn_jax.data.files import AnyPath, PathName, as_path, writing_text
from bsn_jax.data.outputs import begins_like
from bsn_jax.data.sheets import as_text
from bsn_jax.data.tables import Table, read_table
from bsn_jax.errors import InputError, some_of

CORNERS = ("x0", "y0", "x1", "y1")
CORNER_ALIASES = {
    f"{x}{i}": [f"{x}{end}", f"{x}_{end}"] for x in "xy" for i, end in enumerate(("min", "max"))
}
_HEADER = f"video,frame,track,label,score,{','.join(CORNERS)}\r\n"
BOXES_FORM = begins_like(rf'{_HEADER}("|\Z)')
_ALIASES = {
    "video": ["image", *VIDEO_COLUMNS],
    "frame": ["frame_id", "frame_index", "frame_number"],
    "label": ["class", "category"],
    "track": ["track_id"],
    "score": ["confidence"],
    **CORNER_ALIASES,
}


class Boxes(NamedTuple):
    """Holds one video's boxes, a row for each box in each frame.

    Attributes:
        frames: The number of the frame, from 0.
        tracks: Rows of one object in several frames share this number.
        labels: The class, which is empty for proposals.
        scores: Higher is better.
        corners: x0, y0, x1 and y1 in pixels, with the high corner exclusive.
        difficult: Marks ground truth that a detector need not find, and is not blamed for finding.
    """

    frames: Int[np.ndarray, "n"]
    tracks: Int[np.ndarray, "n"]
    labels: Shaped[np.ndarray, "n"]
    scores: Float[np.ndarray, "n"]
    corners: Float[np.ndarray, "n 4"]
    difficult: Bool[np.ndarray, "n"]

    @classmethod
    def of(
        cls,
        corners: Any,
        labels: Any = "",
        frames: Any = 0,
        scores: Any = 1.0,
        tracks: Any = None,
        difficult: Any = False,
    ) -> "Boxes":
        """Makes boxes from `corners`. A single value for another field holds for all rows.

        Without `tracks`, each row is a separate track.
        """
        corners = np.reshape(corners, (-1, 4)).astype(np.float64)
        tracks = np.arange(len(corners)) if tracks is None else tracks
        columns = (frames, int), (tracks, int), (labels, object), (scores, float), (difficult, bool)
        *first, last = (np.full(len(corners), value, kind) for value, kind in columns)
        return cls(first[0], first[1], first[2], first[3], corners, last)

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        return cls(*map(np.concatenate, zip(cls.of([]), *parts, strict=True)))

    def at(self, rows: Any) -> "Boxes":
        return Boxes(*(column[rows] for column in self))

    def by(self, keys: Shaped[np.ndarray, "n"]) -> dict[Any, "Boxes"]:
        """Groups the rows by their value in a column, keeping their order."""
        order = np.argsort(keys, kind="stable")
        values, firsts = np.unique(keys[order], return_index=True)
        return dict(zip(values.tolist(), map(self.at, np.split(order, firsts[1:])), strict=False))


def read_boxes(source: PathName | Mapping[str, Boxes]) -> dict[str, Boxes]:
    """Reads the boxes by video. A file needs only `video`, `frame` and the corners."""
    if isinstance(source, Mapping):
        return {name: boxes for name, boxes in source.items() if len(boxes.frames)}
    table = read_table(as_path(source), ["video", "frame", *CORNERS], _ALIASES)
    corners = np.stack([table.numbers(name) for name in CORNERS], axis=1)
    in_order = (corners[:, 2:] - corners[:, :2]).min(axis=1) >= 0
    table.require(in_order, lambda _: "x1, y1 is the far corner, not a width and a height")
    labels = [parse_label(cell) for cell in table.cells("label")]
    if any(labels):
        table.require(np.array(labels) != "", lambda _: "it has no label, although other rows do")
    boxes = Boxes.of(
        corners,
        labels,
        _whole_numbers(table, "frame"),
        table.numbers("score") if "score" in table else 1.0,
        _whole_numbers(table, "track") if _is_filled(table, "track") else None,
        table.numbers("difficult", optional=True) > 0 if "difficult" in table else False,
    )
    return {name: boxes.at(rows) for name, rows in table.rows_by("video").items()}


def write_boxes(path: AnyPath, videos: Iterable[tuple[str, Boxes]]) -> None:
    with writing_text(path) as file:
        file.write(_HEADER)
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for name, boxes in videos:
            columns = *boxes[:4], boxes.corners.round(1)
            for frame, track, label, score, corners in zip(
                *(c.tolist() for c in columns), strict=True
            ):
                row = frame, track, as_text(label), float(f"{score:.6g}"), *corners
                writer.writerow([as_text(name), *row])


def _is_filled(table: Table, name: str) -> bool:
    return any(cell.strip() for cell in table.columns.get(name, ()))


def _whole_numbers(table: Table, name: str) -> Int[np.ndarray, "rows"]:
    values = table.numbers(name)
    good = (values % 1 == 0) & (values >= -(name == "track")) & (values < 2**53)
    table.require(good, lambda row: f"{name} is {values[row]:g}, not a whole number from 0")
    return values.astype(int)


class Still(NamedTuple):
    video: str
    frame: int
    image: AnyPath | np.ndarray
    truth: Boxes
    size: tuple[float, float] | None = None
    """These are the width and height that the annotation was made for, if it says."""


def selected_classes(truths: Iterable[Boxes], names: Iterable[str]) -> tuple[str, ...]:
    """Returns the named classes, or by default all that have an object that is not difficult."""
    known = sorted({label for truth in truths for label in truth.labels[~truth.difficult]})
    wanted = sorted({parse_label(name) for name in names} - {""})
    if not known:
        raise InputError("The ground truth has no objects, other than difficult ones.")
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(
            f"The ground truth has no class {unknown[0]!r}. Choose from: {some_of(known, 30)}."
        )
    return tuple(wanted or known)


def of_classes(boxes: Boxes, classes: Iterable[str]) -> Boxes:
    return boxes.at(np.isin(boxes.labels, np.array([*classes], object)))
