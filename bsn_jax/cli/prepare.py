"""Turns annotations and features into a TFDS data set, for --dataset."""

import logging

from absl import flags

from bsn_jax.cli import encoding, inputs
from bsn_jax.cli.check import read_checked
from bsn_jax.cli.command import check_empty, required_path
from bsn_jax.data.prepared import write_dataset
from bsn_jax.errors import InputError

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    inputs.define_data_flags(values, __name__)
    flags.DEFINE_string("output", None, "A new folder for the data set.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    output, data = required_path(values, "output"), inputs.Data.from_flags(values)
    check_empty(output)
    videos, source = data.timed(data.required_annotations().videos), data.required_source()
    if source.kind == "curves":
        raise InputError("A data set holds features. Curves are small enough to use as they are.")
    sequences, summaries = read_checked(source, videos, values.skip_bad, memory=0)
    videos = [video for video in videos if video.id in sequences]
    encoder = summaries[videos[0].id].encoder
    write_dataset(output, videos, sequences, data.timing, encoder)
    encoding.pass_on_encoder(source, encoder, output)
    log.info("Wrote %d videos to %s.", len(sequences), output)
