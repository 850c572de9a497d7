"""An encoder on disk: `encoder.json`, and an Orbax checkpoint that is named by its identity."""

import dataclasses
import logging
import re
from typing import Any

import jax

from bsn_jax.data.features.provenance import ENCODER_FOLDER
from bsn_jax.data.files import AnyPath, PathName, as_path, read_json, remove_tree, write_json
from bsn_jax.data.outputs import OVERWRITE_HINT
from bsn_jax.encoders.backbones import dinov2, resnet
from bsn_jax.encoders.backbones.backbone import CustomBackbone
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.errors import InputError
from bsn_jax.training.checkpoints import load_weights, save_weights

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Format 1 names no network, which is a ResNet, and always has a stack of flows."""
DESCRIPTION = "encoder.json"
_NETWORKS = {"resnet": resnet.Shape, "dinov2": dinov2.Shape, "custom": CustomBackbone}


@dataclasses.dataclass(frozen=True)
class EncoderLink:
    """Says which encoder some features came from, and where it can be had."""

    identity: str = ""
    """This is empty for features that no encoder of ours made."""
    home: Any = dataclasses.field(default=None, compare=False, repr=False)
    """The encoder itself, or a folder that may hold it."""

    def load(self) -> Encoder:
        encoder = (
            self.home if isinstance(self.home, Encoder) else self.home and load_encoder(self.home)
        )
        if not encoder or encoder.identity != self.identity:
            raise InputError(
                "This model cannot read videos, as it lacks the encoder that its features came "
                "from. Give it features, or train with `videos=`."
            )
        return encoder

    def is_at_hand(self) -> bool:
        if isinstance(self.home, Encoder):
            return True
        return bool(self.identity and self.home) and stored_identity(self.home) == self.identity

    def copy_to(self, owner: AnyPath, overwrite: bool = False) -> None:
        """Gives the owner its own copy, so that it needs no other folder."""
        if not self.identity or stored_identity(owner) == self.identity:
            return
        if self.is_at_hand():
            save_encoder(self.load(), owner, overwrite)
        else:
            log.warning("The features lack their encoder, so %s cannot read videos.", owner)


def stored_identity(owner: AnyPath) -> str | None:
    """That of the encoder in a run, a folder of features or a prepared data set, if it has one."""
    path = owner / ENCODER_FOLDER / DESCRIPTION
    return str(_describe(path)["identity"]) if path.is_file() else None


def stored_settings(owner: AnyPath) -> dict[str, Any]:
    """Those of the folder's encoder, if it has one."""
    path = owner / ENCODER_FOLDER / DESCRIPTION
    return dict(_describe(path).get("config", {})) if path.is_file() else {}


def check_replaceable(owner: AnyPath, identity: str, overwrite: bool) -> None:
    if identity and not overwrite and stored_identity(owner) not in (None, identity):
        raise InputError(
            f"{owner} holds another encoder, and what it made would be lost. {OVERWRITE_HINT}"
        )


def save_encoder(encoder: Encoder, owner: AnyPath, overwrite: bool = False) -> None:
    check_replaceable(owner, encoder.identity, overwrite)
    if (old := stored_identity(owner)) == encoder.identity:
        return
    folder = owner / ENCODER_FOLDER
    if old:
        remove_tree(folder)
    backbone: Any = encoder.backbone
    if not isinstance(backbone, CustomBackbone):
        save_weights(folder / encoder.identity, encoder.params)
    description = {
        "format_version": FORMAT_VERSION,
        "identity": encoder.identity,
        "network": next(name for name, kind in _NETWORKS.items() if isinstance(backbone, kind)),
        "shape": {key: value for key, value in backbone._asdict().items() if not callable(value)},
        "classes": encoder.classes,
        "config": encoder.config.flat(),
    }
    write_json(folder / DESCRIPTION, description)


def load_encoder(owner: PathName) -> Encoder:
    """Loads the encoder that turns videos into a model's features.

    Args:
        owner: A run folder, a folder that `extract` wrote, or a prepared data set.
    """
    path = as_path(owner) / ENCODER_FOLDER / DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"{owner} holds no encoder, so it cannot read videos. A run has one if it was trained "
            "with `videos=`, or on the folder that `bsn extract` wrote."
        )
    description = _describe(path)
    try:
        config = EncoderConfig().updated(description["config"])
        sizes = {k: tuple(v) if isinstance(v, list) else v for k, v in description["shape"].items()}
        backbone = _NETWORKS[description.get("network", "resnet")](**sizes)
        classes = tuple(description["classes"])
        shapes = None if isinstance(backbone, CustomBackbone) else backbone.parameter_shapes()
        if config.fine_tune:
            channels = {"spatial": 3, "temporal": 3 * config.chosen().flows}
            head = jax.eval_shape(lambda: resnet.new_head(backbone, len(classes) + 1))
            shapes = {
                stream: {"body": backbone.parameter_shapes(channels[stream]), "head": head}
                for stream in config.network_streams
            }
    except (KeyError, TypeError, AttributeError, InputError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None
    params = shapes and load_weights(path.with_name(description["identity"]), shapes)
    encoder = Encoder(config, backbone, params, classes)
    if encoder.identity != description["identity"]:
        raise InputError(f"{path} or its weights were changed after they were saved.")
    return encoder


def _describe(path: AnyPath) -> dict[str, Any]:
    description = read_json(path)
    identity = description.get("identity") if isinstance(description, dict) else None
    if not re.fullmatch("[0-9a-f]{16}", str(identity)):
        raise InputError(f"{path} is damaged, or describes no encoder.")
    if (version := description.get("format_version")) not in (1, FORMAT_VERSION):
        raise InputError(f"{path} has format {version!r}, a later one. Upgrade bsn-jax.")
    return description
