"""Where the videos' features or curves are, and how each is read."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features import provenance
from bsn_jax.data.features.arrays import ENDINGS, HDF5_ENDINGS, read_array, video_keys
from bsn_jax.data.features.curves import read_curves
from bsn_jax.data.features.provenance import Provenance, read_provenance
from bsn_jax.data.features.sequences import InputKind
from bsn_jax.data.files import AnyPath, visible_children
from bsn_jax.data.ids import match_ids
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError, some_of

_ROWS_APART = 2
"""Optical flow, for one, has a row less than the frames that it comes from."""


class Entry(NamedTuple):
    """One video's input."""

    origin: str
    load: Callable[[Timing], tuple[Float[np.ndarray, "snippets channels"], Timeline]]
    read: Callable[[slice], Float[np.ndarray, "rows channels"]] | None
    """Reads some rows again, where they are worth leaving in their file."""
    encoder: Callable[[], str] = str
    """The identity of ours that made the features; empty for any other."""


@dataclasses.dataclass(frozen=True)
class Source:
    kind: InputKind
    name: str
    """For messages."""
    ids: list[str]
    entry: Callable[[str], Entry]
    is_one_file: bool = False
    """Whether it is the file of a single video, named by the user."""
    is_timed: bool = False
    """Whether it knows its own times."""
    home: AnyPath | None = None
    """The folder that may hold its encoder."""
    is_video: bool = False
    threads: int = 1
    """That are worth reading videos with."""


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

    def entry(name: str) -> Entry:
        places = [first[name]]
        for path, listing, stored_ids in zip(paths[1:], others, matches, strict=True):
            if name not in stored_ids:
                raise InputError(f"{path} lacks the features of {name!r}, which {paths[0]} has.")
            places.append(listing[stored_ids[name]])
        origin = " with ".join(f"{p.path()}" + (f", {p.key!r}" if p.key else "") for p in places)
        if kind == "curves":
            return Entry(origin, functools.partial(read_curves, places[0].path()), None)
        read = functools.partial(_read_joined, places)
        load = functools.partial(_load_features, origin, places)
        return Entry(origin, load, read, functools.partial(_encoder_of, places))

    is_timed = any(place.is_extracted for listing in listings for place in listing.values())
    home = None if others else next(iter(first.values())).folder
    return Source(kind, " with ".join(map(str, paths)), list(first), entry, single, is_timed, home)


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


def _load_features(
    origin: str, places: list[_Place], timing: Timing
) -> tuple[Float[np.ndarray, "snippets channels"], Timeline]:
    parts = [read_array(place.path(), place.key) for place in places]
    values, described = _joined(places, parts), [place.provenance() for place in places]
    try:
        own = [d.timeline(part, timing) for d, part in zip(described, parts, strict=True) if d]
        return values, own[0] if own else timing.of_even_snippets(len(values))
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _encoder_of(places: list[_Place]) -> str:
    identities = [own.encoder if (own := place.provenance()) else "" for place in places]
    return "+".join(identities) if any(identities) else ""
