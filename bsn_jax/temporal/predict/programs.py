"""Compiles a network's two stages for one shape of input, once in a process."""

import collections
import concurrent.futures
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from bsn_jax.caching import keeps_traces, remembered, tracing_context
from bsn_jax.ops.loops import map_rows, one_by_one_on_cpu
from bsn_jax.platforms import inference_options
from bsn_jax.temporal.inputs import Steps, step_width
from bsn_jax.temporal.network import Candidates, Network
from bsn_jax.temporal.predict.batching import stretched
from bsn_jax.temporal.scorer import Encoded
from bsn_jax.threads import usable_cores

Kind = Literal["proposals", "ranked", "events"]
_KEPT_PROGRAMS = 256

for _type in (Steps, Encoded, Candidates):
    jax.export.register_namedtuple_serialization(_type, serialized_name=f"bsn_jax.{_type.__name__}")


class Stage(NamedTuple):
    """Names one program. Networks that differ only in their weights share it.

    It takes the network's leaves, a batch of `Steps`, a count for each video and, after the first
    stage, the `Candidates`.
    """

    kind: Kind | Literal["candidates"]
    videos: int
    steps: int
    candidates: int
    rows: int = 0
    """These are the sizes of the arrays. Only a ranked list has `rows`."""

    @property
    def first(self) -> "Stage":
        """The stage that makes the candidates for this one."""
        return self._replace(kind="candidates", rows=0)


class _Program(NamedTuple):
    outputs: Any
    """Their shapes, which are known before the program is compiled."""
    compiled: concurrent.futures.Future[jax.stages.Compiled]


_programs: collections.OrderedDict[Any, _Program] = collections.OrderedDict()
_tracing = threading.Lock()


def compiled_stages(
    network: Network, stages: Iterable[Stage], device: Any
) -> dict[Stage, jax.stages.Compiled]:
    """Returns the programs of these stages, and of their first stages.

    New ones are traced in this thread, whose options of JAX apply, and compiled side by side.
    """
    shared = jax.tree.structure(network), device, tracing_context()
    programs: dict[Stage, _Program] = {}
    with _tracing:
        for stage in dict.fromkeys(part for last in stages for part in (last.first, last)):
            if (key := (*shared, stage)) not in _programs:
                earlier = [programs[stage.first].outputs] if stage != stage.first else []
                _programs[key] = _begin_compiling(network, stage, earlier, device)
            programs[stage] = _programs[key]
            _programs.move_to_end(key)
        while len(_programs) > _KEPT_PROGRAMS:
            _programs.popitem(last=False)
    return {stage: program.compiled.result() for stage, program in programs.items()}


def _begin_compiling(network: Network, stage: Stage, earlier: list[Any], device: Any) -> _Program:
    leaves, structure = jax.tree.flatten(network)
    counts = jax.ShapeDtypeStruct((stage.videos,), np.int32)
    width = step_width(network.config, network.channels)
    video = Steps(
        jax.ShapeDtypeStruct((stage.videos, stage.steps, width), np.float32),
        counts,
        jax.ShapeDtypeStruct((stage.videos,), np.float32),
    )
    inputs = _shapes([leaves, video, counts, *earlier])
    function: Callable[..., Any] = functools.partial(_run_stage, structure, stage)
    if keeps_traces() and network.recipe_key:
        # JAX's cache is keyed by the traced program, and tracing takes most of a command's time.
        export = jax.export.export(jax.jit(function))
        key = f"{network.recipe_key} {stage} {device.platform} {inputs}"
        serialized = remembered(key, lambda: bytes(export(*inputs).serialize()))
        function = jax.export.deserialize(bytearray(serialized)).call
    placed = _shapes(inputs, jax.device_put(np.int32(0), device).sharding)
    # Choosing is a loop of small steps, and batches run in several threads already.
    options = inference_options(on_one_thread=stage != stage.first or stage.videos > 1)
    lowered = jax.jit(function, compiler_options=options).lower(*placed)
    return _Program(lowered.out_info, _compilers().submit(lowered.compile))


def _run_stage(structure: Any, stage: Stage, leaves: list[Any], *batch: Any) -> Any:
    def choose(network: Network, video: Steps, count: Any, candidates: Candidates) -> Any:
        if stage.kind == "events":
            return network.events(video, candidates)
        method = network.proposals if stage.kind == "proposals" else network.ranked
        return method(video, candidates, stage.rows, count)

    def run_one(video: Steps, count: Any, *earlier: Candidates) -> Any:
        video = stretched(network.config, video)
        if stage.kind == "candidates":
            return network.candidates(video, stage.candidates, count)
        return one_by_one_on_cpu(choose)(network, video, count, *earlier)

    network = jax.tree.unflatten(structure, leaves)
    return map_rows(run_one, *batch)


def _shapes(tree: Any, sharding: jax.sharding.Sharding | None = None) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


@functools.cache
def _compilers() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(usable_cores(8), "bsn-compile")
