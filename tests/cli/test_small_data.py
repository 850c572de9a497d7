"""Training with few labels: no subsets, one recording, folds, and starting from a run."""

import json

import numpy as np
import pytest

import bsn_jax
from benchmarks.events import joined
from tests.helpers import arrays_of

pytestmark = pytest.mark.slow
SMALL = "tem.hidden=16 tem.dilations=[1,2] tem.window=64 max_duration=32 max_candidates=800"


def command(folder, features, annotations, steps=150):
    (folder / "features").mkdir(parents=True)
    for name in annotations:
        np.save(folder / "features" / name, features[name])
    rows = [f"{name},{a},{b},{k}\n" for name, own in annotations.items() for a, b, k in own]
    (folder / "labels.csv").write_text("".join(["video,start,end,label\n", *rows]))
    settings = [
        f"--set={s}" for s in (*SMALL.split(), f"grid.steps={steps}", "grid.prior_steps=60")
    ]
    data = f"--annotations={folder}/labels.csv", f"--features={folder}/features"
    return "train", *data, "--snippet_seconds=0.5", f"--workdir={folder}/run", *settings


def test_one_recording_of_one_class_is_held_out_by_time_and_in_folds(synthetic, bsn, tmp_path):
    features, annotations, _ = arrays_of(synthetic)
    long = joined(bsn_jax.Dataset.from_arrays(features, annotations, snippet_seconds=0.5))
    rows = [(*segment, "move") for segment in long.videos[0].segments]
    train = command(tmp_path, {"a": np.vstack(list(features.values()))}, {"a": rows})
    assert "expect a precision of" in bsn(*train).out
    assert json.loads((tmp_path / "run/metrics.json").read_text())["F1@0.5"] > 70
    found = bsn_jax.load(tmp_path / "run").detect(features["synthetic_003"])
    assert set(found.labels) == {"move"}
    printed = bsn(*train, "--folds=2")
    assert "trained already" in printed.err and "spread" in printed.out
    assert json.loads((tmp_path / "run/metrics.json").read_text())["spread/F1@0.5"] < 25


def test_a_run_goes_on_with_a_new_class(synthetic, bsn, refusal, tmp_path):
    features, annotations, _ = arrays_of(synthetic)
    names = list(annotations)
    two = {name: [row for row in annotations[name] if row[2] != "jump"] for name in names[:14]}
    bsn(*command(tmp_path / "first", features, two))
    more = command(
        tmp_path / "more", features, {name: annotations[name] for name in names[:20]}, 60
    )
    bsn(*more, f"--init={tmp_path}/first/run")
    model, unseen = bsn_jax.load(tmp_path / "more/run"), {n: annotations[n] for n in names[20:]}
    data = bsn_jax.Dataset.from_arrays(features, unseen)
    assert model.classes == ("jump", "throw", "wave")
    assert bsn_jax.evaluate(data, model.detect_all(data))["F1@0.5"] > 70
    again = *more, f"--init={tmp_path}/first/run", "--folds=2"
    assert "may have learned" in refusal(*again)
