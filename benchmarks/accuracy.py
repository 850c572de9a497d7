"""Trains with the commands that users run, and prints the mean figures over several seeds.

python -m benchmarks.accuracy --dataset=hapt [--held_out] [--seeds=3] -- [flags of bsn train]
"""

import contextlib
import io
import json
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from absl import app, flags, logging

from benchmarks.events import event_figures
from bsn_jax import Dataset, load
from bsn_jax.cli.main import main as bsn

_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_DATASET = flags.DEFINE_string("dataset", None, "A folder in there.", required=True)
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many trainings.", 1)
_HELD_OUT = flags.DEFINE_bool(
    "held_out", False, "Scores a quarter of the training subset instead, another for each seed."
)
_VIDEOS = flags.DEFINE_integer("videos", None, "Trains on only this many videos.", 1)
_CHANNELS = flags.DEFINE_integer("channels", None, "Widens the features by a random layer.", 1)
_PARENTS = flags.DEFINE_bool("parents", False, "Adds two wider labels to each of HAPT's instances.")
_FIRST_SEED = flags.DEFINE_integer("first_seed", 0, "That of the first training.", 0)
_KEEP = flags.DEFINE_string(
    "keep", None, "A folder that keeps the runs, in place of temporary ones."
)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    if not _DATA.value:
        raise app.UsageError("Give --data, or set BSN_DATA.", exitcode=2)
    seeds = range(_FIRST_SEED.value, _FIRST_SEED.value + _SEEDS.value)
    runs = [_run(Path(_DATA.value, _DATASET.value), seed, argv[1:]) for seed in seeds]
    print(_DATASET.value, *argv[1:], f"({'held out' if _HELD_OUT.value else 'scored subset'})")
    for name in (name for name in runs[0] if "/" not in name or name.startswith("blind/")):
        values = [run[name] for run in runs]
        print(f"  {name:18}{np.mean(values):7.2f}   ({', '.join(f'{v:.2f}' for v in values)})")


def _run(folder: Path, seed: int, more: list[str]) -> dict[str, float]:
    database = json.loads((folder / "annotations.json").read_text())["database"]
    subsets = {video["subset"] for video in database.values()}
    trained = "training" if "training" in subsets else "validation"
    [scored] = subsets - {trained}
    if _HELD_OUT.value:
        database = {k: video for k, video in sorted(database.items()) if video["subset"] == trained}
        # Neighbouring ids often show the same person, so they stay together in runs of four.
        for index, video in enumerate(database.values()):
            video["subset"] = scored if index // 4 % 4 == seed % 4 else trained
    kind = "curves" if (folder / "curves").exists() else "features"
    if _VIDEOS.value:
        names = [name for name, video in database.items() if video["subset"] == trained]
        for name in np.random.default_rng(seed).permutation(names)[_VIDEOS.value :]:
            del database[name]
    for video in database.values() if _PARENTS.value else ():
        rows = video["annotations"]
        video["annotations"] = rows + [
            row | {"label": k} for row in rows for k in _parents(row["label"])
        ]
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
        run = f"{_KEEP.value}/{seed}" if _KEEP.value else run
        Path(run).mkdir(parents=True, exist_ok=True)
        inputs = _widened(folder / kind, database, Path(run)) if _CHANNELS.value else folder / kind
        Path(run, "annotations.json").write_text(json.dumps({"database": database}))
        data = [f"--annotations={run}/annotations.json", f"--{kind}={inputs}"]
        began = time.monotonic()
        bsn(["train", *data, f"--subset={trained}", f"--workdir={run}", f"--seed={seed}", *more])
        figures = {"seconds": time.monotonic() - began}
        figures |= json.loads(Path(run, "metrics.json").read_text())
        truth_set = Dataset.open(f"{run}/annotations.json", **{kind: inputs})  # type: ignore[arg-type]
        figures |= event_figures(load(run), truth_set.subset(scored))
        if (scores := folder / "class_scores.json").exists() and not _HELD_OUT.value:
            found = [
                f"--class_scores={scores}",
                "--max_proposals=200",
                f"--output={run}/found.json",
            ]
            bsn(["detect", f"--model={run}", *data, f"--subset={scored}", *found])
            truth = [f"--annotations={folder}/original/thumos_gt.json", "--protocol=thumos14"]
            truth.append(f"--subset={scored}")
            bsn(["evaluate", *truth, f"--results={run}/found.json", f"--output={run}/map.json"])
            figures["mAP"] = json.loads(Path(run, "map.json").read_text())["mAP"]
    return figures


def _parents(label: str) -> tuple[str, str]:
    kind = "transition" if "_to_" in label else "gait" if "walking" in label else "posture"
    return kind, "still" if kind == "posture" else "moving"


def _widened(features: Path, names: Iterable[str], run: Path) -> Path:
    """The same information in many sparse, noisy channels, as a ReLU network's last layer has."""
    (folder := run / "wide").mkdir()
    arrays = {name: np.load(features / f"{name}.npy").astype("f") for name in names}
    rows, rng = np.concatenate(list(arrays.values())), np.random.default_rng(0)
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    layer = rng.normal(0, rows.shape[1] ** -0.5, (rows.shape[1], _CHANNELS.value or 0))
    for name, values in arrays.items():
        wide = rng.normal((values - mean) / deviation @ layer, 0.5)
        np.save(folder / f"{name}.npy", np.maximum(wide, 0).astype(np.float16))
    return folder


if __name__ == "__main__":
    app.run(main)
