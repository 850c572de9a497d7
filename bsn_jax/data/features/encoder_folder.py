"""The `encoder/` in a run, a folder of features or a prepared data set, as plain files.

This tells which encoder a folder holds, and copies it, without loading any network.
"""

import logging
import re
from typing import Any, Protocol, runtime_checkable

from bsn_jax.data import staging
from bsn_jax.data.files import AnyPath, copy_tree, read_json
from bsn_jax.data.outputs import OVERWRITE_HINT
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)

FORMAT_VERSION = 5
"""Format 4 lacks sound, 3 framing, 2 the streams' versions and the precision, and 1 the network."""
FOLDER, DESCRIPTION = "encoder", "encoder.json"
"""The description is written after the weights, so that a folder with one is complete."""


@runtime_checkable
class LoadedEncoder(Protocol):
    """Describes what the readers of features know of an encoder in memory."""

    @property
    def identity(self) -> str:
        """Returns a hash of all that decides the encoder's features."""

    def save(self, folder: AnyPath, overwrite: bool = False) -> None:
        """Writes the encoder into the folder's `encoder/`."""


EncoderHome = LoadedEncoder | AnyPath | None
"""The encoder of some features is in memory, perhaps in a folder, or nowhere."""


def description_path(owner: AnyPath) -> AnyPath:
    return staging.holder(owner, FOLDER) / FOLDER / DESCRIPTION


def weights_path(owner: AnyPath, identity: str) -> AnyPath:
    return staging.holder(owner, FOLDER) / FOLDER / identity


def read_description(owner: AnyPath) -> dict[str, Any]:
    """Returns the description of the folder's encoder, which is empty if it has none."""
    if not (path := description_path(owner)).is_file():
        return {}
    description = read_json(path)
    identity = description.get("identity") if isinstance(description, dict) else None
    if not (isinstance(identity, str) and re.fullmatch("[0-9a-f]{16}", identity)):
        raise InputError(f"{path} is damaged, or describes no encoder.")
    if (version := description.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has format {version!r}, a later one. Upgrade bsn-jax.")
    if version < 5 and isinstance(config := description.get("config"), dict):
        config |= {"inputs": "pictures"} | ({"framing": False} if version < 4 else {})
    return description


def stored_identity(owner: AnyPath) -> str | None:
    """Returns the identity of the folder's encoder, if it has one."""
    return read_description(owner).get("identity")


def check_replaceable(owner: AnyPath, identity: str, overwrite: bool) -> None:
    """Refuses to go on if saving the encoder with this identity would replace another one."""
    if identity and not overwrite and stored_identity(owner) not in (None, identity):
        raise InputError(
            f"{owner} holds another encoder, and what it made would be lost. {OVERWRITE_HINT}"
        )


def _holds(home: EncoderHome, identity: str) -> bool:
    """Says whether the encoder with this identity can be had from this home."""
    if isinstance(home, LoadedEncoder):
        return home.identity == identity
    return home is not None and bool(identity) and stored_identity(home) == identity


def copy_encoder(identity: str, home: EncoderHome, owner: AnyPath, overwrite: bool) -> None:
    """Gives a folder a copy of the encoder, so that it depends on no other folder."""
    if not identity or stored_identity(owner) == identity:
        return
    if home is None or not _holds(home, identity):
        log.warning("The features lack their encoder, so what is saved cannot read videos.")
    elif isinstance(home, LoadedEncoder):
        home.save(owner, overwrite)
    else:
        check_replaceable(owner, identity, overwrite)
        with staging.replacing_entries(owner, FOLDER) as stage:
            if (weights := weights_path(home, identity)).exists():  # A custom backbone has none.
                copy_tree(weights, weights_path(stage, identity))
            copy_tree(description_path(home), description_path(stage))
