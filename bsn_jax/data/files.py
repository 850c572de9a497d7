"""Reading and writing whole files, on disk or in a bucket, with errors that name them."""

import collections
import contextlib
import io
import json
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from etils import epath

from bsn_jax.errors import InputError

AnyPath: TypeAlias = Path | epath.Path
PathName: TypeAlias = str | os.PathLike[str]
MAX_FILE_BYTES = 2**30
"""This limit holds for any file that is read whole."""
MAX_ANNOTATION_BYTES = MAX_IMAGE_BYTES = 2**28
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"


def as_path(name: PathName) -> AnyPath:
    """Returns a local path, or one in a bucket such as gs://bucket/folder."""
    if "://" not in (text := os.fspath(name)):
        # The shell leaves the ~ in --name=~/file as it is.
        return Path(text).expanduser()
    if not text.startswith(("gs://", "s3://", "az://")):
        raise InputError(f"{text} is neither a local path nor one in gs://, s3:// or az://.")
    path = epath.Path(text)
    bucket = "/".join(text.split("/")[:3])
    try:
        # Writing to a bucket that is not there would make one.
        is_there = path.exists() or epath.Path(bucket).exists()
    except Exception as error:  # Each driver raises different errors for missing credentials.
        raise InputError(f"Cannot reach {text}: {error or repr(error)}") from None
    if not is_there:
        raise InputError(f"There is no bucket {bucket}, or these credentials may not list it.")
    return path


def optional_path(name: PathName | None) -> AnyPath | None:
    return as_path(name) if name else None


def size_and_time(path: AnyPath) -> tuple[int, int]:
    """Returns a file's size in bytes, and the second at which it was last written."""
    # epath also looks up a local file's owner, and fails on one without an entry in passwd.
    if isinstance(path, Path):
        return (status := path.stat()).st_size, int(status.st_mtime)
    return (stored := path.stat()).length, stored.mtime


def read_bytes(path: AnyPath, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        check_size(path, size_and_time(path)[0], limit)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or repr(error)}.") from None


def check_size(origin: object, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{origin} has {size / 2**20:,.0f} MiB, but the limit for such a file is "
            f"{limit / 2**20:,.0f} MiB. Check that it is the right one, or split it."
        )


def read_text(path: AnyPath, limit: int = MAX_FILE_BYTES) -> str:
    """Reads UTF-8, or what Excel saves as "CSV" or "Unicode text". Lines end in a line feed."""
    import chardet

    content = read_bytes(path, limit)
    # The only letter beyond ASCII may be the file's last.
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    return io.TextIOWrapper(io.BytesIO(content), found["encoding"] or "utf-8", "replace").read()


