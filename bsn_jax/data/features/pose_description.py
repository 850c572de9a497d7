"""Describes poses by distances, speeds and angles, in units of the body.

Those don't depend on where the camera is, or on which animal is which. Two further groups of
channels do, and training keeps each only if a class needs it.
"""

import collections
import functools
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool, Float

from bsn_jax.data.features.poses import Poses

PREFIX = "pose1 "
"""Each channel's name begins so. Runs ask for channels by name, so a change needs a new number."""
LEAST, MOST, OTHER = f"{PREFIX}least ", f"{PREFIX}most ", "the other"
OF_ANIMAL, IN_PICTURE = f"{PREFIX}of ", " in the picture"
"""These mark the channels of one named animal, and those of a place in pixels."""
_ANCHORS = 5
"""Distances are measured to this many points, so their number grows with the points alone."""
_NEAR, _SLOW = 0.05, 0.1
"""Distances in bodies, and speeds in bodies a second, below which the tracker's noise shows."""
_FAR = 10
"""An animal that is alone counts as this many bodies from another."""
SPEED_SECONDS = 0.1
"""Speeds are taken across about this time, which hides the tracker's jitter."""

Series = Float[np.ndarray, "animals frames"]
Places = Float[np.ndarray, "axes animals frames"]


def is_described(names: tuple[str, ...]) -> bool:
    return any(name.startswith(PREFIX) for name in names)


def described(
    poses: Poses, frame_seconds: float, by_animal: bool = True
) -> tuple[Float[np.ndarray, "frames channels"], tuple[str, ...]]:
    """Returns the channels and their names.

    Each measure is given as its least and its most among the animals that are there. If there are
    several, it follows for each of them, unless `by_animal` is false.
    """
    # A track exists from its first sighting to its last, however often it is lost between.
    is_seen = np.isfinite(poses.positions[..., 0]).any(axis=2)
    is_there = (is_seen.cumsum(axis=0) > 0) & (is_seen[::-1].cumsum(axis=0)[::-1] > 0)
    counts = is_there | ~is_there.any(axis=1, keepdims=True)
    groups: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for name, values in _measures(poses, is_there, frame_seconds):
        groups[LEAST][name] = values.min(axis=0, where=counts.T, initial=np.inf)
        groups[MOST][name] = values.max(axis=0, where=counts.T, initial=-np.inf)
        if by_animal and len(poses.animals) > 1:
            for animal, row in zip(poses.animals, values, strict=True):
                groups[f"{OF_ANIMAL}{animal}: "][name] = row
    channels = {group + name: row for group, rows in groups.items() for name, row in rows.items()}
    return np.array([*channels.values()], np.float32).T.copy(), (*channels,)


def _measures(
    poses: Poses, is_there: Bool[np.ndarray, "frames animals"], frame_seconds: float
) -> Iterator[tuple[str, Series]]:
    """Yields what is measured of each animal."""
    anchors = np.unique(np.linspace(0, len(poses.points) - 1, _ANCHORS).round().astype(int))
    unit = _body_length(poses.positions[:, :, anchors])
    # The frames come last, so that all arithmetic runs along them.
    places = _filled(poses.positions).transpose(2, 3, 1, 0).copy() / unit
    points, centre = dict(zip(poses.points, places, strict=True)), places.mean(axis=0)
    marks = {poses.points[anchor]: places[anchor] for anchor in anchors}
    rate = functools.partial(_rate, frame_seconds=frame_seconds)
    for name, missing in zip(points, np.isnan(poses.positions[..., 0]).T, strict=True):
        yield f"missing {name}", missing.astype(np.float32)
        yield f"speed {name}", np.log(_length(rate(points[name])) + _SLOW)
        for anchor in (other for other in marks if other > name or name not in marks):
            lengths = _length(marks[anchor] - points[name])
            yield f"distance {name} to {anchor}", np.log(lengths + _NEAR)
            if name in marks:
                yield f"change {name} to {anchor}", np.arcsinh(rate(lengths) / _SLOW)
    yield "speed", np.log(_length(velocity := rate(centre)) + _SLOW)
    for name, point in marks.items():
        swing = rate(direction := _unit(point - centre))
        yield f"advance {name}", np.arcsinh((direction * velocity).sum(axis=0) / _SLOW)
        yield f"turn {name}", np.arcsinh(direction[0] * swing[1] - direction[1] * swing[0])
        for landmark, track in poses.landmarks.items():
            offset = _interpolated(track).T[:, None] / unit - point
            yield f"distance {name} to {landmark}", np.log(_length(offset) + _NEAR)
    yield from _of_pairs(marks, centre, is_there.T, rate)
    # The arena is taken to be where the animals have been.
    visited = centre[:, is_there.T | ~is_there.any()]
    middle = visited.mean(axis=1, keepdims=True)
    radius = np.quantile(np.linalg.norm(visited - middle, axis=0), 0.98)
    yield "outward", _length(centre - middle[..., None]) / (radius + _NEAR)
    for axis, pixels in zip("xyz", centre * unit, strict=False):
        yield f"{axis}{IN_PICTURE}", pixels


