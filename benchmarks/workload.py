"""Inputs of ActivityNet's size. They are generated, so they say nothing about accuracy."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np

from bsn_jax import Dataset, Model, get_config, train
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.temporal.train.corpus import Example
from bsn_jax.temporal.train.training import fit_model

STEPS, CHANNELS = 100, 400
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
    before: Path | None = None
    """A checkout of an earlier release, to compare with."""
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

    @functools.cached_property
    def hapt(self) -> Dataset:
        assert self.data
        return Dataset.open(self.data / "hapt/annotations.json", self.data / "hapt/features")

    @functools.cached_property
    def hapt_model(self) -> Model:
        return train(self.hapt.subset("training"))

    def examples(self, count: int, curves: bool = False) -> list[Example]:
        """So many videos, repeated if need be. Features are a mix of the curves, under noise."""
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
        return fit_model(config, self.examples(min(self.count, 256)), "features")


def _instances(video: Video) -> np.ndarray:
    return video.segments * (STEPS / (video.timing.duration or 1))
