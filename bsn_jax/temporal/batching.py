"""Runs a compiled function over videos of many lengths, with few compilations."""

import collections
import concurrent.futures
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.platforms import jit_for_inference
from bsn_jax.temporal.config import power_of_two
from bsn_jax.threads import usable_cores

_SHORTEST_BUCKET = 128
_FINE_BUCKETS_FROM = 2**14
_NARROW = 3
"""Channels. So few take little room, and larger batches of them save calls."""
_MOST_SNIPPETS_IN_FLIGHT, _MOST_THREADS = 2**18, 32


class _Batch(NamedTuple):
    videos: list[FeatureSequence]
    size: int
    padded_length: int

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        values = np.zeros((self.size, self.padded_length, self.videos[0].values.shape[1]), "f")
        lengths = np.zeros(self.size, np.int32)
        for index, video in enumerate(self.videos):
            lengths[index] = len(video.values)
            values[index, : lengths[index]] = video.values[:]
        return values, lengths


def map_videos(
    function: Callable[..., Any],
    owner: Any,
    videos: Iterable[FeatureSequence],
    *static: Any,
    usual_length: int = 0,
    pad_to: int = 0,
    runs_long: bool = True,
) -> Iterator[tuple[FeatureSequence, Any]]:
    """Yields each video with `function(owner, values, length, *static)`, computed in batches.

    Videos are padded to a few lengths, and come back in the order their batches fill. Those of
    `usual_length` need no padding. With `pad_to`, all up to that length share one program. Unless
    it `runs_long`, that is compiled quickly. Threads keep every core or local accelerator busy,
    while this one reads and writes.
    """
    on_cpu = jax.default_backend() == "cpu"
    devices = jax.local_devices()[: 1 if on_cpu else None]
    workers = usable_cores(_MOST_THREADS) if on_cpu else 2 * len(devices)
    owner_on = functools.cache(lambda device: jax.device_put(owner, device))
    programs: dict[Any, concurrent.futures.Future[Any]] = {}
    running: collections.deque[tuple[_Batch, concurrent.futures.Future[Any]]] = collections.deque()

    def run(program: concurrent.futures.Future[Any], weights: Any, batch: _Batch) -> Any:
        return jax.device_get(program.result()(weights, *batch.arrays()))

    def finish_oldest() -> Iterator[tuple[FeatureSequence, Any]]:
        batch, output = running.popleft()
        leaves, tree = jax.tree.flatten(output.result())
        outputs = (jax.tree.unflatten(tree, parts) for parts in zip(*leaves, strict=True))
        return zip(batch.videos, outputs, strict=False)

    # Small batches stay in a CPU's cache; an accelerator needs large ones.
    snippets = 1 if pad_to and on_cpu else 1600 if on_cpu else 2**15
    batches = _batches(videos, snippets, usual_length, pad_to)
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        for batch, device in zip(batches, itertools.cycle(devices)):
            if (key := (batch.size, batch.padded_length, device)) not in programs:
                mapped = jit_for_inference(_map_batch, (0, 1), runs_long)
                lowered = mapped.lower(function, static, owner_on(device), *batch.arrays())
                programs[key] = pool.submit(lowered.compile)
            running.append((batch, pool.submit(run, programs[key], owner_on(device), batch)))
            while len(running) > 2 * workers or _snippets(running) > _MOST_SNIPPETS_IN_FLIGHT:
                yield from finish_oldest()
        while running:
            yield from finish_oldest()


def _map_batch(function: Any, static: Any, owner: Any, values: Any, lengths: Any) -> Any:
    return jax.vmap(lambda rows, length: function(owner, rows, length, *static))(values, lengths)


def _batches(
    videos: Iterable[FeatureSequence], snippets: int, usual_length: int, pad_to: int
) -> Iterator[_Batch]:
    waiting = collections.defaultdict(list)
    compiled_sizes = {}
    for video in videos:
        length = len(video.values)
        padded = length if length == usual_length else _bucket(max(length, pad_to))
        waiting[padded].append(video)
        is_narrow = video.values.shape[1] <= _NARROW
        if len(waiting[padded]) * padded >= snippets * (4 if is_narrow else 1):
            compiled_sizes[padded] = len(waiting[padded])
            yield _Batch(waiting.pop(padded), compiled_sizes[padded], padded)
    for padded, members in waiting.items():
        yield _Batch(members, compiled_sizes.get(padded, power_of_two(len(members))), padded)


def _bucket(length: int) -> int:
    """A power of two. Where padding costs more than compiling, the next sixteenth of that."""
    power = max(_SHORTEST_BUCKET, power_of_two(length))
    return power if power <= _FINE_BUCKETS_FROM else length + -length % (power // 16)


def _snippets(running: Iterable[tuple[_Batch, Any]]) -> int:
    return sum(batch.size * batch.padded_length for batch, _ in running)
