"""An encoder on disk: `encoder.json`, and an Orbax checkpoint that is named by its identity."""

import os
import re
from typing import Any

import jax

from bsn_jax.data.features.provenance import ENCODER_FOLDER
from bsn_jax.data.files import AnyPath, as_path, read_json, remove_tree, write_json
from bsn_jax.errors import InputError
from bsn_jax.training.checkpoints import load_weights, save_weights
from bsn_jax.video.backbones.pretrained import parameter_shapes
from bsn_jax.video.backbones.resnet import Shape, new_head
from bsn_jax.video.config import EncoderConfig
from bsn_jax.video.encoder import Encoder

FORMAT_VERSION = 1
_DESCRIPTION = "encoder.json"


def stored_identity(owner: AnyPath) -> str | None:
    """Of the encoder in a run, a folder of features or a prepared data set, if it has one."""
    path = owner / ENCODER_FOLDER / _DESCRIPTION
    return str(_describe(path)["identity"]) if path.is_file() else None


def save_encoder(encoder: Encoder, owner: AnyPath) -> None:
    """Replaces the owner's encoder. A crash leaves the old one or the new one."""
    if (old := stored_identity(owner)) == encoder.identity:
        return
    folder = owner / ENCODER_FOLDER
    save_weights(folder / encoder.identity, encoder.params)
    description = {
        "format_version": FORMAT_VERSION,
        "identity": encoder.identity,
        "shape": encoder.shape._asdict(),
        "classes": encoder.classes,
        "config": encoder.config.flat(),
    }
    write_json(folder / _DESCRIPTION, description)
    if old:
        remove_tree(folder / old)


def load_encoder(owner: str | os.PathLike[str]) -> Encoder:
    """The encoder of a run, or of a folder that `bsn extract` wrote."""
    path = as_path(owner) / ENCODER_FOLDER / _DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"{owner} holds no encoder, so it cannot read videos. A run has one if it was trained "
            "with --videos, or on the folder that `bsn extract` wrote."
        )
    description = _describe(path)
    try:
        config = EncoderConfig().updated(description["config"])
        shape, classes = Shape.of(description["shape"]), tuple(description["classes"])
        shapes = parameter_shapes(shape)
        if config.fine_tune:
            channels = {"spatial": 3, "temporal": 3 * config.flows}
            head = jax.eval_shape(lambda: new_head(shape, len(classes) + 1))
            shapes = {
                stream: {"body": parameter_shapes(shape, channels[stream]), "head": head}
                for stream in config.stream_names
            }
    except (KeyError, TypeError, AttributeError, InputError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None
    params = load_weights(path.with_name(description["identity"]), shapes)
    encoder = Encoder(config, shape, params, classes)
    if encoder.identity != description["identity"]:
        raise InputError(f"{path} or its weights were changed after they were saved.")
    return encoder


def _describe(path: AnyPath) -> dict[str, Any]:
    description = read_json(path)
    identity = description.get("identity") if isinstance(description, dict) else None
    if not re.fullmatch("[0-9a-f]{16}", str(identity)):
        raise InputError(f"{path} is damaged, or describes no encoder.")
    if (version := description.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{path} has format {version!r}, a later one. Upgrade bsn-jax.")
    return description
