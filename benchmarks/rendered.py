"""Scores the video pipeline on rendered videos: python -m benchmarks.rendered --workdir=DIR"""

import json
from pathlib import Path

from absl import app, flags

from benchmarks.measuring import bsn
from bsn_jax.video.rendering import render_dataset

_WORKDIR = flags.DEFINE_string("workdir", None, "For the videos and runs.", required=True)
_RUNS = {
    "default": [],
    "spatial": ["--set=encoder.streams=spatial"],
    "fine_tuned": ["--set=encoder.fine_tune=true", "--set=encoder.size=112"],
}
_TRAINING_FPS, _OTHER_FPS = 15, 25


def main(_: list[str]) -> None:
    folder = Path(_WORKDIR.value)
    data = {}
    for fps in (_TRAINING_FPS, _OTHER_FPS):
        if not (truth := folder / f"{fps}fps" / "annotations.json").exists():
            render_dataset(truth.parent, training=24, validation=8, seconds=30, fps=fps, seed=5)
        data[fps] = f"--annotations={truth}", f"--videos={truth.parent}/videos"
    for name, settings in _RUNS.items():
        bsn("train", *data[_TRAINING_FPS], f"--workdir={folder / name}", *settings)
        show(name, folder / name / "metrics.json")
    results, metrics = folder / "other_fps.json", folder / "other_fps_metrics.json"
    scored = data[_OTHER_FPS][0], "--subset=validation"
    bsn("propose", f"--model={folder}/default", *scored, data[_OTHER_FPS][1], f"--output={results}")
    bsn("evaluate", *scored, f"--results={results}", "--budget=fixed", f"--output={metrics}")
    show(f"default at {_OTHER_FPS} fps", metrics)


def show(name: str, metrics: Path) -> None:
    figures = json.loads(metrics.read_text())
    keys = [key for key in ("AR@10", "AUC", "mAP", "blind/AR@10") if key in figures]
    print(f"{name}: " + "  ".join(f"{key} {figures[key]:.1f}" for key in keys), flush=True)


if __name__ == "__main__":
    app.run(main)
