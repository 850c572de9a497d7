"""Training as real processes: several of them together, and killed."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import bsn_jax
from bsn_jax.data.results.reading import read_results

ROOT = Path(__file__).parents[2]
BSN = [sys.executable, "-m", "bsn_jax"]
SETTINGS = {
    "default": """tem.hidden=8 tem.dilations=[1] pem.hidden=8 max_duration=16 tem.window=48
        grid.batch_size=7 grid.steps=200 grid.prior_steps=50 grid.position=false
        grid.learning_rate=0.01 max_candidates=800""",
    "hapt_paper": "tem.hidden=8 pem.hidden=8 tem.schedule.batch_size=5 classifier.enabled=false",
}


def environment(devices=1, **more):
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)} | more


def start(command, **options):
    return subprocess.Popen(
        command, cwd=ROOT, stderr=subprocess.PIPE, text=True, **{"env": environment()} | options
    )


def finish(process, status=0):
    try:
        messages = process.communicate(timeout=240)[1]
    finally:
        process.kill()
    assert process.returncode == status, messages
    return messages


@pytest.fixture(scope="module")
def data(synthetic):
    return [f"--annotations={synthetic}/annotations.json", f"--features={synthetic}/features"]


@pytest.fixture(scope="module")
def train(data):
    def arguments(recipe, folder, *more):
        settings = [f"--set={change}" for change in SETTINGS[recipe].split()]
        return ["train", *data, f"--config={recipe}", f"--workdir={folder}", *settings, *more]

    return arguments


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    """The folder of a recipe's run on one device."""
    folder = tmp_path_factory.mktemp("unbroken")

    def folder_of(recipe):
        if not (folder / recipe).exists():
            finish(start(BSN + train(recipe, folder / recipe)))
        return folder / recipe

    return folder_of


def logged(folder):
    return [json.loads(line) for line in (folder / "logs/training.jsonl").read_text().splitlines()]


def wait_for(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.001)


@pytest.mark.slow
def test_two_processes_of_two_devices_match_one_device(train, data, unbroken, tmp_path):
    launcher = [sys.executable, "launch/local.py", "--processes=2", "--devices=2", "--"]
    messages = finish(start(launcher + train("default", tmp_path)))
    assert messages.count("Training on 18 videos") == 1
    one, many = logged(unbroken("default")), logged(tmp_path)
    for stage in ("Prior", "Validation run"):
        first, second = (
            next(line for line in log if line["stage"] == stage) for log in (one, many)
        )
        assert second["loss"] == pytest.approx(first["loss"], abs=1e-4)
    assert many[-1]["AUC"] == pytest.approx(one[-1]["AUC"], abs=1.5)

    detect = ["detect", f"--model={tmp_path}", *data, "--subset=validation", "--ranked"]
    finish(start([*BSN, *detect, f"--output={tmp_path}/one.json"]))
    finish(start([*launcher[:2], "--processes=4", "--", *detect, f"--output={tmp_path}/many.json"]))
    alone, shared = (read_results(tmp_path / f"{name}.json", {}) for name in ("one", "many"))
    assert len(alone) == 6 and alone.keys() == shared.keys()
    for name, result in alone.items():
        np.testing.assert_allclose(shared[name].scores[:20], result.scores[:20], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["default", "hapt_paper"])
def test_killed_runs_end_in_the_same_weights(train, unbroken, tmp_path, recipe):
    """BSN_KILLS sets how many kills. Each run takes up to four, every other during a save."""
    expected, rng = bsn_jax.load(unbroken(recipe)), np.random.default_rng(0)
    kills, wanted, runs = 0, int(os.environ.get("BSN_KILLS", 2)), 0
    while kills < wanted:
        folder = tmp_path / str(runs := runs + 1)
        command = BSN + train(recipe, folder, "--checkpoint_seconds=0", "--eval_subset=none")
        for _ in range(min(4, wanted - kills)):
            process, log = start(command), folder / "logs/training.jsonl"
            goal = (log.stat().st_size if log.exists() else 0) + rng.integers(1, 900)
            wait_for(lambda log=log, goal=goal: log.exists() and log.stat().st_size > goal, process)
            if kills % 2:
                wait_for(lambda folder=folder: is_saving(folder), process)
            time.sleep(rng.uniform(0, 0.01 if kills % 2 else 0.2))
            process.kill()
            process.communicate()
            if (folder / "run.json").exists():
                break
            assert process.returncode == -9
            kills += 1
        finish(start(command))
        jax.tree.map(np.testing.assert_array_equal, bsn_jax.load(folder), expected)


def is_saving(folder):
    return any("tmp" in name for _, names, _ in os.walk(folder / "checkpoints") for name in names)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_the_survivor_fails_and_the_run_resumes_on_other_devices(train, unbroken, tmp_path):
    command = BSN + train("hapt_paper", tmp_path, "--checkpoint_seconds=0")
    cluster = [f"--coordinator_address=127.0.0.1:{free_port()}", "--num_processes=2"]
    first, second = (start([*command, *cluster, f"--process_id={index}"]) for index in (0, 1))
    wait_for(lambda: (tmp_path / "checkpoints/1_pem").exists(), first)
    second.kill()
    second.communicate()
    assert "the same command" in finish(first, 1)
    assert "TEM  is trained" in finish(start(command, env=environment(devices=3)))
    assert logged(tmp_path)[-1]["AUC"] == pytest.approx(
        logged(unbroken("hapt_paper"))[-1]["AUC"], abs=1.5
    )


