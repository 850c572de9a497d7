"""Finds the segments in which something happens, with a trained model."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from absl import flags

from bsn_jax.cli import cluster, inference
from bsn_jax.cli.command import check_empty, optional_path
from bsn_jax.data.features.curves import write_curves
from bsn_jax.data.features.reading import Reader
from bsn_jax.data.features.sequences import FeatureSequence
from bsn_jax.data.files import AnyPath
from bsn_jax.data.results.writing import Results, file_name


def define_flags(values: flags.FlagValues) -> None:
    inference.define_flags(values, __name__)
    text = "A new folder, for a CSV file with TEM's curves of each video."
    flags.DEFINE_string("curves_output", None, text, flag_values=values)


def run(values: flags.FlagValues) -> None:
    folder = optional_path(values, "curves_output")
    if folder:
        check_empty(folder)
    with cluster.running(values), tempfile.TemporaryDirectory() as scratch:
        settings = "suppression.", "max_candidates", "precision"
        model, reader = inference.prepare(values, settings, Path(scratch) if folder else None)

        def propose(videos: Iterable[FeatureSequence]) -> Results:
            return model.propose_all(videos, values.max_proposals)

        inference.write(values, reader, model, propose)
        if folder:
            _write_all_curves(folder, model, reader)
        reader.settle(values.skip_bad)


def _write_all_curves(folder: AnyPath, model: Any, reader: Reader) -> None:
    from bsn_jax.training import hosts

    def curves_of(names: Any) -> Iterable[Any]:
        return model.curves_of_all(reader.stream(names, model.channels, model.encoder))

    for name, curves, seconds, duration in hosts.in_rounds(curves_of, list(reader.timings)):
        if hosts.is_first():
            whole = duration * (reader.timings[name].covered or 1)
            write_curves(folder / f"{file_name(name)}.csv", curves, seconds / whole)
