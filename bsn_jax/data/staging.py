"""Replaces several entries of a folder as one, on disk or in a bucket.

Neither can swap several files at once, but one file appears whole or not at all. So the new entries
are written to a hidden *stage* in the folder, and then a *record* names them. From that moment
readers take them from the stage, until all are copied into place and the record is removed.
Whoever writes to the folder next finishes what a killed process left.
"""

import contextlib
import fnmatch
from collections.abc import Iterable, Iterator

from bsn_jax.data.files import (
    AnyPath,
    copy_tree,
    make_folder,
    read_json,
    remove_tree,
    visible_children,
    write_json,
    writing_to,
)
from bsn_jax.errors import InputError

STAGE_PREFIX = ".new_"
_RECORD = ".replacing.json"
_INTACT = ".intact"
"""A stage without this file was only partly set up, or partly removed."""


def holder(folder: AnyPath, pattern: str) -> AnyPath:
    """Returns the folder from which to read the entries whose names match a shell pattern."""
    stage, entries = _recorded(folder)
    return stage if fnmatch.filter(entries, pattern) else folder


def stage_path(folder: AnyPath, purpose: str) -> AnyPath:
    return folder / f"{STAGE_PREFIX}{purpose}"


def is_intact(stage: AnyPath) -> bool:
    return (stage / _INTACT).exists()


def open_stage(folder: AnyPath, purpose: str, copied: Iterable[str] = ()) -> AnyPath:
    """Returns the stage of an interrupted try, or else a new one with the `copied` entries."""
    settle(folder)
    with writing_to(folder):
        if not is_intact(stage := stage_path(folder, purpose)):
            remove_tree(stage)
            _share(folder, stage, copied)
            write_json(stage / _INTACT, {})
    return stage


def commit(stage: AnyPath, removed: Iterable[str] = ()) -> None:
    """Puts the stage's entries in place of their namesakes, and drops the `removed` entries."""
    settle(folder := stage.parent)
    with writing_to(folder):
        entries = sorted({*removed, *(child.name for child in visible_children(stage))})
        write_json(folder / _RECORD, {"stage": stage.name, "entries": entries})
        _copy_into_place(stage, entries)


def discard(stage: AnyPath) -> None:
    """Removes a stage, unless readers still depend on it."""
    with writing_to(folder := stage.parent):
        if _recorded(folder)[0] != stage:
            remove_tree(stage / _INTACT)
            remove_tree(stage)


def settle(folder: AnyPath) -> None:
    """Finishes a replacement that was interrupted after its record was written."""
    with writing_to(folder):
        stage, entries = _recorded(folder)
        if entries:
            _copy_into_place(stage, entries)
            discard(stage)


@contextlib.contextmanager
def replacing_entries(
    folder: AnyPath, purpose: str, removed: Iterable[str] = ()
) -> Iterator[AnyPath]:
    """Gives an empty stage to fill, and commits it only if the block ends without an error."""
    settle(folder)
    discard(stage := stage_path(folder, purpose))
    try:
        with writing_to(folder):
            make_folder(stage)
            yield stage
        commit(stage, removed)
    finally:
        discard(stage)


def _recorded(folder: AnyPath) -> tuple[AnyPath, list[str]]:
    """Returns the stage that is being put in place with its entries, or else the folder."""
    if not (path := folder / _RECORD).is_file():
        return folder, []
    match read_json(path):
        case {"stage": str(stage), "entries": list(entries)} if (
            stage.startswith(STAGE_PREFIX)
            and all(map(_is_entry, [stage, *entries]))
            and (folder / stage).is_dir()
        ):
            return folder / stage, entries
    raise InputError(f"{path} is damaged, or the hidden folder that it names is missing.")


def _is_entry(name: object) -> bool:
    """Says whether a name stays inside its folder. A folder may come from someone else."""
    return isinstance(name, str) and "/" not in name and name not in ("", ".", "..")


def _copy_into_place(stage: AnyPath, entries: list[str]) -> None:
    for name in entries:
        remove_tree(stage.parent / name)
    _share(stage, stage.parent, entries)
    (stage.parent / _RECORD).unlink()


def _share(source: AnyPath, target: AnyPath, names: Iterable[str]) -> None:
    for name in names:
        if (source / name).exists():
            copy_tree(source / name, target / name, may_link=True)
