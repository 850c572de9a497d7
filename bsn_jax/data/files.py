"""Reading and writing whole files, on disk or in a bucket, with errors that name them."""

import collections
import contextlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from etils import epath

from bsn_jax.errors import InputError

AnyPath: TypeAlias = Path | epath.Path
PathName: TypeAlias = str | os.PathLike[str]


def as_path(name: PathName) -> AnyPath:
    """A local path, or one in a bucket such as gs://bucket/folder."""
    if "://" not in (text := os.fspath(name)):
        # The shell leaves the ~ in --name=~/file as it is.
        return Path(text).expanduser()
    if not text.startswith(("gs://", "s3://", "az://")):
        raise InputError(f"{text} is neither a local path nor one in gs://, s3:// or az://.")
    path = epath.Path(text)
    try:
        path.exists()
    except (ImportError, OSError) as error:
        raise InputError(f"Cannot reach {text}: {error}") from None
    return path


def optional_path(name: PathName | None) -> AnyPath | None:
    return as_path(name) if name else None


def read_text(path: AnyPath) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(path.read_bytes()), "utf-8-sig").read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or repr(error)}.") from None
    except UnicodeDecodeError:
        raise InputError(
            f'{path} is not UTF-8 text. Save it as UTF-8; in a spreadsheet, as "CSV UTF-8".'
        ) from None


def read_json(path: AnyPath) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            [(twice, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path} has the key {twice!r} twice in one object. Merge the two.")
        return entries

    try:
        return json.loads(read_text(path), object_pairs_hook=unique)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def visible_children(folder: AnyPath) -> list[AnyPath]:
    """What a folder holds, without what systems and office programs leave there."""
    children: list[AnyPath] = [*folder.iterdir()]
    kept = (child for child in children if not child.name.startswith((".", "~$", "__MACOSX")))
    return sorted(kept, key=lambda child: child.name)


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """Gives a scratch file to write. It becomes `path` only if the block ends without an error."""
    try:
        if isinstance(path, Path):
            scratch = path.with_name(scratch_name(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch.touch()
            try:
                yield scratch
                scratch.replace(path)
            finally:
                scratch.unlink(missing_ok=True)
        else:
            with tempfile.TemporaryDirectory() as folder:
                yield (scratch := Path(folder, path.name))
                copy_tree(scratch, path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or repr(error)}.") from None


def scratch_name(path: AnyPath) -> str:
    return f".{os.getpid()}.{path.name}"


def write_json(path: AnyPath, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


@contextlib.contextmanager
def on_disk(path: AnyPath, write: bool = False) -> Iterator[Path]:
    """A file or folder for a library that knows no buckets: a copy to read, or one to upload."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        local = Path(folder, path.name)
        if not write:
            copy_tree(path, local)
        yield local
        if write:
            copy_tree(local, path)


def copy_tree(source: AnyPath, target: AnyPath) -> None:
    if source.is_dir():
        for child in source.iterdir():
            copy_tree(child, target / child.name)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reading, target.open("wb") as writing:
        shutil.copyfileobj(reading, writing)


def remove_tree(folder: AnyPath) -> None:
    """Removes a folder or a file, if it is there. Of a link, only the link goes."""
    if folder.is_file() or (isinstance(folder, Path) and folder.is_symlink()):
        folder.unlink()
    elif folder.exists():
        epath.Path(folder).rmtree()