def read_json(path: AnyPath) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: AnyPath) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            [(twice, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path} has the key {twice!r} twice in one object. Merge the two.")
        return entries

    try:
        return json.loads(text, object_pairs_hook=unique)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def visible_children(folder: AnyPath) -> list[AnyPath]:
    """Lists what a folder holds, without what systems and office programs leave there."""
    children: list[AnyPath] = [*folder.iterdir()]
    kept = (child for child in children if not child.name.startswith((".", "~$", "__MACOSX")))
    return sorted(kept, key=lambda child: child.name)


def files_under(folder: AnyPath) -> list[AnyPath]:
    """Lists the visible files in a folder and in all its sub-folders."""
    children = visible_children(folder)
    return [f for child in children for f in (files_under(child) if child.is_dir() else [child])]


@contextlib.contextmanager
def writing_to(path: AnyPath) -> Iterator[None]:
    """Turns the system's errors in the block into a message that names this output."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or repr(error)}.") from None


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """Gives a scratch file to write. It becomes `path` only if the block ends without an error.

    A link is written through, and a file keeps its mode. A pipe or a device gets the content.
    """
    with writing_to(path):
        if isinstance(path, Path) and not is_stream(path):
            target = Path(os.path.realpath(path))
            make_folder(target.parent)
            old = target.stat() if os.path.lexists(target) else None
            # What is private stays so while it is written.
            mode = old.st_mode & 0o777 | 0o600 if old else 0o666
            (scratch := target.with_name(scratch_name(path))).touch(mode)
            try:
                yield scratch
                if old:
                    _copy_permissions(old, scratch)
                scratch.replace(target)
            finally:
                scratch.unlink(missing_ok=True)
        else:
            with tempfile.TemporaryDirectory() as folder:
                yield (scratch := Path(folder, path.name))
                if isinstance(path, Path):
                    _pour(scratch, path)
                else:
                    copy_tree(scratch, path)


def is_stream(path: AnyPath) -> bool:
    """Says whether this is a pipe, a device such as /dev/null, or where this process prints."""
    if not (isinstance(path, Path)):
        return False
    try:
        return path.is_fifo() or path.is_char_device() or bool(_standard_descriptor(path))
    except OSError:  # Writing will say what is wrong with it.
        return False


def _standard_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):  # It may be closed.
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _pour(source: Path, stream: Path) -> None:
    # Opening /dev/stdout anew would empty the file that the shell appends to.
    if descriptor := _standard_descriptor(stream):
        sys.stdout.flush()
    with (
        contextlib.suppress(BrokenPipeError),  # The reader may leave, as `head` does.
        source.open("rb") as reading,
        open(descriptor or stream, "wb", closefd=not descriptor) as writing,
    ):
        shutil.copyfileobj(reading, writing)


def _copy_permissions(old: os.stat_result, file: Path) -> None:
    """Copies the group, the owner and the mode, as far as the user and the disk may."""
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(file, owner, group)
    with contextlib.suppress(OSError):
        file.chmod(stat.S_IMODE(old.st_mode))


@contextlib.contextmanager
def writing_text(path: AnyPath) -> Iterator[TextIO]:
    """Works as `replacing` does, for UTF-8 text whose line endings stay as they are written."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        yield file


def scratch_name(path: AnyPath) -> str:
    """Makes a hidden name with the same ending, which is short however long the path's is."""
    return f".{os.getpid()}.{zlib.crc32(os.fsencode(path.name)):08x}.{path.name[-32:]}"


def write_json(path: AnyPath, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


@contextlib.contextmanager
def on_disk(path: AnyPath, write: bool = False) -> Iterator[Path]:
    """Gives a local path for a library that knows no buckets: a copy to read, or one to upload."""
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


def copy_tree(source: AnyPath, target: AnyPath, may_link: bool = False) -> None:
    """Copies a folder or a file. A hard link, where the disk has them, costs no time or space."""
    if source.is_dir():
        for child in source.iterdir():
            copy_tree(child, target / child.name, may_link)
        return
    make_folder(target.parent)
    if may_link and isinstance(source, Path) and isinstance(target, Path):
        with contextlib.suppress(OSError):
            target.hardlink_to(source)
            return
    # A bucket's file appears when it is closed, even if an error has cut it short.
    scratch = target.with_name(scratch_name(target))
    try:
        with source.open("rb") as reading, scratch.open("wb") as writing:
            shutil.copyfileobj(reading, writing)
        scratch.replace(target)
    except BaseException:
        with contextlib.suppress(Exception):
            scratch.unlink()
        raise


def make_folder(folder: AnyPath) -> None:
    """Makes a local folder. A bucket needs none, since its folders appear with their files."""
    if isinstance(folder, Path):
        Path(os.path.realpath(folder)).mkdir(parents=True, exist_ok=True)


def remove_tree(folder: AnyPath) -> None:
    """Removes a folder or a file, if it is there. Of a link, only the link goes."""
    if folder.is_file() or (isinstance(folder, Path) and folder.is_symlink()):
        folder.unlink()
    elif folder.exists():
        epath.Path(folder).rmtree()
