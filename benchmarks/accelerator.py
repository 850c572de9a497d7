"""All that matters on a GPU or TPU, in one table: python -m benchmarks.accelerator

It downloads nothing. Without --data, every input is generated.
"""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

from benchmarks import extraction, objects_speed
from benchmarks.measuring import Row, agree, seconds, warm
from benchmarks.table import print_table
from benchmarks.workload import STEPS, STRIDE, Workload, proposals_of
from bsn_jax import Model

_ROWS_PER_PUSH = 5


def clips(work: Workload) -> list[Row]:
    """Times proposals and events for a batch that is on the device, and proposals from NumPy."""
    examples, default = work.examples(work.count), work.model("default")
    features = jax.device_put(np.stack([example.values[:] for example in examples]))
    lengths = jax.device_put(np.full(len(examples), STEPS))

    def row(what: str, call: Callable[[], Any]) -> Row:
        total, compiling = warm(lambda: jax.block_until_ready(call()), 5)
        rate = f"{len(examples) / total:,.0f} videos/s"
        return Row(f"Clips, {what}", rate, total / len(examples), compiling=compiling)

    def on_device(method: Callable[..., Any], model: Model) -> Callable[[], Any]:
        mapped = jax.jit(jax.vmap(method, (None, 0, 0)))
        return functools.partial(mapped, jax.device_put(model), features, lengths)

    batched = on_device(Model.apply, default)
    from_numpy = functools.partial(proposals_of, default, examples, 100)
    rows = [
        row("proposals from the device", batched),
        row("events from the device", on_device(Model.apply_events, default)),
        row("proposals from and to NumPy", from_numpy),
    ]
    found = from_numpy()
    differences = abs(batched().scores[:, 0] - np.array([found[e.id].scores[0] for e in examples]))
    # An accelerator's matrix products have about three digits by default.
    agree("The best scores of the two ways", float(np.median(differences)), 1e-2)
    release = on_device(Model.apply, work.model("activitynet_release"))
    return [*rows, row("`activitynet_release`'s proposals from the device", release)]


def default_training(work: Workload) -> list[Row]:
    total = seconds(lambda: work.recording_model)
    data = "HAPT" if work.data else "generated recordings of HAPT's size"
    f1 = work.recording_model.facts.held_out["F1@0.5"]
    what = f"The default's training on {data}, with compiling"
    return [Row(what, f"{total:.0f} s; held-out F1 {f1:.0f}", total)]


def long_recordings(work: Workload) -> list[Row]:
    model, features = work.recording_model, work.recording(1000 if work.is_small else 250_000)
    rows = []
    for what, find in (("proposals", model.propose), ("events", model.detect)):
        total, compiling = warm(functools.partial(find, features, snippet_seconds=STRIDE))
        rate = f"{len(features) / total:,.0f} snippets/s"
        rows.append(
            Row(f"A recording of {len(features):,} snippets, {what}", rate, total, None, compiling)
        )
    stream = model.stream(snippet_seconds=STRIDE)
    stream.push(features[:1000])
    push, _ = warm(lambda: stream.push(features[:_ROWS_PER_PUSH]), 21)
    return [*rows, Row(f"A push of {_ROWS_PER_PUSH} rows", f"{1 / push:,.0f} a second", push)]


def tem_training(work: Workload) -> list[Row]:
    if not importlib.util.find_spec("torch"):
        return [Row("A TEM epoch, against bare PyTorch", "needs torch")]
    from benchmarks import networks

    return networks.tem_training(work)


def main(_: list[str]) -> None:
    parts = [default_training, long_recordings, clips, tem_training]
    parts += [extraction.encoder_throughput, objects_speed.objects_throughput]
    data = Path(flags.FLAGS.data).resolve() if flags.FLAGS.data else None
    with tempfile.TemporaryDirectory() as scratch:
        print_table(parts, Workload(data, Path(scratch), 16 if flags.FLAGS.small else 4728, 0))


if __name__ == "__main__":
    flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
    flags.DEFINE_bool("small", False, "Only checks that all parts run and agree, as on a CPU.")
    app.run(main)
