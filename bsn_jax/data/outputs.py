"""The one rule for what a command may write, which is checked before its work starts.

An existing file is replaced only if it has the form that the command writes, and is no input.
"""

import collections
import contextlib
import itertools
import os
import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from bsn_jax.data.files import AnyPath, is_stream, scratch_name, writing_to
from bsn_jax.data.staging import STAGE_PREFIX
from bsn_jax.errors import InputError

Form = Callable[[AnyPath], bool]
"""Tells whether a file has the form that a command writes."""
OVERWRITE_HINT = "Choose another name, or give `overwrite=True`."


def begins_like(pattern: str | bytes) -> Form:
    """Returns the form of the files whose beginning matches this regular expression."""

    def matches(path: AnyPath) -> bool:
        with path.open("rb") as file:
            start = file.read(2**16)
        return bool(re.match(pattern.encode() if isinstance(pattern, str) else pattern, start))

    return matches


def check_outputs(
    outputs: Iterable[tuple[AnyPath | None, Form]], inputs: Iterable[object], overwrite: bool
) -> None:
    """Refuses outputs that cannot be written or, unless `overwrite`, that would destroy a file.

    Outputs that are None, pipes or devices, and inputs that are no paths, are passed over.
    """
    paths = [(path, form) for path, form in outputs if path and not is_stream(path)]
    targets = [_target(path) for path, _ in paths]
    longest = {
        path.parent: path for path in sorted(targets, key=lambda p: len(os.fsencode(p.name)))
    }
    for path in longest.values():
        check_writable(path)
    check_distinct(targets)
    existing = [(path, form) for path, form in paths if path.exists()]
    read = (
        {_resolved(path) for path in inputs if isinstance(path, str | os.PathLike)}
        if existing
        else ()
    )
    for path, has_form in existing:
        if not path.is_file():
            raise InputError(f"{path} is a folder or a disk. Give the name of a file to write.")
        if isinstance(path, Path) and not os.access(path, os.R_OK | os.W_OK):
            raise InputError(f"Cannot write {path}: it is protected.")
        if overwrite:
            continue
        if _resolved(path) in read:
            raise InputError(f"Writing {path} would overwrite an input. {OVERWRITE_HINT}")
        # An empty file, such as one from `mktemp`, has nothing to lose.
        if not (has_form(path) or begins_like(r"\Z")(path)):
            raise InputError(
                f"{path} exists, and is not of the form that this command writes. {OVERWRITE_HINT}"
            )


def check_writable(path: AnyPath) -> None:
    """Writes and removes a scratch file where this one would go. No folder is made yet."""
    with writing_to(path):
        folder = _nearest_folder(path)
        (probe := folder / scratch_name(path)).write_bytes(b"")
        probe.unlink()
        for name in path.parts[len(folder.parts) :] if isinstance(path, Path) else ():
            with contextlib.suppress(FileNotFoundError):
                (folder / name).stat()  # It fails for a name that is too long.


def check_distinct(paths: Iterable[AnyPath]) -> None:
    """Refuses names of one file. On a Mac, and on most memory cards, A.csv and a.csv are that."""
    alike = collections.defaultdict(list)
    for path in paths:
        alike[unicodedata.normalize("NFC", _resolved(path)).casefold()].append(path)
    for group in alike.values():
        for one, other in itertools.combinations(group, 2):
            if _resolved(one) == _resolved(other):
                raise InputError(f"Two outputs have the same name, such as {other}. Change one.")
            if isinstance(one, Path) and _ignores_case(_nearest_folder(one)):
                raise InputError(
                    f"{one} and {other} would be one file, since this disk ignores letter case. "
                    "Change a name or an id, or write to another disk."
                )


def check_new_folder(folder: AnyPath, overwrite: bool) -> None:
    """Refuses a folder that is unwritable or, unless `overwrite`, not empty.

    Its files belong together, and must not mix with others.
    """
    check_writable(folder / "file")
    children = folder.iterdir() if folder.exists() else ()
    if not overwrite and any(not child.name.startswith(STAGE_PREFIX) for child in children):
        raise InputError(f"{folder} is not an empty folder. {OVERWRITE_HINT}")


def _target(path: AnyPath) -> AnyPath:
    with writing_to(path):
        return Path(_resolved(path)) if isinstance(path, Path) and path.is_symlink() else path


def _nearest_folder(path: AnyPath) -> AnyPath:
    folder = path.parent
    while isinstance(folder, Path) and not folder.exists():
        folder = folder.parent
    return folder


def _ignores_case(folder: AnyPath) -> bool:
    with writing_to(folder), tempfile.NamedTemporaryFile(prefix=".case", dir=folder) as probe:
        return (folder / Path(probe.name).name.upper()).exists()


def _resolved(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(Path(path).expanduser())
