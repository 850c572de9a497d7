"""Finds each video's files of features or curves, and joins several folders by channel."""

import collections
import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data import staging
from bsn_jax.data.features import encoder_folder, provenance
from bsn_jax.data.features.arrays import (
    ALL_ROWS,
    ENDINGS,
    HDF5_ENDINGS,
    is_pose_file,
    read_rows,
    stored_shape,
    video_keys,
)
from bsn_jax.data.features.curves import read_curves
from bsn_jax.data.features.poses import Poses
from bsn_jax.data.features.provenance import Provenance, read_provenance
from bsn_jax.data.features.sources import Expected, InputKind, Loaded, Source, Stored
from bsn_jax.data.features.tables import TABLE_ENDINGS, Rows, recording_of
from bsn_jax.data.files import AnyPath, files_under, size_and_time, visible_children
from bsn_jax.data.ids import id_in, match_ids, told_apart
from bsn_jax.data.timing import Timeline, Timing, resolve_timing
from bsn_jax.errors import InputError, blamed_on, some_of

_ROWS_APART = 2
"""Joined features may differ by this many rows: optical flow has one less than its frames."""
_SHAPES_COMPARED, _LARGE_BYTES = 16, 2**24


class _Place(NamedTuple):
    folder: AnyPath
    names: tuple[str, ...]
    """These are the names of the files with this id. There should be one."""
    key: str | None = None
    is_extracted: bool = False

    def path(self) -> AnyPath:
        if len(self.names) > 1:
            raise InputError(f"{self.folder} has both {' and '.join(self.names)}. Keep one.")
        return self.folder / self.names[0]

    def is_table(self) -> bool:
        name = self.names[0]
        return name.lower().endswith(TABLE_ENDINGS) or (
            not self.key and is_pose_file(self.folder / name)
        )

    def is_large_array(self) -> bool:
        """Tells whether the file is large, and of a kind that can be read in parts."""
        path = self.path()
        has_parts = path.suffix.lower() in (".npy", *HDF5_ENDINGS) and isinstance(path, Path)
        if not has_parts or self.is_extracted or not path.is_file():
            return False
        return size_and_time(path)[0] > _LARGE_BYTES and not self.is_table()

    def provenance(self) -> Provenance | None:
        return read_provenance(self.path()) if self.is_extracted else None


def open_source(kind: InputKind, *paths: AnyPath) -> Source:
    """Opens single files, or folders with a file for each video. Several are joined by channel."""
    first, *others = listings = [_places(kind, path) for path in paths]
    if kind == "curves" and others:
        raise InputError("Give one folder of curves.")
    single = all(len(listing) == 1 for listing in listings) and not any(p.is_dir() for p in paths)
    matches = [
        dict(zip(first, other, strict=True)) if single else match_ids(first, other)
        for other in others
    ]
    channels_first = functools.cache(lambda index: _has_channels_first(listings[index]))

    def places_of(name: str) -> list[_Place]:
        places = [first[name]]
        for path, listing, stored_ids in zip(paths[1:], others, matches, strict=True):
            if name not in stored_ids:
                raise InputError(f"{path} lacks the features of {name!r}, which {paths[0]} has.")
            places.append(listing[stored_ids[name]])
        return places

    def parts_of(name: str, rows: slice, channels: int | None = None) -> list[Rows]:
        def rule(index: int) -> Callable[[int, int], bool]:
            if channels and not others:
                return lambda height, width: (
                    height == channels and (width != channels or channels_first(index))
                )
            return lambda *_: channels_first(index)

        places = enumerate(places_of(name))
        return [read_rows(place.path(), place.key, rows, rule(index)) for index, place in places]

    def load(name: str, timing: Timing, expected: Expected) -> Loaded:
        if kind == "curves":
            timing = resolve_timing(timing, remembered=expected.stride)
            return Loaded(*read_curves(first[name].path(), timing))
        if expected.channels and not others and first[name].is_large_array():
            values = _left_in_file(
                first[name], lambda rows: parts_of(name, rows, expected.channels)
            )
            with blamed_on(_origin([first[name]])):
                timing = resolve_timing(timing, remembered=expected.stride)
                return Loaded(values, timing.of_even_snippets(len(values)))
        parts = parts_of(name, ALL_ROWS, expected.channels)
        return _loaded(places_of(name), parts, timing, expected.stride)

    def reread(name: str, rows: slice) -> Float[np.ndarray, "rows channels"]:
        return _joined(places_of(name), parts_of(name, rows))

    places = [place for listing in listings for place in listing.values()]
    return Source(
        kind,
        " with ".join(map(str, paths)),
        list(first),
        load,
        lambda name: _origin(places_of(name)),
        reread if kind == "features" else None,
        lambda: (place.folder / name for place in places for name in place.names),
        is_timed=kind == "features" and any(map(_may_be_timed, listings)),
        encoder_home=None if others else places[0].folder,
    )


def _may_be_timed(listing: Mapping[str, _Place]) -> bool:
    """Looks at one file of each kind, since a file of HDF5 has to be opened for that."""
    kinds = {(Path(p.names[0]).suffix, p.is_extracted): p for p in listing.values()}
    return any(place.is_extracted or place.is_table() for place in kinds.values())


