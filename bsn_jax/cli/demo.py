"""Trains, finds and scores on a small synthetic data set, and ends with its report."""

import logging
import shlex
import tempfile
from pathlib import Path
from types import ModuleType

from absl import flags

from bsn_jax.cli import evaluate, propose, report, train
from bsn_jax.cli.command import check_empty, optional_path, run_command
from bsn_jax.data.synthetic import write_synthetic
from bsn_jax.video.extra import INSTALL, has_video_extra

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = "A new folder for the data and the run. Without it, a temporary one."
    flags.DEFINE_string("workdir", None, text, flag_values=values)
    text = "Renders videos, if the `video` extra is there. With --novideo, makes up features."
    flags.DEFINE_bool("video", True, text, flag_values=values)


def run(values: flags.FlagValues) -> None:
    workdir = optional_path(values, "workdir") or Path(tempfile.mkdtemp(prefix="bsn-demo-"))
    check_empty(workdir)
    data, proposals, page = workdir / "data", workdir / "proposals.json", workdir / "report.html"
    print(f"The data in {data} is synthetic: its scores say nothing about real video.", flush=True)
    if values.video and has_video_extra():
        from bsn_jax.video.rendering import render_dataset

        render_dataset(data, training=10, validation=4, seconds=45)
        source = f"--videos={data}/videos"
        settings, player = ["--set=encoder.size=128"], [source]
    else:
        if values.video:
            log.info("This runs on features, as the `video` extra is missing. %s", INSTALL)
        write_synthetic(data)
        source, settings, player = f"--features={data}/features", [], []
    truth, curves = f"--annotations={data / 'annotations.json'}", workdir / "curves"
    scored, outputs = (
        [truth, "--subset=validation"],
        [f"--output={proposals}", f"--curves_output={curves}"],
    )
    _show_and_run(train, truth, source, f"--workdir={workdir}", "--eval_subset=none", *settings)
    _show_and_run(propose, f"--model={workdir}", source, *scored, *outputs)
    scored += [f"--results={proposals}", "--budget=fixed"]
    _show_and_run(evaluate, *scored)
    _show_and_run(report, *scored, *player, f"--curves={curves}", f"--output={page}")
    print(f"Open {page} in a browser.")


def _show_and_run(command: ModuleType, *arguments: str) -> None:
    log.info("\n$ bsn %s %s", command.__name__.rpartition(".")[2], shlex.join(arguments))
    run_command(command, list(arguments))
