"""The files of a run folder, which both pipelines name, guard and describe in the same way."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from bsn_jax.data import staging
from bsn_jax.data.files import AnyPath, make_folder, read_json, remove_tree, write_json, writing_to
from bsn_jax.data.outputs import check_writable
from bsn_jax.errors import InputError
from bsn_jax.training.checkpoints import load_weights, save_weights

DESCRIPTION, WEIGHTS, METRICS = "run.json", "weights", "metrics.json"
"""The description is written after the weights, so that a folder with one is complete."""
SETTINGS, CHECKPOINTS, LOGS, FOLDS = "training.json", "checkpoints", "logs", "folds"
ENTRIES = DESCRIPTION, SETTINGS, WEIGHTS, METRICS, CHECKPOINTS, LOGS, FOLDS
_TRAINED_BY = {"temporal": "`bsn train`", "objects": "`bsn objects train`"}


def other_run(folder: AnyPath, difference: str) -> InputError:
    return InputError(
        f"{folder} already holds a run {difference}. "
        "Choose another folder, or give `overwrite=True`."
    )


def home_of(folder: AnyPath) -> AnyPath:
    """Returns where the run's entries are read from, which differs while they are replaced."""
    return staging.holder(folder, DESCRIPTION)


def taken_by(folder: AnyPath) -> str | None:
    """Names an entry of a run that the folder has, if it has any."""
    folder = home_of(folder)
    return next((f"({name})" for name in ENTRIES if (folder / name).exists()), None)


def clear(folder: AnyPath) -> None:
    """Removes a run, and leaves all else in its folder."""
    with writing_to(folder):
        for name in ENTRIES:
            remove_tree(folder / name)


@contextlib.contextmanager
def locked(folder: AnyPath) -> Iterator[None]:
    """Keeps other processes out of a local folder. The system frees it if this one dies."""
    with contextlib.ExitStack() as stack:
        try:
            if isinstance(folder, Path):
                make_folder(folder)
                stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
        except filelock.Timeout:
            raise InputError(
                f"{folder} is in use by another run. Wait, or choose another."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write a run to {folder}: {error.strerror}.") from None
        staging.settle(folder)
        yield


@contextlib.contextmanager
def replacing_run(folder: AnyPath, overwrite: bool) -> Iterator[AnyPath]:
    """Gives an empty folder for a trained model. Once that is whole, it replaces any run."""
    check_writable(folder / DESCRIPTION)
    if not overwrite and (entry := taken_by(folder)):
        raise other_run(folder, entry)
    with locked(folder), staging.replacing_entries(folder, "model", ENTRIES) as stage:
        yield stage


def write_model(folder: AnyPath, params: Any, description: dict[str, Any]) -> None:
    save_weights(folder / WEIGHTS, params)
    write_json(folder / DESCRIPTION, description)


def read_weights(folder: AnyPath, shapes: Any) -> Any:
    return load_weights(home_of(folder) / WEIGHTS, shapes)


@contextlib.contextmanager
def described(folder: AnyPath, pipeline: str, version: int) -> Iterator[dict[str, Any]]:
    """Gives the description. Whatever the block finds wrong with it is blamed on the file."""
    path, command = home_of(folder) / DESCRIPTION, _TRAINED_BY[pipeline]
    if not path.is_file():
        raise InputError(
            f"{folder} is not a finished run: it has no {DESCRIPTION}. "
            f"Give the run folder of a {command}, or repeat that command to finish it."
        )
    description = read_json(path)
    try:
        if (kind := description.get("pipeline", "temporal")) != pipeline:
            raise InputError(f"it is a run of {_TRAINED_BY[kind]}. Give one of {command}.")
        if (stored := description["format_version"]) not in range(1, version + 1):
            raise InputError(
                f"its format is {stored!r}, and this release reads up to {version}. "
                "Upgrade bsn-jax."
            )
        yield description
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged or describes no BSN run: {error!r}.") from None
