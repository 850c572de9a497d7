"""Trains, proposes and scores on a small synthetic data set."""

import logging
import shlex
import tempfile
from pathlib import Path
from types import ModuleType

from absl import flags

from bsn_jax.cli import evaluate, propose, train
from bsn_jax.cli.command import optional_path, run_command
from bsn_jax.data.synthetic import write_synthetic
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = "A new folder for the data and the run. Without it, a temporary one."
    flags.DEFINE_string("workdir", None, text, flag_values=values)


def run(values: flags.FlagValues) -> None:
    workdir = optional_path(values, "workdir") or Path(tempfile.mkdtemp(prefix="bsn-demo-"))
    if workdir.is_dir() and any(workdir.iterdir()):
        raise InputError(f"{workdir} is not empty. Choose another folder, or delete that one.")
    data, proposals = workdir / "data", workdir / "proposals.json"
    write_synthetic(data)
    print(f"The data in {data} is synthetic: its scores say nothing about real video.", flush=True)
    truth, features = f"--annotations={data / 'annotations.json'}", f"--features={data}/features"
    scored = [truth, "--subset=validation"]
    _show_and_run(train, truth, features, f"--workdir={workdir}", "--eval_subset=none")
    _show_and_run(propose, f"--model={workdir}", features, *scored, f"--output={proposals}")
    _show_and_run(evaluate, *scored, f"--results={proposals}", "--budget=fixed")


def _show_and_run(command: ModuleType, *arguments: str) -> None:
    log.info("\n$ bsn %s %s", command.__name__.rpartition(".")[2], shlex.join(arguments))
    run_command(command, list(arguments))
