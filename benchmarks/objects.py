"""The object detector's accuracy: python -m benchmarks.objects --workdir=DIR"""

import json
import os
import time
from pathlib import Path

from absl import app, flags

from benchmarks.measuring import bsn
from bsn_jax.data.boxes import read_boxes

_WORKDIR = flags.DEFINE_string("workdir", None, "For the runs and their results.", required=True)
_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_CONFIG = flags.DEFINE_string("config", "default", "The recipe.")
CLASSES = "--classes=aeroplane,bird,boat,car,cat,cow,dog,horse,motorbike,train"
_ON_CLIPS = {
    "clips": [],
    "clips_ranked": ["--ranked"],
    "clips_frame_by_frame": ["--set=tracking.enabled=false"],
}


def main(_: list[str]) -> None:
    folder, data = Path(_WORKDIR.value), Path(_DATA.value or ".")
    voc, clips = f"--voc={data}/voc", data / "clips"
    began = time.monotonic()
    recipe = f"--config={_CONFIG.value}", "--eval_subset=none"
    bsn("objects", "train", voc, CLASSES, f"--workdir={folder}/run", *recipe)
    print(f"training: {time.monotonic() - began:.0f} s", flush=True)
    val = [voc, "--subset=val"]
    score(folder, "voc", ["detect", *val], [*val, CLASSES])
    score(folder, "voc_ranked", ["detect", *val, "--ranked"], [*val, CLASSES])
    for name, more in _ON_CLIPS.items():
        score(folder, name, ["detect", f"--videos={clips}", *more], [f"--boxes={clips}/boxes.csv"])
    empty = folder / "uneventful.csv"
    bsn(
        "objects",
        "detect",
        f"--model={folder}/run",
        f"--videos={data}/uneventful",
        f"--output={empty}",
    )
    print(f"uneventful: {sum(len(boxes.frames) for boxes in read_boxes(empty).values())} boxes")


def score(folder: Path, name: str, command: list[str], truth: list[str]) -> None:
    """Runs a command with the trained detector, and prints the figures of its results."""
    results, metrics, began = folder / f"{name}.csv", folder / f"{name}.json", time.monotonic()
    bsn("objects", *command, f"--model={folder}/run", f"--output={results}")
    elapsed = time.monotonic() - began
    bsn("objects", "evaluate", *truth, f"--results={results}", f"--output={metrics}")
    figures = json.loads(metrics.read_text())
    text = "  ".join(f"{key} {value:.1f}" for key, value in figures.items() if "/" not in key)
    print(f"{name}: {text}  in {elapsed:.0f} s", flush=True)


if __name__ == "__main__":
    app.run(main)
