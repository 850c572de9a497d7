"""Writes a model's whole inference function with jax.export."""

import functools
import logging

from absl import flags

from bsn_jax.cli.command import check_not_an_input, required_path
from bsn_jax.data.features.arrays import MAX_SNIPPETS
from bsn_jax.data.files import replacing

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    number = functools.partial(flags.DEFINE_integer, flag_values=values)
    text("model", None, "A run folder.")
    text("output", None, "The file to write.")
    number("max_proposals", 100, "Rows for a video.", 1, 10**6)
    number(
        "max_snippets", 4096, "The longest input. Shorter ones are padded to it.", 1, MAX_SNIPPETS
    )
    flags.DEFINE_bool("labels", False, "Exports detection instead.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    folder, output = required_path(values, "model"), required_path(values, "output")
    check_not_an_input(output, folder / "run.json", folder / "training.json")

    from bsn_jax.temporal.exporting import export_model
    from bsn_jax.temporal.runs import load

    program = export_model(load(folder), values.max_snippets, values.max_proposals, values.labels)
    with replacing(output) as scratch:
        scratch.write_bytes(program)
    log.info("Wrote %s. It takes up to %d snippets.", output, values.max_snippets)
