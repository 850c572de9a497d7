"""Scores the default on point events, and times it beside the same events widened to segments.

python -m benchmarks.points --dataset=beats --tolerance=0.05 --workdir=DIR [--seeds=3] [--timed]
"""

import collections
import importlib.util
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging

import bsn_jax
from benchmarks.measuring import bsn, python_process
from bsn_jax import Dataset, Model
from bsn_jax.metrics.events import judged_rows

_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_DATASET = flags.DEFINE_string("dataset", None, "A folder in there.", required=True)
_WORKDIR = flags.DEFINE_string("workdir", None, "For the runs and their features.", required=True)
_TOLERANCE = flags.DEFINE_float("tolerance", 0.25, "For scoring. Training is not told of it.")
_ENDS_OF = flags.DEFINE_string("ends_of", None, "The ends of this class's segments are the points.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many trainings.", 0)
_TIMED = flags.DEFINE_bool("timed", False, "Also times `train` and `detect`, with a cold cache.")

Rows = list[dict[str, Any]]


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    bsn_jax.enable_cache()
    if not _DATA.value:
        raise app.UsageError("Give --data, or set BSN_DATA.", exitcode=2)
    trainings: dict[str, Callable[[Rows], Rows]] = {"points": _points}
    if _ENDS_OF.value:
        trainings |= {"segments": list, "both": lambda rows: rows + _points(rows)}
    figures = collections.defaultdict(list)
    for name, convert in trainings.items():
        for seed in range(_SEEDS.value):
            for key, value in _figures(_annotations(name, convert), seed).items():
                figures[f"{name}: {key}"].append(value)
    if _TIMED.value:
        for name, convert in (("points", _points), ("widened", _widened)):
            figures |= {f"{name}: {k}": [v] for k, v in _times(_annotations(name, convert)).items()}
    print(f"{_DATASET.value}, within {_TOLERANCE.value:g} s")
    for name, values in figures.items():
        print(f"  {name:36}{np.mean(values):7.2f}   ({', '.join(f'{v:.2f}' for v in values)})")


def _points(rows: Rows) -> Rows:
    if not _ENDS_OF.value:
        return rows
    ends = [row["segment"][1] for row in rows if row["label"] == _ENDS_OF.value]
    return [{"segment": [end, end], "label": "point"} for end in ends]


def _widened(rows: Rows) -> Rows:
    """Gives each point the tolerance on either side."""
    reach = np.array([-_TOLERANCE.value, _TOLERANCE.value])
    return [row | {"segment": (row["segment"] + reach).clip(0).tolist()} for row in _points(rows)]


def _annotations(name: str, convert: Callable[[Rows], Rows]) -> Path:
    content = json.loads((Path(str(_DATA.value), _DATASET.value) / "annotations.json").read_text())
    for video in content["database"].values():
        video["annotations"] = convert(video["annotations"])
    (path := Path(_WORKDIR.value, name, "annotations.json")).parent.mkdir(
        parents=True, exist_ok=True
    )
    path.write_text(json.dumps(content))
    return path


def _input() -> tuple[str, Path]:
    folder = Path(str(_DATA.value), _DATASET.value)
    kind = "videos" if (folder / "videos").exists() else "features"
    return kind, folder / kind


def _figures(truth: Path, seed: int) -> dict[str, float]:
    (kind, inputs), run = _input(), truth.with_name(str(seed))
    if kind == "videos" and seed and not run.exists():  # All seeds have the same features.
        shutil.copytree(truth.parent / "0/features", run / "features")
    bsn(
        "train",
        f"--annotations={truth}",
        f"--{kind}={inputs}",
        f"--workdir={run}",
        f"--seed={seed}",
    )
    model = bsn_jax.load(run)
    data = Dataset.open(truth, run / "features" if kind == "videos" else inputs).subset(
        "validation"
    )
    found, figures = model.detect_all(data), {}
    if segments := model.classes[: model.network.first_point_class]:
        figures["F1 of segments"] = bsn_jax.evaluate(data.of_classes(segments), found)["F1@0.5"]
    if not model.point_classes:
        return figures
    points = data.of_classes(model.point_classes)
    scores = bsn_jax.evaluate(points, found, tolerance=_TOLERANCE.value)
    figures |= {"F1 of points": scores["F1@0.5"], "error, ms": 1000 * scores["point_error"]}
    if not segments:
        figures["F1 without labels"] = _unlabelled_f1(data, {k: v[:2] for k, v in found.items()})
        figures["score less share right"] = _overconfidence(model, data)
    if kind == "features" and not seed and importlib.util.find_spec("wfdb"):
        figures["F1 of XQRS"] = _unlabelled_f1(data, _xqrs(data))
    return figures


def _unlabelled_f1(data: Dataset, found: dict[str, Any]) -> float:
    return bsn_jax.evaluate(data, found, tolerance=_TOLERANCE.value)["F1@0.5"]


def _overconfidence(model: Model, data: Dataset) -> float:
    """Compares the events' mean score with the share that is right at the model's tolerance."""
    labelled = len(model.classes) > 1
    scores, hits, _ = judged_rows(
        data.videos, model.detect_all(data), labelled, model.config.tolerance
    )
    return float(100 * (scores - hits).mean())


def _xqrs(data: Dataset) -> dict[str, Any]:
    """Runs wfdb's detector of heartbeats on the first channel, as its manual does."""
    from wfdb.processing import xqrs_detect

    found = {}
    for name, signal in data.reader().scan()[0].items():
        rate = 1 / signal.timeline.snippet_seconds
        times = xqrs_detect(signal.values[:][:, 0].astype(float), round(rate), verbose=False) / rate
        found[name] = np.column_stack([times, times]), np.ones(len(times))
    return found


def _times(truth: Path) -> dict[str, float]:
    (kind, inputs), folder = _input(), truth.with_name("timed")
    shutil.rmtree(folder, ignore_errors=True)
    data, run = (f"--annotations={truth}", f"--{kind}={inputs}"), folder / "run"
    commands = {
        "train": [f"--workdir={run}"],
        "detect": [f"--model={run}", "--subset=validation", f"--output={folder}/found.json"],
    }
    return {
        f"{name}, s": python_process(["-m", "bsn_jax", name, *data, *more], folder / "cache")[0]
        for name, more in commands.items()
    }


if __name__ == "__main__":
    app.run(main)
