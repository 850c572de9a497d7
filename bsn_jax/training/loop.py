"""The one training loop: Optax steps under `pmap`, over the devices of all hosts."""

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Num

from bsn_jax.platforms import jit_for_once, on_cpu, training_options
from bsn_jax.threads import map_ahead
from bsn_jax.training.tasks import AXIS, Batch, BatchOrder, Params, Task

_STREAMED_BYTES_PER_CALL = 2**24
_CALLS_AHEAD = 2
"""How many calls the host queues on an accelerator behind the call whose loss it waits for."""


class State(NamedTuple):
    params: Params
    optimizer: Any


class Update(NamedTuple):
    """How far training has come after one call of the compiled steps."""

    step: int
    state: State
    """The state after `step`. It is on the devices, and valid until the next update is taken."""
    loss: float
    """The sum of the losses that have reached the host since the last update.

    An accelerator's losses arrive a few calls late. At a stop or a signal, all have arrived.
    """
    signals: Bool[np.ndarray, "signals"]
    """For each signal, whether any host has raised it."""


class _Feed(NamedTuple):
    """The input of one call. Its leading axes are the local devices, steps and examples."""

    rows: Num[ArrayLike, "..."]
    """The rows' values or, where the table is on the devices, their indices."""
    details: Any
    valid: Bool[ArrayLike, "..."]


def initial_state(params: Params, optimizer: optax.GradientTransformation) -> State:
    """Returns the state before the first step, on the host."""
    return jax.device_get(State(params, jit_for_once(optimizer.init)(params)))


def train_steps(
    task: Task,
    state: State,
    optimizer: optax.GradientTransformation,
    stops: Sequence[int],
    seed: int,
    signals: Callable[[], Sequence[bool]] = lambda: [False],
    devices: Sequence[Any] | None = None,
) -> Iterator[Update]:
    """Trains from the first of the `stops` to the last, and yields at each and often in between.

    `signals` is asked before each call whether this host wants to end, or to save. All hosts see
    a raised signal in the same update.
    """
    devices = devices or jax.devices()
    local = [device for device in devices if device.process_index == jax.process_index()]
    per_device = -(-task.batch_size // len(devices))
    slots = np.array([devices.index(d) for d in local])[:, None] * per_device + np.arange(
        per_device
    )
    resident = isinstance(task.table, np.ndarray)
    mesh = jax.sharding.Mesh(np.array(local), (AXIS,))
    state, fixed, table = jax.device_put(
        (state, task.fixed, task.table if resident else None),
        jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()),
    )
    mapped = jax.pmap(
        # JAX's cache keeps this function for good, and must not keep the task's data with it.
        functools.partial(_run_steps, weakref.ref(task), optimizer),
        AXIS,
        in_axes=(None, None, None, 0, 0, 0, None),
        out_axes=None,
        devices=devices,
        donate_argnums=0,
    )
    capacity = task.steps_per_call
    if not resident:
        window = task.select(np.zeros(1, int), np.zeros((1, task.draws)))[0].size
        step_bytes = 4 * task.batch_size * window * task.table.shape[1]
        capacity = int(np.clip(_STREAMED_BYTES_PER_CALL // step_bytes, 1, capacity))
    calls = [
        range(first, min(first + capacity, stop))
        for start, stop in itertools.pairwise(stops)
        for first in range(start, stop, capacity)
    ]
    feed_of = functools.partial(_feed, task, BatchOrder(task, seed), slots, capacity)
    unfetched: collections.deque[list[Array]] = collections.deque()
    calls_ahead, is_only_host = 0 if on_cpu() else _CALLS_AHEAD, len(local) == len(devices)
    # A thread prepares each call's input while the devices work on the one before.
    for steps, feed in zip(calls, map_ahead(feed_of, calls, 1), strict=True):
        raised = np.tile(np.array(signals(), np.int32), (len(local), 1))
        numbers = np.array([seed, steps.start, len(steps)], np.int32)
        arguments = state, fixed, table, feed, slots.astype(np.int32), raised, numbers
        if (key := (optimizer.update, *devices)) not in task.programs:
            # A `pmap` that is compiled ahead of time no longer takes one host's part of a batch.
            task.programs[key] = (
                mapped.lower(*arguments).compile(training_options(task.runs_long))
                if is_only_host
                else mapped
            )
        state, *outputs = task.programs[key](*arguments)
        unfetched.append(outputs)
        # With several hosts, a signal has to come through the devices, so that all stop together.
        must_wait = steps.stop in stops or (is_only_host and raised.any())
        loss, seen = 0.0, np.zeros(raised.shape[1], bool)
        while len(unfetched) > (0 if must_wait or seen.any() else calls_ahead):
            call_loss, counts = jax.device_get(unfetched.popleft())
            loss, seen = loss + float(call_loss), seen | (counts > 0)
        yield Update(steps.stop, state, loss, seen)


def _feed(
    task: Task, order: BatchOrder, slots: Int[np.ndarray, "local n"], capacity: int, steps: range
) -> _Feed:
    """Reads this host's slots of these steps' batches, and no others."""
    inside = np.minimum(slots, task.batch_size - 1)
    examples = np.full((len(slots), capacity, slots.shape[1]), -1)
    examples[:, : len(steps)] = np.where(
        slots == inside, order.examples(steps)[:, inside], -1
    ).swapaxes(0, 1)
    valid = examples >= 0
    draws = order.draws(steps)[:, inside].swapaxes(0, 1)[valid[:, : len(steps)]]
    rows, details = task.select(examples[valid], draws)
    rows = rows.astype(np.int32) if isinstance(task.table, np.ndarray) else task.table[rows]

    def in_slots(values: np.ndarray) -> np.ndarray:
        array = np.zeros(
            valid.shape + values.shape[1:], jax.dtypes.canonicalize_dtype(values.dtype)
        )
        array[valid] = values
        return array

    return _Feed(in_slots(rows), jax.tree.map(in_slots, details), valid)


def _run_steps(
    task_reference: Callable[[], Task | None],
    optimizer: optax.GradientTransformation,
    state: State,
    fixed: Any,
    table: Float[Array, "rows channels"] | None,
    feed: _Feed,
    slots: Int[Array, "n"],
    signals: Int[Array, "signals"],
    numbers: Int[Array, "3"],
) -> tuple[State, Float[Array, ""], Int[Array, "signals"]]:
    """Runs several steps in one call, since a small network's step is quicker than a dispatch."""
    (seed, first, count), task = numbers, task_reference()
    assert task

    def step(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (params, optimizer_state), total = carry
        rows, details, valid = jax.tree.map(lambda array: array[i], feed)
        if table is not None:
            rows = jnp.where(valid[:, None, None], table[rows], 0)
        key = jax.random.fold_in(jax.random.key(seed), first + i)
        batch = Batch(rows, details, valid, jax.vmap(jax.random.fold_in, (None, 0))(key, slots))
        loss, gradients = _add_up(jax.value_and_grad(task.loss)(params, fixed, batch))
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        return State(optax.apply_updates(params, updates), optimizer_state), total + loss

    if task.steps_per_call == 1:  # In a loop on CPU, a convolution's gradient is 100 times slower.
        state, loss = step(jnp.int32(0), (state, jnp.float32(0)))
    else:
        state, loss = jax.lax.fori_loop(0, count, step, (state, jnp.float32(0)))
    return state, loss, jax.lax.psum(signals, AXIS)


def _add_up(tree: Any) -> Any:
    """Sums a tree over the devices in one message, since latency is what a small network pays."""
    if jax.lax.axis_size(AXIS) == 1:
        return tree
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.psum(flat, AXIS))
