"""Turns PyTorch checkpoints of BSN, the authors' or mmaction2's, into a run."""

import functools
import logging

from absl import flags

from bsn_jax.cli.command import optional_path, required_path

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    text("pem", None, "PEM's checkpoint.")
    text("tem", None, "TEM's checkpoint. Without it, the model takes --curves.")
    text("workdir", None, "The run folder to create.")


def run(values: flags.FlagValues) -> None:
    pem, workdir = required_path(values, "pem"), required_path(values, "workdir")

    from bsn_jax.temporal import runs
    from bsn_jax.temporal.paper.importing import import_model
    from bsn_jax.training.run import check_free

    check_free(workdir)
    model = import_model(pem, optional_path(values, "tem"))
    runs.save(model, workdir)
    log.info(
        "Saved a model that takes %s of %d channels in %s.",
        model.input_kind,
        model.channels,
        workdir,
    )
