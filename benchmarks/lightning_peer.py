"""Trains lightning-action, which labels each frame, and scores its runs of frames as events."""

import contextlib
import io
import itertools
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measuring import seconds
from bsn_jax import Dataset, Result, evaluate

_SEQUENCE = 500
_SMOOTHINGS = 1, 3, 5, 9, 15, 25, 45
"""The widths of the moving averages that hindsight chooses from, in snippets."""
_CUTS = np.arange(0, 0.95, 0.1)

CONFIGS: dict[str, dict[str, Any]] = {
    "example": {"head": "temporalmlp", "units": 256, "layers": 2, "batch": 32},
    "fastest": {"head": "dtcn", "units": 32, "layers": 4, "batch": 8},
}
"""The first is the package's example. The second was the best and fastest of those we tried."""


class Trial(NamedTuple):
    seconds: float
    """Its training alone, without imports."""
    f1: float
    best_f1: float
    """With the smoothing and the cut that hindsight would choose."""


def lightning_action(data: Dataset, name: str, scratch: Path) -> Trial:
    import torch
    from lightning_action.models.segmenter import Segmenter
    from lightning_action.train import train

    training, scored = data.subset("training"), data.subset("validation")
    classes = sorted({label for video in training.videos for label in video.labels})
    config = _config(CONFIGS[name], scratch / "data", _write(training, classes, scratch / "data"))
    config["model"]["output_size"] = len(classes) + 1
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()):
        model = Segmenter(config)
        total = seconds(lambda: train(config, model, scratch / name))
    chances, sequences = {}, scored.reader().scan()[0]
    for video in sequences.values():
        values = video.values[:]
        # As in its training, each recording is standardised alone.
        values = (values - values.mean(axis=0)) / np.where((std := values.std(axis=0)) > 0, std, 1)
        with torch.inference_mode():
            chances[video.id] = model.eval()(torch.tensor(values[None]))["probabilities"][0].numpy()

    def f1(width: int, cut: float) -> float:
        results = {}
        for video in sequences.values():
            runs = _runs(chances[video.id], width, classes)
            results[video.id] = runs._replace(segments=video.timeline.to_seconds(runs.segments))
        return evaluate(scored, {k: r.at_least(cut) for k, r in results.items()})["F1@0.5"]

    return Trial(total, f1(1, 0), max(itertools.starmap(f1, itertools.product(_SMOOTHINGS, _CUTS))))


def _write(data: Dataset, classes: list[str], folder: Path) -> int:
    """Writes its tables of features and labels, and returns the number of channels."""
    sequences = data.reader().scan()[0]
    for video in data.videos:
        values = sequences[video.id].values[:]
        labels, centres = np.zeros(len(values), int), np.arange(len(values)) + 0.5
        instances = sequences[video.id].timeline.to_snippets(video.segments)
        for (start, end), label in zip(instances, video.labels, strict=True):
            labels[(start <= centres) & (centres < end)] = 1 + classes.index(label)
        # It drops what is left after the last whole sequence, and fails on a recording of one.
        size = max(-(-len(values) // _SEQUENCE), 2) * _SEQUENCE
        for kind, table in (("features", values), ("labels", np.eye(len(classes) + 1)[labels])):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            rows = np.column_stack([np.arange(size), np.resize(table, (size, table.shape[1]))])
            header = ",".join(["", *(f"c{index}" for index in range(table.shape[1]))])
            np.savetxt(
                folder / kind / f"{video.id}.csv", rows, "%g", ",", header=header, comments=""
            )
    return int(values.shape[1])


def _config(choices: dict[str, Any], folder: Path, channels: int) -> dict[str, Any]:
    return {
        "data": {"data_path": str(folder), "input_dir": "features"},
        "model": {
            "input_size": channels,
            "head": choices["head"],
            "num_hid_units": choices["units"],
            "num_layers": choices["layers"],
            "num_lags": 2,
        },
        "optimizer": {"type": "Adam", "lr": 1e-3, "wd": 1e-4, "scheduler": "cosine"},
        "training": {
            "num_epochs": 100,
            "batch_size": choices["batch"],
            "sequence_length": _SEQUENCE,
            "num_workers": 1,
            "progress_bar": False,
            "model_summary": False,
        },
    }


def _runs(chances: np.ndarray, width: int, classes: list[str]) -> Result:
    """Makes an event, in snippets, of each run of frames with one likeliest class."""
    padded = np.pad(chances, ((width // 2,) * 2, (0, 0)), "edge")
    smooth = np.lib.stride_tricks.sliding_window_view(padded, width, axis=0).mean(axis=2)
    best = smooth.argmax(axis=1)
    edges = np.flatnonzero(np.diff(best, prepend=-1, append=-1))
    runs = np.column_stack([edges[:-1], edges[1:]])
    runs = runs[best[runs[:, 0]] > 0]
    scores = np.array([smooth[start:end, best[start]].mean() for start, end in runs])
    return Result(runs.astype(float), scores, tuple(classes[best[start] - 1] for start, _ in runs))
