"""Weights and training states on disk, through Orbax. Each host can read and write by itself.

Orbax's `CheckpointManager` is not used: it hands its paths to TensorStore, which cannot write to
az://, so a run in such a bucket could not resume.
"""

import logging
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from bsn_jax.data.files import AnyPath, on_disk, remove_tree
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)

_KEPT = 2


def save_weights(folder: AnyPath, params: Any) -> None:
    """Saves host copies, which restore on any number of devices."""
    try:
        remove_tree(folder)
        with on_disk(folder, write=True) as local, _checkpointer() as checkpointer:
            checkpointer.save(local.resolve(), jax.device_get(params))
    except Exception as error:  # Orbax passes on whatever its storage layer raises.
        raise InputError(
            f"Cannot write {folder}: {_reason(error)}. Is the disk full? Earlier checkpoints are "
            "intact, and the same command continues from them."
        ) from None


def load_weights(folder: AnyPath, shapes: Any) -> Any:
    """Restores a tree of arrays, which has to have these shapes."""
    target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
    try:
        with on_disk(folder) as local, _checkpointer() as checkpointer:
            params = checkpointer.restore(local.resolve(), target)
    except Exception as error:  # Orbax reports a damaged file as a bare Exception.
        raise InputError(
            f"The weights in {folder} are damaged, or not those of this config: {_reason(error)}"
        ) from None
    # Orbax doesn't compare shapes itself.
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, target):
        raise InputError(f"The weights in {folder} have other shapes than the run's config says.")
    return params


def save_checkpoint(folder: AnyPath, step: int, tree: Any) -> None:
    """Adds a checkpoint, then deletes all but it and the one before."""
    save_weights(folder / str(step), _by_position(tree))
    kept = [str(earlier) for earlier in _steps(folder) if earlier <= step][-_KEPT:]
    for child in list(folder.iterdir()):
        if child.name not in kept and child.is_dir():
            remove_tree(child)


def restore_latest(folder: AnyPath, tree: Any) -> tuple[int, Any]:
    """Reads the step and contents of the newest whole checkpoint, or else gives 0 and `tree`."""
    shapes = _by_position(tree)
    for step in reversed(_steps(folder)):
        try:
            leaves = load_weights(folder / str(step), shapes)
        except InputError as error:
            log.warning("%s\nGoing back to the state before that checkpoint.", error)
            continue
        return step, jax.tree.unflatten(jax.tree.structure(tree), [leaves[key] for key in shapes])
    return 0, tree


def _by_position(tree: Any) -> dict[str, np.ndarray]:
    return {f"leaf{index}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}


def _steps(folder: AnyPath) -> list[int]:
    names = [child.name for child in folder.iterdir()] if folder.exists() else []
    return sorted(int(name) for name in names if name.isdigit())


def _checkpointer() -> ocp.Checkpointer:
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, f"host{me}")
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _reason(error: Exception) -> str:
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    return str(error).partition("\n")[0].partition(" [")[0][:300]
