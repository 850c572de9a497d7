"""Scores the default on DeepLabCut's tables, as they are and turned, moved, scaled and swapped.

python -m benchmarks.poses --dataset=rats --workdir=DIR [--seeds=3] -- [flags of bsn train]
"""

import csv
import os
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import bsn_jax
from benchmarks.measuring import bsn, seconds
from bsn_jax import Dataset

_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_DATASET = flags.DEFINE_string("dataset", "rats", "A folder in there, with `poses/`.")
_WORKDIR = flags.DEFINE_string("workdir", None, "For the runs and the copies.", required=True)
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many trainings.", 1)
_HEADER_LINES = 4
_TURN, _SCALE, _SHIFT = 2.0, 0.6, (900, 400)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    bsn_jax.enable_cache()
    if not _DATA.value:
        raise app.UsageError("Give --data, or set BSN_DATA.", exitcode=2)
    folder, copies = Path(_DATA.value, _DATASET.value), Path(_WORKDIR.value, "copies")
    copies.mkdir(parents=True, exist_ok=True)
    for path in (folder / "poses").glob("*.csv"):
        _write_disturbed(path, copies / path.name)
    runs = [_run(folder, copies, seed, argv[1:]) for seed in range(_SEEDS.value)]
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"  {name:28}{np.mean(values):7.2f}   ({', '.join(f'{v:.2f}' for v in values)})")


def _run(folder: Path, copies: Path, seed: int, more: list[str]) -> dict[str, float]:
    truth, run = folder / "annotations.json", Path(_WORKDIR.value, str(seed))
    data = f"--annotations={truth}", f"--features={folder}/poses", "--eval_subset=none"
    train = "train", *data, f"--workdir={run}", f"--seed={seed}", *more
    figures, model = {"train, s": seconds(lambda: bsn(*train))}, bsn_jax.load(run)
    for name, poses in (("disturbed", copies), ("as they are", folder / "poses")):
        scored = Dataset.open(truth, poses).subset("validation")
        scores = bsn_jax.evaluate(scored, model.detect_all(scored))
        by_class = {key: value for key, value in scores.items() if key.startswith("F1/")}
        figures[f"F1, {name}"] = scores["F1@0.5"]
        figures[f"class mean, {name}"] = float(np.mean([*by_class.values()]))
    return figures | by_class


def _write_disturbed(source: Path, path: Path) -> None:
    """Writes the table as another camera would give it, with the animals in reverse order."""
    rows = list(csv.reader(source.read_text().splitlines()))
    header, animals = rows[:_HEADER_LINES], len(set(rows[1][1:]))
    values = np.array([[float(cell or "nan") for cell in row] for row in rows[_HEADER_LINES:]])
    points = values[:, 1:].reshape(len(values), animals, -1, 3)[:, ::-1].copy()
    turned = (points[..., 0] + 1j * points[..., 1]) * _SCALE * np.exp(1j * _TURN) + complex(*_SHIFT)
    points[..., 0], points[..., 1] = turned.real, turned.imag
    table = np.column_stack([values[:, 0], points.reshape(len(values), -1)])
    np.savetxt(path, table, "%.6g", ",", header="\n".join(map(",".join, header)), comments="")


if __name__ == "__main__":
    app.run(main)
