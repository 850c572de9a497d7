"""Finds the segments in which something happens, with a trained model."""

import functools
import logging

from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.cli.command import check_not_an_input, optional_path, required_path
from bsn_jax.data.results import write_results
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)

_INFERENCE_SETTINGS = ("suppression.", "max_candidates")


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    text("model", None, "A run folder, from `bsn train`.")
    text("output", None, "The JSON file to write.")
    text("annotations", None, "Names the videos, and gives their durations.")
    text("subset", None, "Only these videos of the annotations.")
    flags.DEFINE_integer("max_proposals", 100, "Rows for a video.", 1, 10**6, flag_values=values)
    inputs.define_source_flags(values, __name__)
    inputs.define_timing_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    folder, output = required_path(values, "model"), required_path(values, "output")
    source = inputs.source(values)
    check_not_an_input(
        output, source.path, optional_path(values, "annotations"), folder / "run.json"
    )
    timings, changes = inputs.timings(values, source), inputs.setting_changes(values)

    from bsn_jax.temporal.runs import load

    model = load(folder)
    model = model.replace(config=model.config.updated(changes))
    if fixed := [key for key in changes if not key.startswith(_INFERENCE_SETTINGS)]:
        raise InputError(
            f"{fixed[0]} was fixed by training. Here --set takes: "
            f"{', '.join(k for k in model.config.flat() if k.startswith(_INFERENCE_SETTINGS))}."
        )
    if source.kind == "curves":
        model = model.without_tem()
    elif model.takes == "curves":
        raise InputError(f"{folder} was trained on curves, so it has no TEM. Give --curves.")
    videos = source.read(timings, model.channels)
    write_results(output, model.propose_all(videos, values.max_proposals))
    log.info("Wrote the proposals of %d videos to %s.", len(timings), output)
