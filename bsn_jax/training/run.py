"""The folder of a run in training: whose it is, and whether it is in use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from bsn_jax.data.files import AnyPath, read_json, write_json
from bsn_jax.errors import InputError, some_of

_IDENTITY = "training.json"
_FORMAT_VERSION = 1
_OUTPUTS = ("run.json", "weights", "metrics.json", "checkpoints", "logs")


def check_belongs(folder: AnyPath, identity: dict[str, Any]) -> None:
    """Refuses a folder with anything of another run, whose identity differs in these keys."""
    if not (folder / _IDENTITY).exists():
        check_free(folder)
        return
    stored = read_json(folder / _IDENTITY)
    if not isinstance(stored, dict) or stored.get("format_version") != _FORMAT_VERSION:
        raise InputError(f"{folder / _IDENTITY} is damaged, or from a later release of bsn-jax.")
    # Keys that the folder lacks are settings that came after it was begun.
    if keys := [
        key for key, value in identity.items() if _plain(value) != stored.get(key, _plain(value))
    ]:
        changes = [
            "other training data"
            if key == "data"
            else f"{key}={stored[key]}, not {_plain(identity[key])}"
            for key in keys
        ]
        raise InputError(
            f"{folder} already holds a run with {some_of(changes, 3, '; ')}. "
            "Choose another folder, or delete that one."
        )


def check_free(folder: AnyPath) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the run.")
    if taken := [name for name in (_IDENTITY, *_OUTPUTS) if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds a run ({taken[0]}). Choose another folder, or delete that one."
        )


@contextlib.contextmanager
def claimed(folder: AnyPath, identity: dict[str, Any]) -> Iterator[None]:
    """Keeps other processes out of a local folder. The system frees it if this one dies."""
    check_belongs(folder, identity)
    with contextlib.ExitStack() as stack:
        if isinstance(folder, Path):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
            except filelock.Timeout:
                raise InputError(
                    f"{folder} is in use by another run. Wait, or choose another."
                ) from None
            except OSError as error:
                raise InputError(f"Cannot write a run to {folder}: {error.strerror}.") from None
        check_belongs(folder, identity)
        if not (folder / _IDENTITY).exists():
            write_json(folder / _IDENTITY, {"format_version": _FORMAT_VERSION} | identity)
        yield


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
