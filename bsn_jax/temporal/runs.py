"""A model's files: its run folder, and its export as a program that needs only JAX."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bsn_jax.data.files import AnyPath, PathName, as_path, replacing
from bsn_jax.data.outputs import check_outputs
from bsn_jax.data.timing import Timing, resolve_timing
from bsn_jax.encoders.encoder_files import EncoderLink, check_replaceable
from bsn_jax.errors import InputError
from bsn_jax.temporal.config import Config
from bsn_jax.temporal.familiarity import Footage
from bsn_jax.temporal.model import Model, TrainingFacts
from bsn_jax.training import run_files
from bsn_jax.training.calibration import Calibration
from bsn_jax.training.checkpoints import load_weights

FORMAT_VERSION = 2
_FORMAT_1_SETTINGS = {
    "rescale_by_mean": False,
    "tem.classes": False,
    "grid.input_dropout": 0.0,
    "grid.input_offset": 0.0,
    "detection.exclusive": False,
    "detection.longest": 0,
}
"""These settings came with format 2. Earlier runs behave as if they had these values."""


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
        "calibration": _plain(model.calibration),
        "ranked_calibration": _plain(model.ranked_calibration),
        "config": model.config.flat(),
        "facts": dataclasses.asdict(model.facts),
    }
    run_files.write_model(folder, model.params, description)


def migrated_settings(stored: dict[str, Any], is_finished: bool) -> dict[str, Any]:
    """A finished default run of format 1 still answers to the command that trained it.

    An unfinished one differs, since its checkpoints are those of other networks.
    """
    if stored.get("scorer") != "grid" or "tem.classes" in stored:
        return stored
    if not is_finished:
        return stored | _FORMAT_1_SETTINGS
    now_chosen = ("grid.noise", 0.2), ("grid.learning_rate", 3e-3)
    return dict(setting for setting in stored.items() if setting not in now_chosen)


def _plain(calibration: Calibration | None) -> dict[str, float] | None:
    return {k: float(v) for k, v in calibration._asdict().items()} if calibration else None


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
        stored, ranked = description.get("facts", {}), description.get("ranked_calibration")
        facts: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        if footage := facts.get("footage"):
            facts["footage"] = Footage(tuple(footage[0]), footage[1])
        model = Model(
            {},
            Config().updated(_FORMAT_1_SETTINGS | description["config"]),
            description["takes"],
            description["channels"],
            tuple(description["classes"]),
            Timing(**description["stride"]),
            EncoderLink(description.get("encoder", ""), path.resolve()),
            tem,
            TrainingFacts(**facts),
            Calibration(**description.get("calibration", {})),
            Calibration(**ranked) if ranked else None,
        )
        shapes = jax.eval_shape(lambda: model.initial_params(jax.random.key(0)))
    return model.replace(params=jax.device_put(load_weights(path / run_files.WEIGHTS, shapes)))


def export_model(
    model: Model,
    output: PathName,
    *,
    max_snippets: int = 4096,
    max_proposals: int = 100,
    labels: bool = False,
    overwrite: bool = False,
    **timing: float | None,
) -> None:
    """Writes the model as a program of `jax.export`, for CPU, CUDA and TPU.

    The program takes the features and the seconds in a snippet. It gives the segments in seconds,
    with the offset added, their scores, which rows are valid, and any labels.

    Args:
        model: The model to export.
        output: The file to write.
        max_snippets: The longest input. Shorter ones are padded to it, so less is quicker.
        max_proposals: The number of rows in the result.
        labels: Whether to export `apply_with_labels` in place of `apply`.
        overwrite: Whether to replace a file that is no export.
        **timing: `offset_seconds` or `offset_frames`, and `fps`, in place of those of training.
    """
    check_outputs([(path := as_path(output), _is_export)], (), overwrite)
    # Without an fps, an offset in frames is a multiple of the stride. Two strides give the line.
    at_one, at_two = (
        resolve_timing(Timing(**timing, snippet_seconds=s), remembered=model.stride)
        .of_even_snippets(1)
        .offset
        for s in (1, 2)
    )

    def propose(
        features: Float[Array, "time channels"], seconds: Float[Array, ""]
    ) -> tuple[Array, ...]:
        length = features.shape[0]
        padded = jnp.pad(features, ((0, max_snippets - length), (0, 0)))
        apply = model.apply_with_labels if labels else model.apply
        segments, *rest = apply(padded, jnp.asarray(length), max_proposals)
        offset = at_one + (at_two - at_one) * (seconds - 1)
        return jnp.maximum(offset + segments * seconds, 0), *rest

    shape = jax.export.symbolic_shape(
        f"snippets, {model.channels}", constraints=[f"snippets <= {max_snippets}"]
    )
    inputs = jax.ShapeDtypeStruct(shape, "float32"), jax.ShapeDtypeStruct((), "float32")
    exported = jax.export.export(jax.jit(propose), platforms=["cpu", "cuda", "tpu"])(*inputs)
    with replacing(path) as scratch:
        scratch.write_bytes(exported.serialize())


def _is_export(path: AnyPath) -> bool:
    try:
        with path.open("rb") as file:
            return jax.export.deserialize(bytearray(file.read(2**28))).fun_name == "propose"
    except Exception:  # FlatBuffers raises whatever other bytes happen to cause.
        return False
