"""Recognises the columns of a table that are tracked points, and gathers them into `Poses`."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

_COLUMN = re.compile(r"(?P<point>.+?)[ ._](?P<part>[xyzp]|likelihood|score|conf|confidence)")
_WHOLE_ANIMAL = "instance"
"""SLEAP's `instance.score` belongs to no point."""
_LEAST_CONFIDENCE = 0.25
"""Trackers give a hidden point a place all the same, with a confidence near 0."""


class Poses(NamedTuple):
    """Holds where each point of each animal is in each frame. A missing point is NaN."""

    positions: Float[np.ndarray, "frames animals points axes"]
    animals: tuple[str, ...]
    points: tuple[str, ...]
    """The points are sorted, so the order of a file's columns doesn't matter."""
    landmarks: dict[str, Float[np.ndarray, "frames axes"]]
    """These are points that belong to no animal, such as a feeder."""
    columns: frozenset[int]
    """These are the channels of the table that all this was read from."""

    def missing(self) -> dict[str, float]:
        """Returns the share of each animal's positions that are missing."""
        shares = np.isnan(self.positions[..., 0]).mean(axis=(0, 2))
        return dict(zip(self.animals, shares.tolist(), strict=True))


class PoseColumns(NamedTuple):
    """Says which columns of a table hold each point."""

    coordinates: dict[tuple[str, str], list[int]]
    confidences: dict[tuple[str, str], int]
    """Both are keyed by animal and point."""
    columns: frozenset[int]
    """These are all that belong to the poses."""

    @classmethod
    def of(
        cls, titles: Sequence[str], animals: Sequence[str] = (), is_tracked: bool = False
    ) -> "PoseColumns | None":
        """Finds the points, if the table has any.

        Sensors have x, y and z too, and an eye's gaze a confidence. So unless the table
        `is_tracked`, it needs several points that have a confidence.

        Args:
            titles: The columns' names, such as "nose.x", after the animal's if they have one.
            animals: Each column's animal, if the file names them.
            is_tracked: Whether the file is known to be a tracker's.
        """
        parts: dict[tuple[str, str], dict[str, int]] = collections.defaultdict(dict)
        for column, title in enumerate(titles):
            animal = _plain(animals[column]) if animals else ""
            if match := _COLUMN.fullmatch(_plain(title).removeprefix(animal).strip()):
                part = match["part"] if match["part"] in "xyz" else "confidence"
                parts[animal, match["point"]][part] = column
        needed = {"x", "y"} if is_tracked else {"x", "y", "confidence"}
        points = {key: found for key, found in parts.items() if needed <= found.keys()}
        if len(points) < (1 if is_tracked else 2):
            return None
        axes = "xyz" if all("z" in found for found in points.values()) else "xy"
        used = (f for key, f in parts.items() if key in points or key[1] == _WHOLE_ANIMAL)
        taken = {column for found in used for column in found.values()}
        return cls(
            {key: [found[axis] for axis in axes] for key, found in points.items()},
            {key: found["confidence"] for key, found in points.items() if "confidence" in found},
            frozenset(taken),
        )

    def are_found(
        self, values: Float[np.ndarray, "frames columns"]
    ) -> Bool[np.ndarray, "frames n"]:
        """Marks the points that have a place and enough confidence. −1 is DeepLabCut's none."""
        places = values[:, [*self.coordinates.values()]]
        found = np.isfinite(places).all(axis=2) & (places != -1).any(axis=2)
        for index, key in enumerate(self.coordinates):
            if key in self.confidences:  # A point that a person placed has no score.
                found[:, index] &= ~(values[:, self.confidences[key]] < _LEAST_CONFIDENCE)
        return np.asarray(found)

    def poses(
        self, values: Float[np.ndarray, "frames columns"], found: Bool[np.ndarray, "frames n"]
    ) -> Poses:
        """Gathers the points. Those that the first animal lacks are landmarks."""
        places = np.where(found[..., None], values[:, [*self.coordinates.values()]], np.nan)
        index_of = {key: index for index, key in enumerate(self.coordinates)}
        first, _ = next(iter(index_of))
        points = sorted(point for animal, point in index_of if animal == first)
        animals = sorted({a for a, _ in index_of if all((a, p) in index_of for p in points)})
        indices = [[index_of.pop((animal, point)) for point in points] for animal in animals]
        landmarks = {point: places[:, index] for (_, point), index in sorted(index_of.items())}
        return Poses(
            places[:, indices].astype(np.float32), (*animals,), (*points,), landmarks, self.columns
        )


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())
