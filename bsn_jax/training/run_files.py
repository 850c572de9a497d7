"""The files of a finished run, which both pipelines name and describe in the same way."""

import contextlib
from collections.abc import Iterator
from typing import Any

from bsn_jax.data.files import AnyPath, read_json, write_json
from bsn_jax.errors import InputError

DESCRIPTION, WEIGHTS, METRICS = "run.json", "weights", "metrics.json"
"""The description is written after the weights, so that a folder with one is complete."""
_TRAINED_BY = {"temporal": "`bsn train`", "objects": "`bsn objects train`"}


def is_finished(folder: AnyPath) -> bool:
    return (folder / DESCRIPTION).is_file()


def save_metrics(metrics: dict[str, float], folder: AnyPath) -> None:
    """The first score stays."""
    if not (folder / METRICS).exists():
        write_json(folder / METRICS, metrics)


@contextlib.contextmanager
def described(folder: AnyPath, pipeline: str, version: int) -> Iterator[dict[str, Any]]:
    """Gives the description. Whatever the block finds wrong with it is blamed on the file."""
    path, command = folder / DESCRIPTION, _TRAINED_BY[pipeline]
    if not is_finished(folder):
        raise InputError(
            f"{folder} is not a finished run: it has no {DESCRIPTION}. "
            f"Give the --workdir of a {command}, or repeat that command to finish it."
        )
    description = read_json(path)
    try:
        if (own := description.get("pipeline", "temporal")) != pipeline:
            raise InputError(f"it is a run of {_TRAINED_BY[own]}. Give one of {command}.")
        if (own := description["format_version"]) != version:
            raise InputError(
                f"its format is {own!r}, and this release reads {version}. Upgrade bsn-jax."
            )
        yield description
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged or describes no BSN run: {error!r}.") from None
