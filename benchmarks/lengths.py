"""Very long videos, many different lengths, and one short file."""

import dataclasses
import statistics

import jax.monitoring
import numpy as np

from benchmarks.measuring import Row, python_process, warm
from benchmarks.workload import Workload
from bsn_jax import Dataset, Model, get_config
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.reading import Result
from bsn_jax.metrics.recall import RECALL_THRESHOLDS, match
from bsn_jax.temporal.predict.predictor import Query, results_of

_PER_REPEAT = 40


def long_recording(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("A HAPT recording, repeated", "needs --data")]
    data, model = work.hapt, work.hapt_model
    truth = data.subset("validation").videos[0]
    single = data.select([truth.id]).reader().scan()[0][truth.id]
    rows, times = [], []
    for snippets in (len(single.values), 22_000, 220_000):
        repeats = round(snippets / len(single.values))
        video, instances = _repeated(single, truth, repeats)
        ours, compiling, recall = _time_and_recall(model, video, instances, _PER_REPEAT * repeats)
        times.append(ours)
        what = f"A HAPT recording × {repeats}, {len(video.values):,} snippets"
        rows.append(Row(what, f"AR {recall:.1f}", ours, compiling=compiling))
    model.save(work.scratch / "hapt")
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
    ours, compiling = warm(
        lambda: results.update(results_of(model, [video], Query("proposals", count)))
    )
    matches = match([instances], [results["long"].segments], RECALL_THRESHOLDS["activitynet"])
    return ours, compiling, 100 * float(np.isfinite(matches.needed).mean())


def many_lengths(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("Compilations for THUMOS14's lengths", "needs --data")]
    folder = work.data / "thumos14"
    test = Dataset.open(folder / "annotations.json", curves=folder / "curves").subset("test")
    videos = list(test.reader().scan()[0].values())
    model = Model.create(get_config("thumos14_paper").updated({"min_duration": 1}), "curves", 3)
    compiled = []

    def listen(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    ours, compiling = warm(lambda: dict(results_of(model, videos, Query("proposals", 100))), 1)
    jax.monitoring.unregister_event_duration_listener(listen)
    what = f"Compilations for THUMOS14's {len(videos)} lengths"
    return [Row(what, str(len(compiled)), ours, compiling=compiling)]


def short_file(work: Workload) -> list[Row]:
    [video], cache = work.examples(1), work.scratch / "cache"
    np.save(work.scratch / "short.npy", video.values[:])
    bare = statistics.median(python_process(["-c", "import jax"], cache)[0] for _ in range(5))
    rows = []
    for recipe in ("activitynet_release", "default"):
        work.model(recipe).save(folder := work.scratch / f"short_{recipe}")
        command = ["-m", "bsn_jax", "propose", f"--model={folder}", "--duration=100"]
        command += [f"--features={work.scratch}/short.npy", f"--output={work.scratch}/short.json"]
        first, *later = (python_process(command, cache)[0] for _ in range(4))
        whole, what = (
            statistics.median(later),
            f"A second `bsn propose`, `{recipe}`, over `import jax`",
        )
        rows.append(Row(what, f"{whole / bare:.1f}", None, bare, first - whole, whole))
    return rows
