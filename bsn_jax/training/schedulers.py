"""What Slurm, Open MPI and control groups say about this process, where JAX doesn't ask them."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from bsn_jax.errors import InputError

_PORTS = range(61440, 65536)
"""JAX's own detection chooses among these too."""


def open_mpi_5(environment: Mapping[str, str]) -> tuple[str, int, int] | None:
    """Finds the coordinator, the number of processes and this one's index, under `mpirun` 5."""
    if "OMPI_COMM_WORLD_SIZE" not in environment or "OMPI_MCA_orte_hnp_uri" in environment:
        return None
    count, index = (int(environment[f"OMPI_COMM_WORLD_{name}"]) for name in ("SIZE", "RANK"))
    if address := environment.get("JAX_COORDINATOR_ADDRESS"):
        return address, count, index
    # The job is named after its launcher's host and process. Rank 0 runs there by default.
    if not (job := re.fullmatch(r"\w+-(.+)-(\d+)@\d+", environment.get("PMIX_NAMESPACE", ""))):
        raise InputError("Open MPI names no host. Add -x JAX_COORDINATOR_ADDRESS=HOST:PORT.")
    is_one_host = environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == str(count)
    port = environment.get("JAX_COORDINATOR_PORT") or _PORTS[int(job[2]) % len(_PORTS)]
    return f"{'127.0.0.1' if is_one_host else job[1]}:{port}", count, index


def own_gpus(environment: Mapping[str, str], devices: Path = Path("/dev")) -> list[int] | None:
    """Finds this task's share of the GPUs. JAX would take one, however many there are."""
    if "JAX_LOCAL_DEVICE_IDS" in environment or not (place := _place_on_node(environment)):
        return None
    if not (gpus := visible_gpus(environment, devices)):
        return None
    (index, tasks), count = place, len(gpus)
    if "SLURM_GPUS_PER_TASK" in environment or "gpu" in environment.get("SLURM_TRES_PER_TASK", ""):
        return list(range(count))  # The scheduler shows each task only its share.
    if count >= tasks:
        return list(range(index * (count // tasks), (index + 1) * (count // tasks)))
    # So does --gpu-bind, or a wrapper that sets CUDA_VISIBLE_DEVICES to the task's index.
    if on_node := environment.get("SLURM_GPUS_ON_NODE"):
        is_share = int(on_node) >= count * tasks
    else:
        is_share = gpus == [str(index)]
    if is_share:
        return list(range(count))
    raise InputError(
        f"This node has {tasks} tasks, and they see {count} GPU{'s' * (count > 1)}. NCCL cannot "
        "join processes that share a GPU, so start at most one task for each. If each task sees "
        "another GPU, set JAX_LOCAL_DEVICE_IDS=0. To do without GPUs, set JAX_PLATFORMS=cpu."
    )


def visible_gpus(environment: Mapping[str, str], devices: Path = Path("/dev")) -> list[str]:
    """Names the GPUs that JAX may use, without starting it."""
    if environment.get("JAX_PLATFORMS") == "cpu":
        return []
    listed = environment.get("CUDA_VISIBLE_DEVICES", environment.get("ROCR_VISIBLE_DEVICES"))
    if listed is None:
        return [device.name for device in devices.glob("nvidia[0-9]*")]
    return [name for name in listed.split(",") if name not in ("", "-1", "NoDevFiles")]


def _place_on_node(environment: Mapping[str, str]) -> tuple[int, int] | None:
    """Finds this task's index on its node, and the number of tasks there."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        rank, size = (environment[f"OMPI_COMM_WORLD_LOCAL_{name}"] for name in ("RANK", "SIZE"))
        return int(rank), int(size)
    if not {"SLURM_STEP_TASKS_PER_NODE", "SLURM_LOCALID"} <= environment.keys():
        return None
    # "2(x3),1" is three nodes with two tasks, and then one with one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return int(environment["SLURM_LOCALID"]), by_node[int(environment.get("SLURM_NODEID", 0))]


def memory_limit(root: Path = Path("/")) -> float:
    """Finds the fewest bytes that this process's control group, or any above it, allows."""
    groups, limits = root / "proc/self/cgroup", [math.inf]
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 names its controllers, and has a tree for each.
        tree, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = Path(path.lstrip("/"))
        for file in (root / "sys/fs/cgroup" / tree / up / name for up in (group, *group.parents)):
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)
