"""Finds the segments in which something happens, with a trained model."""

import logging

from absl import flags

from bsn_jax.cli import inference
from bsn_jax.data.results import write_results

log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    inference.define_flags(values, __name__)


def run(values: flags.FlagValues) -> None:
    job = inference.Job.from_flags(values)
    model = job.load_model(settings=("suppression.", "max_candidates", "precision"))
    videos = job.source.read(job.timings, model.channels)
    write_results(job.output, model.propose_all(videos, values.max_proposals))
    log.info("Wrote the proposals of %d videos to %s.", len(job.timings), job.output)
