"""Finds and tracks the boxes that hold an object, without labels."""

from absl import flags

from bsn_jax.cli.objects import inference


def define_flags(values: flags.FlagValues) -> None:
    inference.define_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    inference.run(values, labelled=False)