def _of_pairs(
    marks: dict[str, Places],
    centre: Places,
    is_there: Bool[np.ndarray, "animals frames"],
    rate: Callable[[np.ndarray], np.ndarray],
) -> Iterator[tuple[str, Series]]:
    """Yields what is measured between each animal and its nearest neighbour, which may be none."""
    nearest, is_alone = np.empty(is_there.shape, int), np.empty(is_there.shape, bool)
    for animal in range(len(is_there)):
        distances = np.where(is_there, _length(centre - centre[:, animal, None]), np.inf)
        distances[animal] = np.inf
        nearest[animal], is_alone[animal] = (
            distances.argmin(axis=0),
            np.isinf(distances).all(axis=0),
        )

    def of_other(places: Places) -> Places:
        return np.take_along_axis(places, nearest[None], axis=1)

    def distance(offset: Places) -> Series:
        return np.log(np.where(is_alone, _FAR, _length(offset)) + _NEAR)

    towards, velocity = _unit(of_other(centre) - centre) * ~is_alone, rate(centre)
    relative = (of_other(velocity) - velocity) * ~is_alone
    yield f"distance to {OTHER}", distance(of_other(centre) - centre)
    yield f"approach to {OTHER}", np.arcsinh((towards * velocity).sum(axis=0) / _SLOW)
    yield f"change to {OTHER}", np.arcsinh((towards * relative).sum(axis=0) / _SLOW)
    yield f"speed against {OTHER}", np.log(_length(relative) + _SLOW)
    theirs = {name: of_other(point) for name, point in marks.items()}
    for name, point in marks.items():
        yield f"facing {name} to {OTHER}", (_unit(point - centre) * towards).sum(axis=0)
        for other, place in theirs.items():
            yield f"distance {name} to {other} of {OTHER}", distance(place - point)


def _rate(values: Float[np.ndarray, "*rest frames"], frame_seconds: float) -> np.ndarray:
    """Differentiates along the frames."""
    lag = max(round(SPEED_SECONDS / 2 / frame_seconds), 1)
    padded = np.pad(values, [*[(0, 0)] * (values.ndim - 1), (lag, lag)], "edge")
    return np.asarray(padded[..., 2 * lag :] - padded[..., : -2 * lag]) / (2 * lag * frame_seconds)


def _body_length(anchors: Float[np.ndarray, "frames animals anchors axes"]) -> float:
    """Finds the longest of the usual distances within an animal, or else a third of its spread."""
    sample = anchors[:: len(anchors) // 4096 + 1]
    distances = np.linalg.norm(sample[:, :, :, None] - sample[:, :, None], axis=-1)
    with warnings.catch_warnings(action="ignore"):  # A point may never have been found.
        body = np.nanmax(np.nanmedian(distances, axis=(0, 1)))
        spread = np.sqrt(np.nanvar(sample, axis=(0, 1, 2)).sum())
    return float(next(length for length in (body, spread / 3, 1) if length > 0))


def _filled(
    positions: Float[np.ndarray, "frames animals points axes"],
) -> Float[np.ndarray, "frames animals points axes"]:
    """Fills the holes. A hidden point moves with its animal, at an interpolated offset."""
    with warnings.catch_warnings(action="ignore"):
        centres = _interpolated(np.nanmean(positions, axis=2, keepdims=True))
    return centres + _interpolated(positions - centres)


def _interpolated(values: Float[np.ndarray, "frames *rest"]) -> Float[np.ndarray, "frames *rest"]:
    """Interpolates along the frames. What is never known is 0."""
    series = values.reshape(len(values), -1).T.copy()
    for row in series:
        [holes], [known] = np.nonzero(np.isnan(row)), np.nonzero(~np.isnan(row))
        row[holes] = np.interp(holes, known, row[known]) if len(known) else 0
    return series.T.reshape(values.shape)


def _length(vectors: Places) -> Series:
    return np.asarray(np.sqrt(np.square(vectors).sum(axis=0)))


def _unit(vectors: Places) -> Places:
    """Scales to a length of 1. A vector as short as the noise stays shorter."""
    return vectors / (_length(vectors)[None] + _NEAR)
