"""Reads a detector from its run folder: `run.json` describes it, and `weights/` holds it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bsn_jax.data.files import PathName, as_path
from bsn_jax.encoders.backbones.descriptions import described_backbone
from bsn_jax.errors import InputError
from bsn_jax.objects import classifier
from bsn_jax.objects.config import ObjectsConfig
from bsn_jax.objects.detector import FORMAT_VERSION, Detector
from bsn_jax.objects.proposals import appearance
from bsn_jax.objects.proposals.pool import FEATURES, Pool
from bsn_jax.objects.proposals.ranker import RankerInput, Weights
from bsn_jax.training import run_files
from bsn_jax.training.calibration import Calibration


def load_detector(folder: PathName) -> Detector:
    """Loads an object detector. That executes no code from its folder, and downloads nothing.

    Args:
        folder: The `workdir` of a training, or a folder from `Detector.save`.
    """
    with run_files.described(as_path(folder), "objects", FORMAT_VERSION) as description:
        if description["format_version"] == 1:
            description = _from_version_1(description)
        if not isinstance(shape := described_backbone(description), appearance.Shape):
            raise InputError("its backbone is neither a ResNet nor a DINOv2.")
        detector = Detector(
            ObjectsConfig().updated(description["config"]),
            tuple(description["classes"]),
            shape,
            {},
            Calibration(**description["calibration"]),
        )
        shapes = parameter_shapes(detector)
    params = run_files.read_weights(as_path(folder), shapes)
    return dataclasses.replace(detector, params=params)


def parameter_shapes(detector: Detector) -> Weights:
    """Returns the shapes of the weights that the detector's config and backbone ask for."""
    return jax.eval_shape(lambda: _empty_params(detector))


def _from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """Adds what format 1 implies: a ResNet, Edge Boxes, a classifier, and no calibration."""
    config = description["config"] | {"ranker.source": "edges", "classifier.enabled": True}
    return description | {"config": config, "network": "resnet", "calibration": {}}


def _empty_params(detector: Detector) -> Weights:
    config, shape = detector.config, detector.shape
    backbone = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), shape.parameter_shapes())
    params, maps, pool = {"backbone": backbone}, None, None
    if config.classifier.enabled:
        classes = len(detector.classes)
        params["classifier"] = classifier.untrained_params(
            shape, backbone, classes, config.classifier
        )
    if config.ranker.appearance:
        maps = jnp.zeros(appearance.maps_shape(shape, detector.input_side))
        if appearance.needs_projection(shape):
            params["projection"] = appearance.empty_projection(shape)
    if config.ranker.source == "edges":
        pool = Pool(jnp.ones((1, 4)), jnp.ones((1, FEATURES)), jnp.ones(1, bool))
    return params | {"ranker": detector.ranker.init(jax.random.key(0), RankerInput(maps, pool))}
