"""The demo, which runs the other commands one after another."""

import logging
import shlex
import tempfile

from bsn_jax.cli.command import Command, command
from bsn_jax.cli.data import evaluate, report
from bsn_jax.cli.flags import Flag, Values, switch
from bsn_jax.cli.temporal import detect, propose, train
from bsn_jax.data.files import as_path
from bsn_jax.data.outputs import check_new_folder
from bsn_jax.data.synthetic import write_synthetic
from bsn_jax.media.clips import INSTALL, has_video_extra

log = logging.getLogger(__name__)


@command(
    Flag("workdir", "A new folder for the data and the run. Without it, a temporary one."),
    switch("video", "Renders videos, given the `video` extra. --novideo makes up features.", True),
    switch("overwrite", "Lets the demo write into a folder that is not empty."),
)
def demo(values: Values) -> None:
    """Trains, finds and scores on a small synthetic data set, and ends with its report."""
    workdir = as_path(values.workdir or tempfile.mkdtemp(prefix="bsn-demo-"))
    check_new_folder(workdir, values.overwrite)
    data, proposals, page = workdir / "data", workdir / "proposals.json", workdir / "report.html"
    print(f"The data in {data} is synthetic: its scores say nothing about real video.", flush=True)
    if values.video and has_video_extra():
        from bsn_jax.media.rendering import render_dataset

        render_dataset(data, training=10, validation=4, seconds=45)
        source = f"--videos={data}/videos"
        settings, player = ["--set=encoder.size=128"], [source]
    else:
        if values.video:
            log.info("This runs on features, as the `video` extra is missing. %s", INSTALL)
        write_synthetic(data)
        source, settings, player = f"--features={data}/features", [], []
    truth, curves = f"--annotations={data / 'annotations.json'}", workdir / "curves"
    scored, force = [truth, "--subset=validation"], ["--overwrite"] * values.overwrite
    outputs = f"--output={proposals}", f"--curves_output={curves}"
    _show_and_run(
        train, truth, source, f"--workdir={workdir}", "--eval_subset=none", *settings, *force
    )
    _show_and_run(propose, f"--model={workdir}", source, *scored, *outputs, *force)
    events = workdir / "events.csv"
    _show_and_run(detect, f"--model={workdir}", source, *scored, f"--output={events}", *force)
    scored += [f"--results={events}", "--budget=fixed"]
    _show_and_run(evaluate, *scored)
    _show_and_run(report, *scored, *player, f"--curves={curves}", f"--output={page}", *force)
    print(f"Open {page} in a browser.")


def _show_and_run(step: Command, *arguments: str) -> None:
    log.info("\n$ bsn %s %s", step.function.__name__, shlex.join(arguments))
    step.run(list(arguments))
