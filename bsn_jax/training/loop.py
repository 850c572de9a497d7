"""The one training loop: Optax steps under `pmap`, on data that stays on the devices."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Key, Num

from bsn_jax.errors import InputError

log = logging.getLogger(__name__)

Params = Any
AXIS = "batch"
"""The name of the device axis, for the collectives in a loss."""
_STEPS_PER_CALL = 32


class Batch(NamedTuple):
    """One device's part of a global batch."""

    indices: Int[Array, "n"]
    valid: Bool[Array, "n"]
    """False where the batch is padded."""
    keys: Key[Array, "n"]
    """Random keys, which don't depend on the number of devices."""


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """What to minimise, and on what."""

    name: str
    loss: Callable[[Params, Any, Batch], Float[Array, ""]]
    """(params, data, batch) → this device's share of the loss; the shares add up to the whole."""
    data: Any
    examples: int
    batch_size: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.examples / self.batch_size)


class Progress(NamedTuple):
    step: int
    loss: float
    """The mean since the last report."""
    params: Params


def batch_sum(values: Num[Array, "*shape"], axis_name: str | None) -> Num[Array, "*shape"]:
    """Adds up a batch statistic across the devices, where there is a device axis."""
    return values if axis_name is None else jax.lax.psum(values, axis_name)


def fit(
    task: Task,
    params: Params,
    optimizer: optax.GradientTransformation,
    steps: int,
    seed: int,
    reports: int = 10,
) -> Params:
    """Trains for so many steps, logs its progress, and returns the last parameters."""
    began = time.monotonic()
    for progress in train_steps(task, params, optimizer, steps, seed, reports=reports):
        elapsed = time.monotonic() - began
        log.info(
            "%s  step %d/%d  loss %.4f  %.0f s",
            *(task.name, progress.step, steps, progress.loss, elapsed),
        )
    return progress.params


def train_steps(
    task: Task,
    params: Params,
    optimizer: optax.GradientTransformation,
    steps: int,
    seed: int,
    devices: Sequence[Any] | None = None,
    reports: int = 10,
) -> Iterator[Progress]:
    """Trains, and reports at even intervals. Each batch follows from the seed and the step."""
    devices = devices or jax.local_devices()
    mesh = jax.sharding.Mesh(np.array(devices), (AXIS,))
    everywhere = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    state, data = jax.device_put(((params, jax.jit(optimizer.init)(params)), task.data), everywhere)
    run = jax.pmap(
        functools.partial(_run_steps, task, optimizer),
        AXIS,
        in_axes=(None, None, 0, None, None, None),
        out_axes=None,
        devices=devices,
    )
    batches = _shuffled_batches(task, seed, len(devices))
    done = 0
    for goal in sorted({math.ceil(steps * (i + 1) / reports) for i in range(reports)}):
        losses = []
        for first in range(done, goal, _STEPS_PER_CALL):
            count = min(_STEPS_PER_CALL, goal - first)
            indices = np.stack([next(batches) for _ in range(count)], axis=1)
            indices = np.pad(indices, ((0, 0), (0, _STEPS_PER_CALL - count), (0, 0)))
            state, loss = run(state, data, indices, np.uint32(seed), first, count)
            losses.append(loss)
        mean = float(np.sum(jax.device_get(losses))) / (goal - done)
        if not math.isfinite(mean):
            raise InputError(
                f"The {task.name} loss stopped being finite by step {goal}. "
                "Lower the learning rate, or scale the features down."
            )
        done = goal
        yield Progress(done, mean, jax.device_get(state[0]))


def _shuffled_batches(
    task: Task, seed: int, devices: int
) -> Iterator[Int[np.ndarray, "devices per_device"]]:
    """Example indices, epoch after epoch. -1 pads the last batch, and one that doesn't divide."""
    for epoch in range(2**31):
        order = np.full(task.steps_per_epoch * task.batch_size, -1, np.int32)
        order[: task.examples] = np.random.default_rng([seed, epoch]).permutation(task.examples)
        padding = ((0, 0), (0, -task.batch_size % devices))
        order = np.pad(order.reshape(-1, task.batch_size), padding, constant_values=-1)
        yield from order.reshape(len(order), devices, -1)


def _run_steps(
    task: Task,
    optimizer: optax.GradientTransformation,
    state: Any,
    data: Any,
    indices: Int[Array, "steps n"],
    seed: Array,
    first: Int[Array, ""],
    count: Int[Array, ""],
) -> tuple[Any, Float[Array, ""]]:
    """Several steps in one call, since a small network's step is quicker than its dispatch."""
    per_device = indices.shape[1]
    slots = jax.lax.axis_index(AXIS) * per_device + jnp.arange(per_device)

    def step(i: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        (params, optimizer_state), total = carry
        key = jax.random.fold_in(jax.random.key(seed), first + i)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, slots)
        batch = Batch(jnp.maximum(indices[i], 0), indices[i] >= 0, keys)
        loss, gradients = jax.lax.psum(jax.value_and_grad(task.loss)(params, data, batch), AXIS)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        return (optax.apply_updates(params, updates), optimizer_state), total + loss

    return jax.lax.fori_loop(0, count, step, (state, jnp.float32(0)))
