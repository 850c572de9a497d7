"""Turns annotations and features into a TFDS data set, for --dataset."""

import logging

from absl import flags

from bsn_jax.cli import inputs
from bsn_jax.cli.check import read_checked
from bsn_jax.cli.command import required_path
from bsn_jax.data.dataset import write_dataset
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    inputs.define_data_flags(values, __name__)
    flags.DEFINE_string("output", None, "A new folder for the data set.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    output, data = required_path(values, "output"), inputs.Data.from_flags(values)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is not an empty folder. Choose another, or delete that one.")
    videos, source = data.timed(data.required_annotations().videos), data.required_source()
    if source.kind == "curves":
        raise InputError("A data set holds features. Curves are small enough to use as they are.")
    sequences, _ = read_checked(source, videos, values.skip_bad, memory=0)
    write_dataset(
        output, [video for video in videos if video.id in sequences], sequences, data.timing
    )
    log.info("Wrote %d videos to %s.", len(sequences), output)
