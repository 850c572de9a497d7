"""Work shared among the processes of JAX's distributed runtime. With one, nothing is sent."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from bsn_jax.errors import InputError

_T = TypeVar("_T")
_R = TypeVar("_R")
_HEARTBEAT_SECONDS = 30


def join(address: str | None, count: int | None, index: int | None) -> None:
    """Joins the coordinator at this address or, without one, the cluster that JAX detects."""
    # The training loop handles SIGTERM itself.
    jax.config.update("jax_enable_preemption_service", False)
    options: dict[str, Any] = {"heartbeat_timeout_seconds": _HEARTBEAT_SECONDS}
    if address:
        options["cluster_detection_method"] = "deactivate"
        if address.startswith(("127.", "localhost:", "[::1]")):
            options["coordinator_bind_address"] = address
    try:
        jax.distributed.initialize(address, count, index, **options)
    except ValueError as error:
        raise InputError(
            f"JAX found no TPU pod, Slurm step or Open MPI job ({error}) "
            "Give --coordinator_address, --num_processes and --process_id."
        ) from None


def is_first() -> bool:
    return jax.process_index() == 0


def share(items: Sequence[_T]) -> Sequence[_T]:
    """This host's part."""
    return items[jax.process_index() :: jax.process_count()]


def each(function: Callable[[], _R]) -> list[_R]:
    """Every host's result. If the function finds a user's mistake on one, all raise it."""
    if jax.process_count() == 1:
        return [function()]
    try:
        outcome: Any = function()
    except InputError as error:
        outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(message)))
    # Few sizes, for few compilations.
    padding = max(1 << int(sizes.max()).bit_length(), 2**16) - len(message)
    messages = multihost_utils.process_allgather(np.pad(message, (0, padding)))
    outcomes = [pickle.loads(message.tobytes()) for message in messages]
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            raise outcome
    return outcomes


def on_first(function: Callable[[], _R]) -> _R:
    """Runs the function on the first host alone, and gives all hosts its result."""
    results: list[Any] = each(function if is_first() else lambda: None)
    return results[0]


def spread(
    function: Callable[[_T], _R], items: Sequence[_T], local_map: Callable[..., Iterable[_R]] = map
) -> Iterator[_R]:
    """As `map`, with each item computed on one host."""
    parts = each(lambda: list(local_map(function, share(items))))
    return (parts[index % len(parts)][index // len(parts)] for index in range(len(items)))


def in_rounds(
    function: Callable[[Sequence[_T]], Iterable[_R]], items: Sequence[_T], size: int = 2048
) -> Iterator[_R]:
    """All that the function yields for the items, which the hosts share, in no fixed order."""
    if jax.process_count() == 1:
        yield from function(items)
        return
    for first in range(0, len(items), size):
        mine = share(items[first : first + size])
        yield from itertools.chain(*each(lambda: list(function(mine))))  # noqa: B023 (called at once)
