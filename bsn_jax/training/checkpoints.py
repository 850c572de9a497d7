"""Weights on disk, through Orbax."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from bsn_jax.errors import InputError


def save_weights(folder: Path, params: Any) -> None:
    """Saves host copies, which restore on any number of devices."""
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(folder.resolve(), jax.device_get(params))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write the weights to {folder}: {error}") from None


def load_weights(folder: Path, shapes: Any) -> Any:
    """Restores a tree of arrays, which has to have these shapes."""
    target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            params = checkpointer.restore(folder.resolve(), target)
    except Exception as error:  # Orbax reports a damaged file as a bare Exception.
        reason = str(error).partition("\n")[0][:200]
        raise InputError(
            f"The weights in {folder} are damaged, or not those of this config: {reason}"
        ) from None
    # Orbax doesn't compare shapes itself.
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, target):
        raise InputError(f"The weights in {folder} have other shapes than the run's config says.")
    return params