def _places(kind: InputKind, path: AnyPath) -> Mapping[str, _Place]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path} to read {kind} from.")
    endings = ENDINGS if kind == "features" else (".csv",)
    if is_folder := path.is_dir():
        children = visible_children(staging.holder(path, f"*{provenance.ENDING}"))
        if not any(child.suffix.lower() in endings for child in children):
            children = [f for f in files_under(path) if f.parent.name != encoder_folder.FOLDER]
        files = _without_earlier_poses([f for f in children if f.suffix.lower() in endings])
    else:
        files, children = [path], [file for file in [provenance.beside(path)] if file.exists()]
    if not files:
        raise InputError(f"{path} holds no {kind}: expected files ID{some_of(endings, 9, ' or ')}.")
    may_hold_many = len(files) == 1 and (not is_folder or files[0].suffix.lower() in HDF5_ENDINGS)
    if kind == "features" and may_hold_many and (keys := video_keys(files[0])):
        return {key: _Place(files[0].parent, (files[0].name,), key) for key in keys}
    described = {child.name for child in children if kind == "features"}
    folders = {str(file.parent): file.parent for file in files}
    ids = told_apart([(*file.parent.parts, id_in(recording_of(file.stem))) for file in files])
    places: dict[str, _Place] = {}
    for name, file in zip(ids, files, strict=True):
        names = (*(places[name].names if name in places else ()), file.name)
        is_extracted = file.stem + provenance.ENDING in described
        places[name] = _Place(folders[str(file.parent)], names, None, is_extracted)
    return places


def _without_earlier_poses(files: list[AnyPath]) -> list[AnyPath]:
    """Drops a tracker's HDF5 copies of tables, and its files that have a filtered version."""
    stems, tables = {f.stem for f in files}, {f.stem for f in files if f.suffix == ".csv"}

    def is_replaced(file: AnyPath) -> bool:
        return f"{file.stem}_filtered" in stems or (file.suffix != ".csv" and file.stem in tables)

    return [f for f in files if recording_of(f.stem) == f.stem or not is_replaced(f)]


def _has_channels_first(places: Mapping[str, _Place]) -> bool:
    """Tells whether the arrays are channels × snippets.

    Videos differ in length but not in their channels, so the constant axis holds the channels.
    """
    arrays = [place for place in places.values() if not place.is_extracted]
    heights, widths = set(), collections.Counter[int]()
    for place in arrays[:: max(len(arrays) // _SHAPES_COMPARED, 1)] * (len(arrays) > 1):
        if place.is_table():
            continue
        try:
            height, width = stored_shape(place.path(), place.key)
        except InputError:
            continue  # It is named when it is read.
        heights.add(height)
        widths[width] += 1
        if len(heights) > 1:
            return False
    return len(widths) > 1 and max(widths.values()) <= widths.total() / 2


def _left_in_file(place: _Place, read: Callable[[slice], list[Rows]]) -> Stored:
    """Reads the array once, in parts, so that a bad value is found before the work starts."""
    channels = read(slice(0, 1))[0].values.shape[1]
    length = math.prod(stored_shape(place.path(), place.key)) // channels
    values = Stored((length, channels), lambda _, rows: read(rows)[0].values, None)
    for first in range(0, length, count := max(_LARGE_BYTES // 8 // channels, 1)):
        read(slice(first, first + count))
    return values


def _joined(places: list[_Place], parts: list[Rows]) -> Float[np.ndarray, "rows channels"]:
    if len(parts) == 1:
        return parts[0].values
    lengths = [len(part.values) for part in parts]
    if max(lengths) - min(lengths) > _ROWS_APART:
        files = " and ".join(f"{p.path()} has {n}" for p, n in zip(places, lengths, strict=True))
        raise InputError(f"{files} snippets. Features that are joined need the same stride.")
    return np.concatenate([part.values[: min(lengths)] for part in parts], axis=1)


def _loaded(places: list[_Place], parts: list[Rows], timing: Timing, remembered: Timing) -> Loaded:
    values, described = _joined(places, parts), [place.provenance() for place in places]
    with blamed_on(_origin(places)):
        extracted = [
            d.timeline(p.values, timing) for d, p in zip(described, parts, strict=True) if d
        ]
        clocks = sorted((p.clock for p in parts if p.clock), key=lambda clock: clock.counts)
        is_timed = bool(extracted) or not all(clock.counts for clock in clocks)
        clocks = [clock for clock in clocks if not (is_timed and clock.counts)]
        timelines = extracted + [
            clock.timeline(len(values), timing, remembered) for clock in clocks
        ]
        _check_in_step(timelines, len(values))
        if not timelines:
            timelines = [
                resolve_timing(timing, remembered=remembered).of_even_snippets(len(values))
            ]
    encoder = "+".join(d.encoder if d else "" for d in described) * bool(extracted)
    return Loaded(values, timelines[0], encoder, _joined_names(parts), _first_poses(parts))


def _first_poses(parts: list[Rows]) -> Poses | None:
    """Returns the first part's poses that has any, with their columns among the joined ones."""
    first = 0
    for part in parts:
        if part.poses:
            return part.poses._replace(columns=frozenset(first + c for c in part.poses.columns))
        first += part.values.shape[1]
    return None


def _check_in_step(timelines: list[Timeline], rows: int) -> None:
    for other in timelines[1:]:
        apart = (
            abs(other.offset - timelines[0].offset),
            abs(other.end(rows) - timelines[0].end(rows)),
        )
        if max(apart) > _ROWS_APART * other.snippet_seconds:
            raise InputError("their times differ. Features that are joined need the same ones.")


def _joined_names(parts: list[Rows]) -> tuple[str, ...]:
    """Joins the channel names of several parts.

    A part without names keeps its place, and a name that comes again gets its part's number.
    """
    if len(parts) == 1 or not any(part.names for part in parts):
        return parts[0].names
    names: dict[str, None] = {}
    for number, part in enumerate(parts, start=1):
        channels = part.names or map(str, range(part.values.shape[1]))
        names |= {n if part.names and n not in names else f"{n} ({number})": None for n in channels}
    return tuple(names)


def _origin(places: list[_Place]) -> str:
    return " with ".join(f"{p.path()}" + (f", {p.key!r}" if p.key else "") for p in places)