def stand_in(folder, name, script):
    (folder / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
    (folder / name).chmod(0o755)
    return environment(PATH=f"{folder}:{os.environ['PATH']}", PYTHON=sys.executable)


@pytest.mark.slow
def test_the_slurm_script_joins_its_tasks_through_jaxs_detection(data, unbroken, tmp_path):
    port = free_port()
    srun = f"""shift 2
    export SLURM_JOB_ID=1 SLURM_STEP_NODELIST=127.0.0.1 SLURM_NTASKS=2
    export JAX_COORDINATOR_PORT={port} JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:{port}
    SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &
    SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!"""
    arguments = [
        "propose",
        f"--model={unbroken('hapt_paper')}",
        *data,
        f"--output={tmp_path}/a b.json",
    ]
    stand_in(tmp_path, "scontrol", "")
    messages = finish(start(["launch/slurm.sh", *arguments], env=stand_in(tmp_path, "srun", srun)))
    assert messages.count("Wrote") == 1 and len(read_results(tmp_path / "a b.json", {})) == 24


def test_the_slurm_script_saves_and_requeues_before_its_time_is_up(tmp_path):
    stand_in(tmp_path, "scancel", f'echo "scancel $*" >&2; touch {tmp_path}/signalled')
    stand_in(tmp_path, "scontrol", 'echo "scontrol $*" >&2')
    srun = f"""echo "$2" >&2; sleep 0.3; kill -USR1 $PPID
    until [ -e {tmp_path}/signalled ]; do sleep 0.1; done; sleep 0.3; echo saved >&2; exit 143"""
    env = stand_in(tmp_path, "srun", srun) | {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "6"}
    lines = finish(start(["launch/slurm.sh", "train"], env=env), 143).splitlines()
    assert lines == ["--cpus-per-task=6", "scancel --signal=TERM 7", "saved", "scontrol requeue 7"]


@pytest.mark.parametrize(
    ("command", "restarts", "is_requeued"),
    [
        ("objects train", "19", True),
        ("extract --overwrite=false", "0", True),
        ("detect --subset train", "0", False),
        ("propose", "0", False),
        ("objects detect", "0", False),
        ("train --overwrite", "0", False),
        ("train", "20", False),
    ],
)
def test_only_work_that_resumes_is_requeued(tmp_path, command, restarts, is_requeued):
    stand_in(tmp_path, "scancel", f"touch {tmp_path}/signalled")
    stand_in(tmp_path, "scontrol", f'echo "$*" >>{tmp_path}/calls')
    srun = f"kill -USR1 $PPID; until [ -e {tmp_path}/signalled ]; do sleep 0.01; done; exit 143"
    env = stand_in(tmp_path, "srun", srun) | {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": restarts}
    messages = finish(start(["launch/slurm.sh", *command.split()], env=env), 143)
    expected = "requeue 7" if is_requeued else "update JobId=7 Requeue=0"
    assert (tmp_path / "calls").read_text().splitlines() == [expected]
    assert ("not started again" in messages) != is_requeued


def test_more_tasks_than_gpus_are_told_so(train, refusal, tmp_path, monkeypatch):
    task = {"SLURM_STEP_TASKS_PER_NODE": "4", "SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "0,1"}
    monkeypatch.setattr("os.environ", task)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("It joined."))
    message = refusal(*train("default", tmp_path, "--distributed"))
    assert message.startswith("Error: This node has 4 tasks, and they see 2 GPUs.")


@pytest.mark.slow
def test_the_local_launcher_refuses_more_devices_than_gpus():
    launcher = [sys.executable, "-m", "launch.local", "--processes=2", "--devices=2", "--", "train"]
    env = environment(JAX_PLATFORMS="", CUDA_VISIBLE_DEVICES="0,1,2")
    assert "needs 4 GPUs, and this machine shows 3" in finish(start(launcher, env=env), 2)


def test_the_pod_script_runs_the_arguments_as_typed_once_if_ssh_drops(tmp_path):
    arguments = ["train", "--workdir=a b", "--set=tem.dilations=[1, 2]", "--classes=$(x);'y'"]
    stand_in(tmp_path, "worker", f'echo >>{tmp_path}/starts; sleep 1; printf "%s\\n" "$@"; exit 3')
    gcloud = 'command=${8#--command=}; timeout 0.5 bash -c "$command"; bash -c "$command" >&2'
    env = stand_in(tmp_path, "gcloud", gcloud) | {"PYTHON": "worker", "HOME": str(tmp_path)}
    lines = finish(start(["launch/tpu_pod.sh", "pod", "z", *arguments], env=env), 3).splitlines()
    assert lines[1:] == [*BSN[1:], *arguments, "--distributed"]
    assert (tmp_path / "starts").read_text() == "\n"


@pytest.mark.slow
def test_open_mpi_5_is_joined_and_a_slow_host_is_waited_for():
    code = """import jax, time
from bsn_jax.cli.cluster import joined
from bsn_jax.training import hosts
with joined(None, None, None):
    assert hosts.each(lambda: time.sleep(33 * jax.process_index()) or 1) == [1, 1]"""
    job = {"PMIX_NAMESPACE": "prterun-a-1@1", "JAX_COORDINATOR_PORT": str(free_port())}
    job |= dict.fromkeys(["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"], "2")
    ranks = (dict.fromkeys(["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"], n) for n in "01")
    for process in [
        start([sys.executable, "-c", code], env=environment(**job, **r)) for r in ranks
    ]:
        finish(process)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--num_processes=2"], "together"),
        (["--coordinator_address=127.0.0.1", "--num_processes=2", "--process_id=0"], "HOST:PORT"),
        (["--coordinator_address=127.0.0.1:1", "--num_processes=2", "--process_id=2"], "below 2"),
    ],
)
def test_bad_cluster_flags(train, refusal, tmp_path, flags, message):
    assert message in refusal(*train("default", tmp_path, *flags))
