"""What a network trains on, and which examples make up each step."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, Num

from bsn_jax.training.row_tables import RowTable

Params = Any
AXIS = "batch"
"""The name of the device axis, for the collectives in a loss."""
_MAX_LISTED_EXAMPLES = 2**22
"""An epoch with more examples is shuffled without a list of them."""


class Batch(NamedTuple):
    """One device's part of a global batch."""

    rows: Num[Array, "n window channels"]
    details: Any
    valid: Bool[Array, "n"]
    """False where the batch is padded."""
    keys: Key[Array, "n"]
    """Random keys, which don't depend on the number of devices."""


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Describes one stage of training: its loss, its examples, and where their rows are."""

    name: str
    loss: Callable[[Params, Any, Batch], Float[Array, ""]]
    """(params, fixed, batch) → this device's share of the loss; the shares add up to the whole."""
    select: Callable[[np.ndarray, np.ndarray], tuple[Int[np.ndarray, "n window"], Any]]
    """(examples, random numbers in [0, 1) for each) → their rows in the table, and details."""
    table: RowTable
    """An array goes to the devices once. Any other table is read a batch at a time."""
    examples: int
    batch_size: int
    videos: int
    """How many videos one epoch covers, for reporting the speed."""
    fixed: Any = None
    """A tree of arrays that the loss reads and that is not trained."""
    draws: int = 0
    """How many random numbers `select` needs for each example."""
    steps_per_call: int = 16
    """More steps hide the cost of a call, and fewer answer SIGTERM sooner."""
    runs_long: bool = True
    """Whether its steps take longer than compiling them well does."""
    programs: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """Compiled steps, which copies of the task with other examples or `fixed` values share."""

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.examples / self.batch_size)


class BatchOrder:
    """Gives the global batch of each step, which follows from the seed and the step alone."""

    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._seed = task, seed
        self._epoch = functools.lru_cache(1)(self._shuffled)

    def examples(self, steps: range) -> Int[np.ndarray, "steps batch"]:
        """Returns each step's examples. Each comes once an epoch, and −1 pads the last batch."""
        task, batches = self._task, []
        for step in steps:
            epoch, batch = divmod(step, task.steps_per_epoch)
            places = batch * task.batch_size + np.arange(task.batch_size)
            examples = self._epoch(epoch)(places % task.examples)
            batches.append(np.where(places < task.examples, examples, -1))
        return np.stack(batches)

    def draws(self, steps: range) -> Float[np.ndarray, "steps batch draws"]:
        """Returns the random numbers in [0, 1) that `Task.select` gets for each example."""
        shape = self._task.batch_size, self._task.draws
        if not self._task.draws:
            return np.empty((len(steps), *shape))
        return np.stack([np.random.default_rng([self._seed, 1, s]).random(shape) for s in steps])

    def _shuffled(self, epoch: int) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a function from places in this epoch to the examples there."""
        count, rng = self._task.examples, np.random.default_rng([self._seed, 0, epoch])
        if count <= _MAX_LISTED_EXAMPLES:
            return rng.permutation(count).__getitem__
        # Strides that share no factor with the count visit every example once, in no memory.
        while math.gcd(stride := int(rng.integers(count // 4, count // 2)), count) > 1:
            pass
        start = rng.integers(count)
        return lambda places: (start + stride * places) % count


def batch_sum(values: Num[Array, "*shape"], axis_name: str | None) -> Num[Array, "*shape"]:
    """Adds up a batch statistic across the devices, where there is a device axis."""
    return values if axis_name is None else jax.lax.psum(values, axis_name)
