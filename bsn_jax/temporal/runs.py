"""Run folders: `run.json` describes the model, and `weights/` holds its Orbax checkpoint."""

import os

import jax

from bsn_jax.data.files import AnyPath, as_path, read_json, write_json
from bsn_jax.data.timeline import Timing
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.model import Model
from bsn_jax.training.checkpoints import load_weights, save_weights

FORMAT_VERSION = 1
_DESCRIPTION, _WEIGHTS, _METRICS = "run.json", "weights", "metrics.json"


def is_finished(folder: AnyPath) -> bool:
    return (folder / _DESCRIPTION).is_file()


def save(model: Model, folder: AnyPath) -> None:
    if is_finished(folder):
        raise InputError(f"{folder} already holds a run. Choose another folder.")
    save_weights(folder / _WEIGHTS, model.params)
    description = {
        "format_version": FORMAT_VERSION,
        "takes": model.takes,
        "channels": model.channels,
        "classes": model.classes,
        "stride": model.stride.given(),
        "encoder": model.encoder,
        "config": model.config.flat(),
    }
    # Last, so that a folder with a description is complete.
    write_json(folder / _DESCRIPTION, description)


def save_metrics(metrics: dict[str, float], folder: AnyPath) -> None:
    """The first score stays."""
    if not (folder / _METRICS).exists():
        write_json(folder / _METRICS, metrics)


def load(folder: str | os.PathLike[str]) -> Model:
    """The model in a run folder. Loading executes no code from it."""
    path = as_path(folder) / _DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"{folder} is not a finished run: it has no {_DESCRIPTION}. "
            "Give the --workdir of a `bsn train`, or repeat that command to finish it."
        )
    description = read_json(path)
    try:
        if (version := description["format_version"]) != FORMAT_VERSION:
            raise InputError(
                f"its format is {version!r}, and this release reads {FORMAT_VERSION}. "
                "Upgrade bsn-jax."
            )
        config = Config().updated(description["config"])
        model = Model(
            {}, config, description["takes"], description["channels"], tuple(description["classes"])
        )
        model = model.replace(
            stride=Timing(**description["stride"]), encoder=description.get("encoder", "")
        )
        shapes = jax.eval_shape(lambda: model.initial_params(jax.random.key(0)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged or describes no BSN run: {error!r}.") from None
    return model.replace(params=jax.device_put(load_weights(path.with_name(_WEIGHTS), shapes)))
