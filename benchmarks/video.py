"""Scores the default from real videos to events, with the commands that users run.

python -m benchmarks.video --dataset=golf --workdir=DIR [--seeds=3] -- [flags of bsn train]
"""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import bsn_jax
from benchmarks.events import event_figures
from benchmarks.measuring import bsn
from bsn_jax import Dataset, Model, Result
from bsn_jax.caching import enable_cache
from bsn_jax.media.decoding import Frame, declared_size, read_frames
from bsn_jax.media.writing import video_writer

_DATA = flags.DEFINE_string("data", os.environ.get("BSN_DATA"), "The folder of public data sets.")
_DATASET = flags.DEFINE_string("dataset", None, "A folder in there.", required=True)
_WORKDIR = flags.DEFINE_string("workdir", None, "For the runs and their features.", required=True)
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many trainings.", 1)
_COPIES = flags.DEFINE_string("copies", None, "Disturbed copies of the videos, as KIND__ID.mp4.")
_SHOWN = "F1@0.5", "precision@0.5", "recall@0.5", "mAP"
_LONGEST_JOINED_CLIP = 30
"""Seconds. Longer videos are recordings already, and are not joined."""


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    enable_cache()
    if not _DATA.value:
        raise app.UsageError("Give --data, or set BSN_DATA.", exitcode=2)
    runs = [_run(Path(_DATA.value), seed, argv[1:]) for seed in range(_SEEDS.value)]
    print(_DATASET.value, *argv[1:])
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"  {name:24}{np.mean(values):7.2f}   ({', '.join(f'{v:.2f}' for v in values)})")


def _run(root: Path, seed: int, more: list[str]) -> dict[str, float]:
    folder, work = root / _DATASET.value, Path(_WORKDIR.value)
    run, truth, videos = work / str(seed), folder / "annotations.json", folder / "videos"
    if seed and not run.exists():  # Unless they are fine-tuned, all seeds have the same features.
        shutil.copytree(work / "0/features", run / "features")
    data = f"--annotations={truth}", f"--videos={videos}"
    bsn("train", *data, f"--workdir={run}", f"--seed={seed}", *more)
    model, metrics = bsn_jax.load(run), json.loads((run / "metrics.json").read_text())
    scored = Dataset.open(truth, run / "features").subset("validation")
    figures = {name: metrics[name] for name in _SHOWN} | event_figures(model, scored)
    clips = Dataset.open(truth, videos=videos).subset("validation")
    if max(video.timing.duration or 0 for video in clips.videos) < _LONGEST_JOINED_CLIP:
        long = _joined(clips, work / "joined.mp4")
        figures["F1, joined"] = bsn_jax.evaluate(long, model.detect_all(long))["F1@0.5"]
    else:
        figures |= _side_by_side(model, clips, work / "pairs")
    if _COPIES.value:
        figures |= _on_copies(model, clips, Path(_COPIES.value), work / "copies")
    black = Dataset.from_arrays(
        {"a": np.zeros((1000, 240, 320, 3), np.uint8)}, kind="videos", fps=25
    )
    figures["events, black"] = _events(model, black)
    for name in ("uneventful", "clips", "shots"):
        figures[f"events, {name}"] = _events(model, Dataset.open(videos=root / name))
    return figures


def _events(model: Model, data: Dataset) -> int:
    return sum(len(result.scores) for result in model.detect_all(data).values())


def _on_copies(model: Model, data: Dataset, folder: Path, kept: Path) -> dict[str, float]:
    """Scores each kind of copy. The seeds share their features, if they share the encoder."""
    figures, encoder = {}, model.encoder.load()
    for kind in sorted({path.name.partition("__")[0] for path in folder.glob("*__*")}):
        paths = {name: folder / f"{kind}__{name}.mp4" for name in data.ids}
        copies = Dataset.from_arrays(paths, {v.id: v.rows() for v in data.videos}, kind="videos")
        copies = bsn_jax.extract(copies, kept / kind, encoder=encoder, overwrite=True)
        figures[f"F1, {kind}"] = bsn_jax.evaluate(copies, model.detect_all(copies))["F1@0.5"]
    return figures | {"F1, mean of the copies": float(np.mean([*figures.values()]))}


def _side_by_side(model: Model, data: Dataset, folder: Path) -> dict[str, float]:
    """Scores the videos as the regions of pairs. The shorter of two stands still at its end."""
    found: dict[str, Result] = {}
    for pair in zip(data.ids[::2], data.ids[1::2], strict=False):
        readers = [read_frames(data.clips[name]) for name in pair]
        width, height = declared_size(data.clips[pair[0]])
        if not (path := folder / f"{pair[0]}.mp4").exists():
            folder.mkdir(parents=True, exist_ok=True)
            with video_writer(path) as write:
                shown: list[Frame] = []
                for frames in itertools.zip_longest(*readers):
                    shown = [frame or shown[side] for side, frame in enumerate(frames)]
                    image = np.hstack([frame.rgb((width, height)) for frame in shown])
                    write(image, *max(frame[:2] for frame in shown))
        regions = {name: (n * width, 0, (n + 1) * width, height) for n, name in enumerate(pair)}
        results = model.detect_all(Dataset.open(videos=path, regions=regions))
        found |= {name: results[f"{pair[0]}@{name}"] for name in pair}
    return {"F1, side by side": bsn_jax.evaluate(data.select(found), found)["F1@0.5"]}


def _joined(data: Dataset, path: Path) -> Dataset:
    """Writes all the videos end to end into one file, and returns it with their annotations."""
    rows, begin = [], 0.0
    with video_writer(path) as write:
        for video in data.videos:
            rows += [(begin + start, begin + end, label) for start, end, label in video.rows()]
            for frame in read_frames(data.clips[video.id]):
                write(frame.rgb(None), begin + frame.start, begin + frame.end)
            begin += frame.end
    return Dataset.from_arrays({"joined": path}, {"joined": rows}, kind="videos")


if __name__ == "__main__":
    app.run(main)
