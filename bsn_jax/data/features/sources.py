"""Where the videos' features or curves are, and how each is read."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features import provenance
from bsn_jax.data.features.arrays import (
    ALL_ROWS,
    ENDINGS,
    HDF5_ENDINGS,
    as_rows,
    read_array,
    video_keys,
)
from bsn_jax.data.features.curves import read_curves
from bsn_jax.data.features.provenance import Provenance, read_provenance
from bsn_jax.data.files import AnyPath, visible_children
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError, blamed_on, some_of

InputKind = Literal["features", "curves"]
_ROWS_APART = 2
"""Optical flow, for one, has a row less than the frames that it comes from."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Stored:
    """Rows that stay in their file. As with an array, `[first:last]` gives some and `[:]` all."""

    shape: tuple[int, int]
    read: Callable[[Any, slice], Float[np.ndarray, "rows channels"]]
    key: Any
    """For `read`, which many videos share: a closure for each would double their memory."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Float[np.ndarray, "rows channels"]:
        return self.read(self.key, slice(*rows.indices(len(self))[:2]))


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class FeatureSequence:
    """One video's features or curves, and their times."""

    id: str
    values: Float[np.ndarray, "snippets channels"] | Stored
    timeline: Timeline


class Loaded(NamedTuple):
    """One video's whole input."""

    values: Float[np.ndarray, "snippets channels"]
    timeline: Timeline
    encoder: str = ""
    """The identity of the encoder that made the features, if it is one of ours."""


@dataclasses.dataclass(frozen=True)
class Source:
    """The inputs of many videos. The functions take a video's id first."""

    kind: InputKind
    name: str
    ids: list[str]
    load: Callable[[str, Timing], Loaded]
    origin: Callable[[str], str]
    """Says where a video's input is, for messages."""
    read_rows: Callable[[str, slice], Float[np.ndarray, "rows channels"]] | None = None
    """Reads some rows again. Without this, the values have to be held in memory."""
    files: Callable[[], Iterable[AnyPath]] = tuple
    is_timed: bool = False
    """Whether it knows its own times."""
    encoder_home: Any = None
    """The encoder of the features, or the folder that may hold it."""
    is_video: bool = False
    threads: int = 0
    """How many threads are worth reading videos with."""


def array_source(kind: InputKind, arrays: Mapping[str, Any]) -> Source:
    """Arrays of snippets × channels by id. They are checked as they are read, like files."""

    def origin(name: str) -> str:
        return f"The array of {name!r}" if name else f"The array of {kind}"

    def read_rows(name: str, rows: slice) -> np.ndarray:
        array = arrays[name] if hasattr(arrays[name], "shape") else np.asarray(arrays[name])
        return as_rows(array, origin(name), rows)

    def load(name: str, timing: Timing) -> Loaded:
        values = read_rows(name, ALL_ROWS)
        if kind == "curves" and not 0 <= values.min() <= values.max() <= 1:
            raise InputError(f"{origin(name)} must hold probabilities, from 0 to 1.")
        with blamed_on(origin(name)):
            return Loaded(values, timing.of_even_snippets(len(values)))

    return Source(kind, "The mapping of arrays", list(arrays), load, origin, read_rows)


class _Place(NamedTuple):
    folder: AnyPath
    names: tuple[str, ...]
    """Of the files with this id. There should be one."""
    key: str | None = None
    is_extracted: bool = False

    def path(self) -> AnyPath:
        if len(self.names) > 1:
            raise InputError(f"{self.folder} has both {' and '.join(self.names)}. Keep one.")
        return self.folder / self.names[0]

    def provenance(self) -> Provenance | None:
        return read_provenance(self.path()) if self.is_extracted else None


