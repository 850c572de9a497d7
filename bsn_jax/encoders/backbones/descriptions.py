"""Writes which network a backbone is, and of what sizes, as JSON, and reads that back."""

from collections.abc import Mapping
from typing import Any

from bsn_jax.encoders.backbones import dinov2, resnet
from bsn_jax.encoders.backbones.backbone import Backbone
from bsn_jax.encoders.backbones.custom import CustomBackbone

_NETWORKS = {"resnet": resnet.Shape, "dinov2": dinov2.Shape, "custom": CustomBackbone}


def describe_backbone(backbone: Backbone) -> dict[str, Any]:
    """Returns the entries `network` and `shape` of a description."""
    network = next(name for name, kind in _NETWORKS.items() if isinstance(backbone, kind))
    fields = {key: value for key, value in backbone._asdict().items() if not callable(value)}
    return {"network": network, "shape": fields}


def described_backbone(description: Mapping[str, Any]) -> Backbone:
    """Makes the backbone of a description. The earliest formats name none, and mean a ResNet."""
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in description["shape"].items()}
    return _NETWORKS[description.get("network", "resnet")](**fields)
