"""Very long videos, many different lengths, and one short file."""

import dataclasses
import statistics

import jax.monitoring
import numpy as np

from benchmarks.measuring import Row, python_process, warm
from benchmarks.workload import Workload
from bsn_jax import Model, get_config
from bsn_jax.data.annotations.activitynet import read_annotations
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.reading import read_all
from bsn_jax.data.features.sequences import FeatureSequence
from bsn_jax.data.features.sources import open_source
from bsn_jax.data.results.reading import Result
from bsn_jax.metrics.proposals import RECALL_THRESHOLDS
from bsn_jax.metrics.recall import match
from bsn_jax.temporal import runs
from bsn_jax.temporal.corpus import make_examples
from bsn_jax.temporal.training import train

_PER_REPEAT = 40


def long_recording(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("A HAPT recording, repeated", "needs --data")]
    annotations = read_annotations(work.data / "hapt" / "annotations.json")
    source = open_source("features", work.data / "hapt" / "features")
    training, truth = annotations.subset("training"), annotations.subset("validation")[0]
    examples = make_examples(training, read_all(source, {v.id: v.timing for v in training}))
    config = get_config().updated({"grid.held_out": 0.0, "classifier.enabled": False})
    model = train(config, examples, "features")
    [single] = read_all(source, {truth.id: truth.timing})
    rows, times = [], []
    for snippets in (len(single.values), 22_000, 220_000):
        repeats = round(snippets / len(single.values))
        video, instances = _repeated(single, truth, repeats)
        ours, compiling, recall = _time_and_recall(model, video, instances, _PER_REPEAT * repeats)
        times.append(ours)
        what = f"A HAPT recording × {repeats}, {len(video.values):,} snippets"
        rows.append(Row(what, f"AR {recall:.1f}", ours, compiling=compiling))
    runs.save(model, work.scratch / "hapt")
    np.save(work.scratch / "long.npy", video.values[:])
    command = ["-m", "bsn_jax", "propose", f"--model={work.scratch}/hapt"]
    command += [f"--features={work.scratch}/long.npy", f"--output={work.scratch}/long.json"]
    command += [f"--duration={video.timeline.duration}", f"--max_proposals={_PER_REPEAT * repeats}"]
    whole, peak = python_process(command, work.scratch / "cache")
    result = f"{times[2] / times[1]:.1f}× the time, {peak / 1e9:.1f} GB"
    return [*rows, Row("Ten times the length", result, process=whole)]


def _repeated(
    single: FeatureSequence, truth: Video, repeats: int
) -> tuple[FeatureSequence, np.ndarray]:
    duration = single.timeline.duration
    timeline = dataclasses.replace(single.timeline, duration=repeats * duration)
    instances = np.concatenate([truth.segments + index * duration for index in range(repeats)])
    return FeatureSequence("long", np.tile(single.values[:], (repeats, 1)), timeline), instances


def _time_and_recall(
    model: Model, video: FeatureSequence, instances: np.ndarray, count: int
) -> tuple[float, float, float]:
    results: dict[str, Result] = {}
    ours, compiling = warm(lambda: results.update(model.propose_all([video], count)))
    matches = match([instances], [results["long"].segments], RECALL_THRESHOLDS["activitynet"])
    return ours, compiling, 100 * float(np.isfinite(matches.needed).mean())


def many_lengths(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("Compilations for THUMOS14's lengths", "needs --data")]
    test = read_annotations(work.data / "thumos14" / "annotations.json").subset("test")
    source = open_source("curves", work.data / "thumos14" / "curves")
    videos = read_all(source, {video.id: video.timing for video in test})
    model = Model.create(get_config("thumos14_paper").updated({"min_duration": 1}), "curves", 3)
    compiled = []

    def listen(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    ours, compiling = warm(lambda: dict(model.propose_all(videos)), 1)
    jax.monitoring.unregister_event_duration_listener(listen)
    what = f"Compilations for THUMOS14's {len(videos)} lengths"
    return [Row(what, str(len(compiled)), ours, compiling=compiling)]


def short_file(work: Workload) -> list[Row]:
    [video], cache = work.examples(1), work.scratch / "cache"
    np.save(work.scratch / "short.npy", video.values[:])
    bare = statistics.median(python_process(["-c", "import jax"], cache)[0] for _ in range(5))
    rows = []
    for recipe in ("activitynet_release", "default"):
        runs.save(work.model(recipe), folder := work.scratch / f"short_{recipe}")
        command = ["-m", "bsn_jax", "propose", f"--model={folder}", "--duration=100"]
        command += [f"--features={work.scratch}/short.npy", f"--output={work.scratch}/short.json"]
        first, *later = (python_process(command, cache)[0] for _ in range(4))
        whole, what = (
            statistics.median(later),
            f"A second `bsn propose`, `{recipe}`, over `import jax`",
        )
        rows.append(Row(what, f"{whole / bare:.1f}", None, bare, first - whole, whole))
    return rows
