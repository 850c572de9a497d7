"""Timing, and the rows of the table."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

ROOT = Path(__file__).parents[1]
# A child's peak memory starts from its parent's, so a small process in between measures it.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Row(NamedTuple):
    what: str
    result: str
    ours: float | None = None
    """Seconds, as are the next three."""
    other: float | None = None
    compiling: float | None = None
    process: float | None = None

    def cells(self) -> list[str]:
        return [self.what, self.result, *map(_duration, self[2:])]


HEADER = ["Measurement", "Result", "Ours", "Other", "Compiling", "Whole process"]


class DisagreementError(Exception):
    """Two sides computed different things, so their times don't compare."""


def agree(what: str, difference: float, limit: float) -> float:
    if not difference <= limit:
        raise DisagreementError(f"{what} differ by {difference:.2g}, more than {limit:g}.")
    return float(difference)


def seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def warm(function: Callable[[], Any], repeats: int = 3) -> tuple[float, float]:
    """Measures the median time of later calls, and how much longer the first one took."""
    first = seconds(function)
    usual = statistics.median(seconds(function) for _ in range(repeats))
    return usual, max(first - usual, 0)


@contextlib.contextmanager
def compilations() -> Iterator[list[float]]:
    """Lists the seconds of each compilation in the block, also of those that the cache serves."""
    durations: list[float] = []

    def listen(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            durations.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield durations
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def bsn(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "bsn_jax", *arguments], check=True, stdout=sys.stderr)


def python_process(arguments: list[str], cache: Path) -> tuple[float, int]:
    """Measures the seconds and peak bytes of a new Python process, with its cache in a folder."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(cache), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-c", _MEASURE, sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{done.stderr}")
    elapsed, peak = done.stdout.split()[-2:]
    return float(elapsed), int(peak) * (1 if sys.platform == "darwin" else 1024)


def _duration(value: float | None) -> str:
    if value is None:
        return ""
    unit, name = next((pair for pair in ((1, "s"), (1e-3, "ms")) if value >= pair[0]), (1e-6, "µs"))
    return f"{float(f'{value / unit:.3g}'):g} {name}"
