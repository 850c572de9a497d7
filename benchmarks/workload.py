"""Clips of ActivityNet's size and recordings of HAPT's. Generated ones say nothing of accuracy."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bsn_jax import Dataset, Model, Result, get_config, train
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.temporal.predict.predictor import Predictor, Query
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.fitting import fit_model

STEPS, CHANNELS = 100, 400
STRIDE = 0.4
"""The seconds in a snippet of the recordings."""
_BRIEF_TRAINING: dict[str, dict[str, float]] = {
    "activitynet_release": {"tem.schedule.epochs": 3, "pem.schedule.epochs": 5},
    "activitynet_paper": {"tem.schedule.epochs": 3, "pem.schedule.epochs": 2},
    "default": {
        "grid.steps": 150,
        "grid.prior_steps": 300,
        "grid.held_out": 0.0,
        "rescale_to": 128,
    },
}


@dataclasses.dataclass(frozen=True)
class Workload:
    data: Path | None
    """The folder of public data sets. Without it, the annotations are random too."""
    scratch: Path
    count: int
    peer_count: int
    objects: Path | None = None
    """The run folder of an object detector."""

    @functools.cached_property
    def videos(self) -> list[Video]:
        if self.data:
            annotations = Dataset.open(self.data / "activitynet" / "anet_anno_action.json")
            return annotations.subset("validation").videos[: self.count]
        segments = np.sort(np.random.default_rng(0).uniform(0, 100, (self.count, 2, 2)))
        timing = Timing(100.0)
        return [Video(f"v{i}", "validation", timing, s, ("", "")) for i, s in enumerate(segments)]

    @functools.cached_property
    def curves(self) -> np.ndarray:
        """Bumps at the instances and their boundaries, under smoothed noise."""
        rng, steps = np.random.default_rng(0), np.arange(STEPS)[:, None] + 0.5
        signal = []
        for video in self.videos:
            starts, ends = _instances(video).T
            width = np.maximum((ends - starts) / 10, 1.5)
            bumps = [np.exp(-(((steps - at) / width) ** 2)) for at in (starts, ends)]
            signal.append(np.max([(steps > starts) & (steps < ends), *bumps], axis=2).T)
        noise = rng.normal(size=(len(signal), STEPS + 2, 3))
        smooth = (noise[:, :-2] + 2 * noise[:, 1:-1] + noise[:, 2:]) / 4
        return (1 / (1 + np.exp(1.2 - 2.7 * np.array(signal) - smooth))).astype("f").round(6)

    @functools.cached_property
    def curve_folder(self) -> Path:
        folder, edges = self.scratch / "curves", np.arange(STEPS + 1)[:, None] / STEPS
        folder.mkdir()
        for video, curves in zip(self.videos, self.curves, strict=True):
            table, header = np.hstack([curves, edges[:-1], edges[1:]]), "action,start,end,xmin,xmax"
            np.savetxt(folder / f"{video.id}.csv", table, "%.6f", ",", header=header, comments="")
        return folder

    @functools.cached_property
    def annotation_file(self) -> Path:
        database = {video.id: {"duration": video.timing.duration} for video in self.videos}
        (path := self.scratch / "annotations.json").write_text(json.dumps({"database": database}))
        return path

    @property
    def is_small(self) -> bool:
        """Whether this run only checks that the benchmark works."""
        return self.count <= 16

    @functools.cached_property
    def recordings(self) -> Dataset:
        """HAPT or, without the public data, as many generated recordings of its size."""
        if self.data:
            return Dataset.open(self.data / "hapt/annotations.json", self.data / "hapt/features")
        rng, features, annotations = np.random.default_rng(0), {}, dict[str, list[Any]]()
        patterns = rng.normal(0, 0.5, (12, 60))
        for name in map(str, range(8 if self.is_small else 48)):
            edges = np.cumsum(rng.integers([0, 8], [30, 60], (20, 2)))
            labels = rng.integers(len(patterns), size=20)
            features[name], annotations[name] = rng.normal(size=(edges[-1], 60)), []
            for (start, end), label in zip(edges.reshape(-1, 2), labels, strict=True):
                features[name][start:end] += patterns[label]
                annotations[name].append((STRIDE * start, STRIDE * end, str(label)))
        subsets = {name: "training" if int(name) % 4 else "validation" for name in features}
        return Dataset.from_arrays(features, annotations, subsets=subsets, snippet_seconds=STRIDE)

    @functools.cached_property
    def recording_model(self) -> Model:
        brief = {"grid.steps": 40, "grid.prior_steps": 50} if self.is_small else {}
        return train(self.recordings.subset("training"), get_config().updated(brief))

    def recording(self, snippets: int) -> np.ndarray:
        """Joins and repeats the recordings that are not trained on, up to this length."""
        videos = self.recordings.subset("validation").reader().scan()[0].values()
        rows = np.concatenate([video.values[:] for video in videos])
        return np.resize(rows, (snippets, rows.shape[1]))

    def examples(self, count: int, curves: bool = False) -> list[Example]:
        """Makes `count` videos, repeated if need be. Features mix the curves with noise."""
        rng, examples = np.random.default_rng(1), []
        mixing = rng.normal(0, 0.3, (3, CHANNELS)).astype("f")
        for index in range(count):
            video, values = self.videos[index % self.count], self.curves[index % self.count]
            if not curves:
                values = values @ mixing + rng.standard_normal((STEPS, CHANNELS), "f") / 2
            duration = float(video.timing.duration or 0)
            instances = _instances(video).clip(0, STEPS)
            instances = instances[instances[:, 1] > instances[:, 0]]
            timeline, labels = Timeline(duration / STEPS, duration), ("",) * len(instances)
            name = video.id if index < self.count else f"{video.id} {index}"
            examples.append(Example(name, values, timeline, instances, labels))
        return examples

    @functools.cache  # noqa: B019 (there is one workload, for the life of the process)
    def model(self, recipe: str) -> Model:
        """Briefly trained, since the number of candidates and picks depends on the weights."""
        config = get_config(recipe).updated(_BRIEF_TRAINING[recipe])
        if self.is_small and recipe == "default":
            config = config.updated({"grid.steps": 10})
        return fit_model(config, self.examples(min(self.count, 256)), "features")


def proposals_of(model: Model, videos: Sequence[FeatureSequence], count: int) -> dict[str, Result]:
    """Does the work of `propose_all` that comes after reading the videos."""
    predictor = Predictor(model.network, model.metadata, [Query("proposals", count)])
    return {video.id: result for video, [result], _ in predictor.predict(videos, len(videos))}


def _instances(video: Video) -> np.ndarray:
    return video.segments * (STEPS / (video.timing.duration or 1))
