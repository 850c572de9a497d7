"""The object detector's run folder: `run.json` describes it, and `weights/` holds all networks."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.encoders.backbones import dinov2, resnet
from bsn_jax.objects.config import ObjectsConfig
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.proposals.appearance import cell_pixels, empty_projection
from bsn_jax.objects.proposals.pool import FEATURES, Pool
from bsn_jax.objects.proposals.ranker import RankerInput
from bsn_jax.training import run_files
from bsn_jax.training.calibration import Calibration
from bsn_jax.training.checkpoints import load_weights

FORMAT_VERSION = 2


def write(detector: Detector, folder: AnyPath) -> None:
    """Into a folder that the caller has already checked and locked."""
    description = {
        "format_version": FORMAT_VERSION,
        "pipeline": "objects",
        "classes": detector.classes,
        "network": "resnet" if isinstance(detector.shape, resnet.Shape) else "dinov2",
        "calibration": detector.calibration._asdict(),
        "shape": detector.shape._asdict(),
        "config": detector.config.flat(),
    }
    run_files.write_model(folder, detector.params, description)


def load_detector(folder: PathName) -> Detector:
    """Loads an object detector. That executes no code from its folder, and downloads nothing.

    Args:
        folder: The `workdir` of a training, or a folder from `Detector.save`.
    """
    with run_files.described(as_path(folder), "objects", FORMAT_VERSION) as description:
        if description["format_version"] == 1:
            description = _from_version_1(description)
        sizes, is_resnet = description["shape"], description["network"] == "resnet"
        detector = Detector(
            ObjectsConfig().updated(description["config"]),
            tuple(description["classes"]),
            resnet.Shape.of(sizes) if is_resnet else dinov2.Shape(**sizes),
            {},
            Calibration(**description["calibration"]),
        )
        shapes = jax.eval_shape(lambda: _empty_params(detector))
    params = load_weights(as_path(folder) / run_files.WEIGHTS, shapes)
    return dataclasses.replace(detector, params=params)


def _from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """Those runs all had a ResNet, Edge Boxes and a classifier, and no calibration."""
    config = description["config"] | {"ranker.source": "edges", "classifier.enabled": True}
    return description | {"config": config, "network": "resnet", "calibration": {}}


def _empty_params(detector: Detector) -> dict[str, Any]:
    config, shape = detector.config, detector.shape
    backbone = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), shape.parameter_shapes())
    params, channels, maps, pool = {"backbone": backbone}, shape.width, None, None
    if isinstance(shape, resnet.Shape) and config.classifier.enabled:
        first = config.classifier.tuning.first_stage
        body = {key: part for key, part in backbone.items() if resnet.stage_of(key) >= first}
        head = resnet.new_head(shape, len(detector.classes) + 1)
        params["classifier"] = {"body": body, "head": head}
    if isinstance(shape, resnet.Shape) and config.ranker.appearance:
        params["projection"] = empty_projection(shape)
        channels = sum(len(part["bias"]) for part in params["projection"])
    if config.ranker.appearance:
        cells = detector.input_side // cell_pixels(shape)
        maps = jnp.zeros((cells, cells, channels))
    if config.ranker.source == "edges":
        pool = Pool(jnp.ones((1, 4)), jnp.ones((1, FEATURES)), jnp.ones(1, bool))
    return params | {"ranker": detector.ranker.init(jax.random.key(0), RankerInput(maps, pool))}
