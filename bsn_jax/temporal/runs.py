"""Run folders: `run.json` describes the model, and `weights/` holds its Orbax checkpoint."""

import os

import jax

from bsn_jax.data.files import AnyPath, as_path, write_json
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.model import Model
from bsn_jax.training.checkpoints import load_weights, save_weights
from bsn_jax.training.run_files import DESCRIPTION, WEIGHTS, described, is_finished

FORMAT_VERSION = 1


def save(model: Model, folder: AnyPath) -> None:
    if is_finished(folder):
        raise InputError(f"{folder} already holds a run. Choose another folder.")
    save_weights(folder / WEIGHTS, model.params)
    description = {
        "format_version": FORMAT_VERSION,
        "takes": model.input_kind,
        "channels": model.channels,
        "classes": model.classes,
        "stride": model.stride.given(),
        "encoder": model.encoder,
        "config": model.config.flat(),
    }
    write_json(folder / DESCRIPTION, description)


def load(folder: str | os.PathLike[str]) -> Model:
    """The model in a run folder. Loading executes no code from it."""
    with described(as_path(folder), "temporal", FORMAT_VERSION) as description:
        config = Config().updated(description["config"])
        model = Model(
            {}, config, description["takes"], description["channels"], tuple(description["classes"])
        )
        model = model.replace(
            stride=Timing(**description["stride"]), encoder=description.get("encoder", "")
        )
        shapes = jax.eval_shape(lambda: model.initial_params(jax.random.key(0)))
    return model.replace(params=jax.device_put(load_weights(as_path(folder) / WEIGHTS, shapes)))
