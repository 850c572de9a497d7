"""Runs parts of a benchmark, and prints their rows under the name of the hardware."""

import os
import platform
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
from absl import logging

from benchmarks.measuring import HEADER, Row
from benchmarks.workload import Workload

Part = Callable[[Workload], list[Row]]


def hardware() -> str:
    device, cpuinfo = jax.devices()[0], Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    cpu = f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"
    card = "" if device.platform == "cpu" else f"{device.device_kind} and "
    return f"{card}{cpu}; Python {platform.python_version()}, jax {jax.__version__}"


def print_table(parts: Iterable[Part], work: Workload) -> None:
    logging.set_verbosity(logging.WARNING)
    # PyTorch and the timed processes need the GPU too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    origin = "ActivityNet's annotations" if work.data else "random annotations"
    print(f"{hardware()}\nInputs of ActivityNet's size are generated, from {origin}.\n")
    print(f"| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}")
    for part in parts:
        for row in part(work):
            print(f"| {' | '.join(row.cells())} |", flush=True)
