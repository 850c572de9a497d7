"""Stand-ins for the environments that schedulers give their tasks."""

import pytest

from bsn_jax import InputError
from bsn_jax.training.schedulers import memory_limit, open_mpi_5, own_gpus

EIGHT = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}


def slurm(tasks, node, index):
    return {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": node, "SLURM_LOCALID": index}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (EIGHT | slurm("1(x2)", "1", "0"), [*range(8)]),
        (EIGHT | slurm("8(x2),2", "1", "5"), [5]),
        (EIGHT | slurm("8(x2),2", "2", "1"), [4, 5, 6, 7]),
        ({"CUDA_VISIBLE_DEVICES": "5"} | slurm("8", "0", "5"), [0]),
        (
            {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"} | slurm("2", "0", "1"),
            [0, 1],
        ),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, [0, 1]),
        (EIGHT | slurm("1", "0", "0") | {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
        (EIGHT, None),
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_ON_NODE": "4"} | slurm("4", "0", "3"), [0]),
        ({"CUDA_VISIBLE_DEVICES": ""} | slurm("4", "0", "3"), None),
        ({"JAX_PLATFORMS": "cpu"} | slurm("4", "0", "3"), None),
    ],
)
def test_the_tasks_of_a_node_share_all_its_gpus(tmp_path, environment, expected):
    for name in ("nvidia0", "nvidia1", "nvidiactl"):
        (tmp_path / name).touch()
    assert own_gpus(environment, tmp_path) == expected


@pytest.mark.parametrize(
    "environment",
    [
        slurm("4", "0", "0"),
        {"CUDA_VISIBLE_DEVICES": "0,1"} | slurm("8(x2)", "1", "0"),
        {"CUDA_VISIBLE_DEVICES": "0"} | slurm("2", "0", "1"),
        {"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_ON_NODE": "1"} | slurm("2", "0", "0"),
        {"OMPI_COMM_WORLD_LOCAL_RANK": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "3"},
    ],
)
def test_more_tasks_than_gpus_are_refused(tmp_path, environment):
    for name in ("nvidia0", "nvidia1"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="at most one task for each"):
        own_gpus(environment, tmp_path)


def test_open_mpi_5_meets_on_the_launchers_host():
    job = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3"}
    job |= {"PMIX_NAMESPACE": "prterun-gpu-node-01-4101@1"}
    assert open_mpi_5(job) == ("gpu-node-01:61445", 4, 3)
    assert open_mpi_5(job | {"OMPI_MCA_orte_hnp_uri": "version 4"}) is None


@pytest.mark.parametrize(
    ("line", "tree", "name", "none"),
    [("0::", "", "memory.max", "max"), ("4:memory:", "memory", "memory.limit_in_bytes", 2**63)],
)
def test_a_jobs_memory_limit_is_found_above_its_task(tmp_path, line, tree, name, none):
    (task := tmp_path / "sys/fs/cgroup" / tree / "slurm/job_7/step_0").mkdir(parents=True)
    (task / name).write_text(f"{none}\n")
    (task.parent / name).write_text("4096\n")
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"5:cpu:/other\n{line}/slurm/job_7/step_0\n")
    assert memory_limit(tmp_path) == 4096
