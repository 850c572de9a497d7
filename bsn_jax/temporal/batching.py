"""Runs a compiled function over videos of many lengths, with few compilations."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from bsn_jax.data.sequences import Sequence

_SHORTEST_BUCKET = 128


def map_videos(
    function: Callable[..., Any], owner: Any, videos: Iterable[Sequence], *static: Any
) -> Iterator[tuple[Sequence, Any]]:
    """Yields each video with `function(owner, values, length, *static)`, computed in batches.

    Lengths are padded to a power of two, and videos come back in the order their batches fill.
    """
    owner = jax.device_put(owner)
    running: collections.deque[tuple[list[Sequence], Any]] = collections.deque()

    def finish_oldest() -> Iterator[tuple[Sequence, Any]]:
        members, output = running.popleft()
        leaves, tree = jax.tree.flatten(jax.device_get(output))
        for index, video in enumerate(members):
            yield video, jax.tree.unflatten(tree, [leaf[index] for leaf in leaves])

    for members, size, padded in _batches(videos):
        values = np.zeros((size, padded, members[0].values.shape[1]), np.float32)
        lengths = np.zeros(size, np.int32)
        for index, video in enumerate(members):
            lengths[index] = len(video.values)
            values[index, : lengths[index]] = video.values
        running.append((members, _map_batch(function, static, owner, values, lengths)))
        # One batch stays on the device while the host reads the next.
        if len(running) > 1:
            yield from finish_oldest()
    while running:
        yield from finish_oldest()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _map_batch(
    function: Callable[..., Any], static: tuple[Any, ...], owner: Any, values: Any, lengths: Any
) -> Any:
    def one(video: tuple[Any, Any]) -> Any:
        return function(owner, *video, *static)

    if jax.default_backend() == "cpu":
        return jax.lax.map(one, (values, lengths))
    return jax.vmap(one)((values, lengths))


def _batches(videos: Iterable[Sequence]) -> Iterator[tuple[list[Sequence], int, int]]:
    """Groups of videos, each with its batch size and padded length."""
    # Small batches stay in a CPU's cache; an accelerator needs large ones.
    snippets_per_batch = 2**11 if jax.default_backend() == "cpu" else 2**15
    waiting = collections.defaultdict(list)
    compiled_sizes = {}
    for video in videos:
        padded = max(_SHORTEST_BUCKET, _power_of_two(len(video.values)))
        waiting[padded].append(video)
        if len(waiting[padded]) * padded >= snippets_per_batch:
            compiled_sizes[padded] = len(waiting[padded])
            yield waiting.pop(padded), compiled_sizes[padded], padded
    for padded, members in waiting.items():
        yield members, compiled_sizes.get(padded, _power_of_two(len(members))), padded


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
