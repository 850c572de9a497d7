"""A model's run folder: `run.json` describes it, and `weights/` holds its Orbax checkpoint."""

import flax.linen as nn
import jax

from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.model import Model
from bsn_jax.training import run_files
from bsn_jax.training.checkpoints import load_weights
from bsn_jax.video.encoder_files import EncoderLink, check_replaceable

FORMAT_VERSION = 1


def save(model: Model, folder: AnyPath, overwrite: bool) -> None:
    check_replaceable(folder, model.encoder.identity, overwrite)
    with run_files.emptied(folder, overwrite):
        write(model, folder)


def write(model: Model, folder: AnyPath) -> None:
    """Into a folder that the caller has already checked and locked."""
    model.encoder.copy_to(folder, overwrite=True)
    description = {
        "format_version": FORMAT_VERSION,
        "takes": model.input_kind,
        "channels": model.channels,
        "classes": model.classes,
        "stride": model.stride.given(),
        "encoder": model.encoder.identity,
        "custom_tem": model.custom_tem and type(model.custom_tem).__name__,
        "config": model.config.flat(),
    }
    run_files.write_model(folder, model.params, description)


def load(folder: PathName, *, tem: nn.Module | None = None) -> Model:
    """Loads the model in a run folder. That executes no code from the folder.

    Args:
        folder: The `workdir` of a training, or a folder from `Model.save`.
        tem: The user's own temporal evaluation module (TEM), if the model was trained with one.
    """
    with run_files.described(path := as_path(folder), "temporal", FORMAT_VERSION) as description:
        if bool(name := description.get("custom_tem")) != bool(tem):
            raise InputError(
                f"it has a TEM of its own. Load it with bsn_jax.load(folder, tem={name}(...))."
                if name
                else "it has the recipe's TEM, so leave out `tem`."
            )
        model = Model(
            {},
            Config().updated(description["config"]),
            description["takes"],
            description["channels"],
            tuple(description["classes"]),
            Timing(**description["stride"]),
            EncoderLink(description.get("encoder", ""), path.resolve()),
            tem,
        )
        shapes = jax.eval_shape(lambda: model.initial_params(jax.random.key(0)))
    return model.replace(params=jax.device_put(load_weights(path / run_files.WEIGHTS, shapes)))
