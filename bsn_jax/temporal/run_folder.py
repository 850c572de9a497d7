"""Writes a model's run folder, and reads those of every release."""

import dataclasses
import json
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bsn_jax.caching import remembered
from bsn_jax.data.features.encoder_folder import check_replaceable
from bsn_jax.data.files import AnyPath
from bsn_jax.data.timing import Timing
from bsn_jax.encoders.link import EncoderLink
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.metadata import Metadata, TrainingFacts
from bsn_jax.temporal.network import Network
from bsn_jax.temporal.scorer import Kinds, Params
from bsn_jax.training import run_files
from bsn_jax.training.calibration import Calibration

FORMAT_VERSION = 5
"""Format 4 lacks points, 2 also the fact `usual_steps`, and 1 all facts and the calibration."""
_FORMAT_4_SETTINGS = {"grid.spared_channels": 0}
"""This setting came with format 5. Earlier runs behave as if they had this value."""
_FORMAT_3_SETTINGS = {
    "grid.levels": 32,
    "grid.bands": 0,
    "grid.change_lags": 4,
    "grid.change_floor": 0.05,
}
"""The same goes for these, which came with format 4."""
_FORMAT_1_SETTINGS = {
    "rescale_by_mean": False,
    "tem.classes": False,
    "grid.input_dropout": 0.0,
    "grid.input_offset": 0.0,
    "detection.exclusive": False,
}
"""These came with format 2."""


def save_run(network: Network, metadata: Metadata, folder: AnyPath, overwrite: bool) -> None:
    check_replaceable(folder, metadata.encoder.identity, overwrite)
    with run_files.replacing_run(folder, overwrite) as stage:
        write_run(network, metadata, stage)


def write_run(network: Network, metadata: Metadata, folder: AnyPath) -> None:
    """Writes into a folder that the caller has already checked and locked."""
    metadata.encoder.copy_to(folder, overwrite=True)
    description = {
        "format_version": FORMAT_VERSION,
        "takes": network.input_kind,
        "channels": network.channels,
        "classes": metadata.classes,
        "stride": metadata.stride.given(),
        "encoder": metadata.encoder.identity,
        "custom_tem": network.custom_tem and type(network.custom_tem).__name__,
        "calibration": _plain(network.calibration),
        "ranked_calibration": _plain(network.ranked_calibration),
        "kinds": network.kinds._asdict(),
        "point_calibration": _plain(network.point_calibration),
        "config": network.config.flat(),
        "facts": dataclasses.asdict(metadata.facts),
    }
    run_files.write_model(folder, network.params, description)


def read_run(folder: AnyPath, tem: nn.Module | None) -> tuple[Network, Metadata]:
    with run_files.described(folder, "temporal", FORMAT_VERSION) as description:
        if bool(name := description.get("custom_tem")) != bool(tem):
            raise InputError(
                f"it has a TEM of its own. Load it with bsn_jax.load(folder, tem={name}(...))."
                if name
                else "it has the recipe's TEM, so leave out `tem`."
            )
        metadata = Metadata(
            tuple(description["classes"]),
            Timing(**description["stride"]),
            EncoderLink(description.get("encoder", ""), folder.resolve()),
            _facts(description.get("facts", {})),
        )
        ranked = description.get("ranked_calibration")
        network = Network(
            {},
            _config(description),
            description["takes"],
            description["channels"],
            len(metadata.classes),
            tem,
            Calibration(**description.get("calibration", {})),
            Calibration(**ranked) if ranked else None,
            Kinds(**description.get("kinds", {})),
            Calibration(**description.get("point_calibration", {})),
        )
        shapes = _weight_shapes(network)
    params = jax.device_put(run_files.read_weights(folder, shapes))
    return network.replace(params=params), metadata


def _config(description: dict[str, Any]) -> Config:
    values = _FORMAT_1_SETTINGS | _FORMAT_3_SETTINGS | _FORMAT_4_SETTINGS | description["config"]
    if description["format_version"] < 4:
        # These networks never learned that flat input and noise are no long event.
        values["detection.longest"] = 0
    return Config().merged(values)


def _plain(calibration: Calibration | None) -> dict[str, float] | None:
    return {k: float(v) for k, v in calibration._asdict().items()} if calibration else None


def _facts(stored: dict[str, Any]) -> TrainingFacts:
    facts: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    facts.pop("footage", None)  # Earlier runs described their pictures, for a rule that is gone.
    return TrainingFacts(**facts)


def _weight_shapes(network: Network) -> Params:
    """Finds the shapes that the weights must have. That takes longer than reading them."""

    def traced() -> Params:
        return jax.eval_shape(lambda: network.initial_params(jax.random.key(0)))

    def as_json() -> bytes:
        leaves = flatten_dict(traced()).items()
        return json.dumps([(path, leaf.shape, leaf.dtype.name) for path, leaf in leaves]).encode()

    if not (recipe := network.recipe_key):
        return traced()
    leaves = json.loads(remembered(f"shapes {recipe}", as_json))
    return unflatten_dict({tuple(path): np.empty(shape, dtype) for path, shape, dtype in leaves})
