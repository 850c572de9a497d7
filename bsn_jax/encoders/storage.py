"""An encoder on disk: `encoder.json`, and an Orbax checkpoint that is named by its identity."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bsn_jax.data import staging
from bsn_jax.data.features.encoder_folder import (
    FOLDER,
    FORMAT_VERSION,
    check_replaceable,
    description_path,
    read_description,
    stored_identity,
    weights_path,
)
from bsn_jax.data.files import AnyPath, remove_tree, write_json, writing_to
from bsn_jax.encoders.backbones.backbone import Params
from bsn_jax.encoders.backbones.custom import CustomBackbone
from bsn_jax.encoders.backbones.descriptions import describe_backbone, described_backbone
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.streams.network import NetworkStream
from bsn_jax.encoders.streams.selection import implied_versions, stored_streams
from bsn_jax.encoders.streams.stream import Parts, Stream
from bsn_jax.errors import InputError, blamed_on
from bsn_jax.training.checkpoints import load_weights, save_weights


class StoredEncoder(NamedTuple):
    """All that an encoder's folder holds."""

    identity: str
    parts: Parts
    stream_kinds: tuple[type[Stream], ...]


def write_encoder(encoder: StoredEncoder, owner: AnyPath, overwrite: bool) -> None:
    """Gives the folder this encoder. Any other stays until this one is whole."""
    staging.settle(owner)
    check_replaceable(owner, encoder.identity, overwrite)
    if not (stored := stored_identity(owner)):
        # A fine-tuning's logs stay, but not the weights of an encoder that lost its description.
        with writing_to(owner):
            for weights in list((owner / FOLDER).glob("[0-9a-f]" * 16)):
                remove_tree(weights)
        _write(encoder, owner)
    elif stored != encoder.identity:
        with staging.replacing_entries(owner, FOLDER) as stage:
            _write(encoder, stage)


def _write(encoder: StoredEncoder, owner: AnyPath) -> None:
    identity, (config, backbone, params, classes), kinds = encoder
    if not isinstance(backbone, CustomBackbone):
        save_weights(weights_path(owner, identity), params)
    description = {
        "format_version": FORMAT_VERSION,
        "identity": identity,
        **describe_backbone(backbone),
        "streams": {kind.name: kind.version for kind in kinds},
        "classes": classes,
        "config": config.flat(),
    }
    write_json(description_path(owner), description)


def read_encoder(owner: AnyPath) -> StoredEncoder:
    """Reads an encoder of any format. The caller checks its identity."""
    if not (description := read_description(owner)):
        raise InputError(
            f"{owner} holds no encoder, so it cannot read videos. A run has one if it was trained "
            "with `videos=`, or on the folder that `bsn extract` wrote."
        )
    path, identity = description_path(owner), description["identity"]
    with _as_damage(path):
        versions = {name: int(n) for name, n in _stream_versions(description).items()}
    # This comes before the settings, among which a later release's stream may have new ones.
    with blamed_on(path):
        kinds = stored_streams(versions)
    with _as_damage(path):
        config = EncoderConfig().updated(description["config"])
        parts = Parts(config, described_backbone(description), None, tuple(description["classes"]))
        shapes = _weight_shapes(parts, kinds)
    params = shapes and load_weights(weights_path(owner, identity), shapes)
    return StoredEncoder(identity, parts._replace(params=params), kinds)


def _stream_versions(description: Mapping[str, Any]) -> Mapping[str, int]:
    """Returns the stored list. Formats 1 and 2 have none, and mean the streams' first versions."""
    if description["format_version"] > 2:
        return description["streams"]
    return implied_versions(EncoderConfig().updated(description["config"]))


def _weight_shapes(parts: Parts, kinds: Sequence[type[Stream]]) -> Params:
    streams = [kind(parts) for kind in kinds]
    if not parts.config.fine_tune:
        return parts.backbone.parameter_shapes()
    return {s.weights_key: s.tuned_shapes() for s in streams if isinstance(s, NetworkStream)}


@contextlib.contextmanager
def _as_damage(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None