def open_source(kind: InputKind, *paths: AnyPath) -> Source:
    """Folders with a file for each video, or single files. Several are joined by channel."""
    first, *others = listings = [_places(kind, path) for path in paths]
    if kind == "curves" and others:
        raise InputError("Give one folder of curves.")
    single = all(len(listing) == 1 for listing in listings) and not any(p.is_dir() for p in paths)
    matches = [
        dict(zip(first, other, strict=True)) if single else match_ids(first, other)
        for other in others
    ]

    def places_of(name: str) -> list[_Place]:
        places = [first[name]]
        for path, listing, stored_ids in zip(paths[1:], others, matches, strict=True):
            if name not in stored_ids:
                raise InputError(f"{path} lacks the features of {name!r}, which {paths[0]} has.")
            places.append(listing[stored_ids[name]])
        return places

    def load(name: str, timing: Timing) -> Loaded:
        if kind == "curves":
            return Loaded(*read_curves(first[name].path(), timing))
        return _load_features(places_of(name), timing)

    places = [place for listing in listings for place in listing.values()]
    return Source(
        kind,
        " with ".join(map(str, paths)),
        list(first),
        load,
        lambda name: _origin(places_of(name)),
        (lambda name, rows: _read_joined(places_of(name), rows)) if kind == "features" else None,
        lambda: (place.folder / name for place in places for name in place.names),
        is_timed=any(place.is_extracted for place in places),
        encoder_home=None if others else places[0].folder,
    )


def _places(kind: InputKind, path: AnyPath) -> Mapping[str, _Place]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path} to read {kind} from.")
    endings = ENDINGS if kind == "features" else (".csv",)
    if is_folder := path.is_dir():
        children = visible_children(path)
        files = [file for file in children if file.suffix.lower() in endings]
    else:
        files, children = [path], [file for file in [provenance.beside(path)] if file.exists()]
    if not files:
        raise InputError(f"{path} holds no {kind}: expected files ID{some_of(endings, 9, ' or ')}.")
    may_hold_many = len(files) == 1 and (not is_folder or files[0].suffix.lower() in HDF5_ENDINGS)
    folder = files[0].parent
    if kind == "features" and may_hold_many and (keys := video_keys(files[0])):
        return {key: _Place(folder, (files[0].name,), key) for key in keys}
    described = {child.name for child in children if kind == "features"}
    return {
        name: _Place(folder, names, None, name + provenance.ENDING in described)
        for name, names in _names_by_id(files).items()
    }


def _names_by_id(files: Iterable[AnyPath]) -> dict[str, tuple[str, ...]]:
    names: dict[str, tuple[str, ...]] = {}
    for file in files:
        names[file.stem] = (*names.get(file.stem, ()), file.name)
    return names


def _read_joined(places: list[_Place], rows: slice) -> Float[np.ndarray, "rows channels"]:
    return _joined(places, [read_array(place.path(), place.key, rows) for place in places])


def _joined(places: list[_Place], parts: list[np.ndarray]) -> Float[np.ndarray, "rows channels"]:
    if len(parts) == 1:
        return parts[0]
    lengths = [len(part) for part in parts]
    if max(lengths) - min(lengths) > _ROWS_APART:
        files = " and ".join(f"{p.path()} has {n}" for p, n in zip(places, lengths, strict=True))
        raise InputError(f"{files} snippets. Features that are joined need the same stride.")
    return np.concatenate([part[: min(lengths)] for part in parts], axis=1)


def _load_features(places: list[_Place], timing: Timing) -> Loaded:
    parts = [read_array(place.path(), place.key) for place in places]
    values, described = _joined(places, parts), [place.provenance() for place in places]
    with blamed_on(_origin(places)):
        own = [d.timeline(part, timing) for d, part in zip(described, parts, strict=True) if d]
        timeline = own[0] if own else timing.of_even_snippets(len(values))
    return Loaded(values, timeline, "+".join(d.encoder if d else "" for d in described) * bool(own))


def _origin(places: list[_Place]) -> str:
    return " with ".join(f"{p.path()}" + (f", {p.key!r}" if p.key else "") for p in places)
