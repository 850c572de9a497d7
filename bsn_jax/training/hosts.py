"""Work shared among the processes of JAX's distributed runtime. With one, nothing is sent."""

import collections
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from bsn_jax.errors import InputError
from bsn_jax.threads import map_ahead

_T = TypeVar("_T")
_R = TypeVar("_R")
_ITEMS_PER_ROUND = 2048
_have_met = False


def is_first() -> bool:
    return jax.process_index() == 0


def _wait_for_all() -> None:
    """Waits without a deadline. An exchange among CPUs gives up after 30 s, or half an hour."""
    global _have_met
    with multihost_utils.live_devices(jax.devices()):
        _have_met = True


def each(function: Callable[[], _R], is_slow: bool = False) -> list[_R]:
    """Gathers every host's result. If the function finds a user's mistake on one, all raise it."""
    if jax.process_count() == 1:
        return [function()]
    try:
        outcome: Any = function()
    except InputError as error:
        outcome = error
    if is_slow or not _have_met:
        _wait_for_all()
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


def spread(function: Callable[[_T], _R], items: Sequence[_T], threads: int = 0) -> Iterator[_R]:
    """Works as `map`, with each item computed on one host, by this many threads."""

    def numbered(indices: Sequence[int]) -> Iterator[tuple[int, _R]]:
        return map_ahead(lambda index: (index, function(items[index])), indices, threads)

    waiting, due = {}, 0
    for index, result in in_rounds(numbered, range(len(items))):
        waiting[index] = result
        while due in waiting:
            yield waiting.pop(due)
            due += 1


def in_rounds(
    function: Callable[[Sequence[_T]], Iterable[_R]], items: Sequence[_T]
) -> Iterator[_R]:
    """Shares the items among the hosts, and yields the function's results in any order."""
    if jax.process_count() == 1:
        yield from function(items)
        return
    for first in range(0, len(items), _ITEMS_PER_ROUND):
        mine = items[first : first + _ITEMS_PER_ROUND][jax.process_index() :: jax.process_count()]
        yield from itertools.chain(*each(lambda: list(function(mine)), is_slow=True))  # noqa: B023 (called at once)


def write_on_first(write: Callable[[Iterator[_R]], None], results: Iterator[_R]) -> None:
    """The first host writes. The others go through the results too, to compute their share."""
    if is_first():
        write(results)
    else:
        collections.deque(results, maxlen=0)
