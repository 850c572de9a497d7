"""Fine-tunes a backbone to new classes, on images that are kept in a temporary file."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, UInt8

from bsn_jax.encoders.backbones.backbone import TunableBackbone, Variables
from bsn_jax.encoders.config import TuningConfig
from bsn_jax.training.fitting import Trainer, fit
from bsn_jax.training.row_tables import SpilledRows
from bsn_jax.training.tasks import AXIS, Batch, Params, Task, batch_sum


class LabelledImages:
    """Collects square images of bytes in a temporary file, with the number of each one's class."""

    def __init__(self, size: int, channels: int, classes: int) -> None:
        self.shape, self.classes = (size, size, channels), classes
        self.table = SpilledRows(math.prod(self.shape), np.uint8)
        self.labels: list[int] = []
        self.videos = 0

    def add(self, image: UInt8[np.ndarray, "size size channels"], label: int) -> None:
        self.table.append(image.reshape(1, -1))
        self.labels.append(label)


def fine_tune(
    name: str,
    backbone: TunableBackbone,
    params: Params,
    images: LabelledImages,
    prepare: Callable[[Array], Array],
    config: TuningConfig,
    trainer: Trainer,
) -> dict[str, Any]:
    """Trains the backbone in float32, and returns the weights of its `body` and a new `head`.

    `prepare` turns a batch of the images into the network's input.
    """
    frozen = backbone.stages_before(params, config.first_stage)
    start = {
        "body": {key: value for key, value in params.items() if key not in frozen},
        "head": backbone.new_head(images.classes),
    }
    labels = np.array(images.labels)

    def select(chosen: np.ndarray, _: np.ndarray) -> tuple[Int[np.ndarray, "n 1"], np.ndarray]:
        return chosen[:, None], labels[chosen]

    def loss(tuned: Params, fixed: Variables, batch: Batch) -> Float[Array, ""]:
        variables = fixed | {"params": fixed["params"] | tuned["body"]}
        x = prepare(batch.rows.reshape(-1, *images.shape))
        logits = backbone.class_logits(variables, tuned["head"], x)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.details)
        return jnp.where(batch.valid, losses, 0).sum() / batch_sum(batch.valid.sum(), AXIS)

    sizes = len(labels), config.batch_size, images.videos
    fixed = backbone.for_inference(frozen)
    task = Task(name, loss, select, images.table, *sizes, fixed, steps_per_call=1)
    tuned, _ = fit(task, start, _optimizer(config), config.steps, trainer)
    return jax.device_get(tuned | {"body": frozen | tuned["body"]})


def _optimizer(config: TuningConfig) -> optax.GradientTransformation:
    def adam(rate: float, warmup: int) -> optax.GradientTransformation:
        return optax.adam(optax.warmup_cosine_decay_schedule(0, rate, warmup, config.steps + 1))

    # The pretrained layers wait for the new one to say something sensible.
    parts = {
        "body": adam(config.learning_rate, config.steps // 5),
        "head": adam(config.head_learning_rate, config.steps // 50),
    }
    return optax.partition(parts, {name: name for name in parts})
