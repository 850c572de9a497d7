"""Very long videos, many different lengths, and one short file."""

import dataclasses
import functools
import statistics

import numpy as np

from benchmarks.measuring import Row, compilations, python_process, seconds, warm
from benchmarks.workload import STRIDE, Workload, proposals_of
from bsn_jax import Dataset, Model, get_config
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.reading import Result
from bsn_jax.metrics.recall import RECALL_THRESHOLDS, match

_PER_REPEAT = 40


def long_recording(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("A HAPT recording, repeated", "needs --data")]
    data, model = work.recordings, work.recording_model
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
    ours, compiling = warm(lambda: results.update(proposals_of(model, [video], count)))
    matches = match([instances], [results["long"].segments], RECALL_THRESHOLDS["activitynet"])
    return ours, compiling, 100 * float(np.isfinite(matches.needed).mean())


def many_lengths(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("Compilations for THUMOS14's lengths", "needs --data")]
    folder = work.data / "thumos14"
    test = Dataset.open(folder / "annotations.json", curves=folder / "curves").subset("test")
    videos = list(test.reader().scan()[0].values())
    model = Model.create(get_config("thumos14_paper").updated({"min_duration": 1}), "curves", 3)
    with compilations() as compiled:
        ours, compiling = warm(lambda: proposals_of(model, videos, 100), 1)
    what = f"Compilations for THUMOS14's {len(videos)} lengths"
    return [Row(what, str(len(compiled)), ours, compiling=compiling)]


def after_warm_up(work: Workload) -> list[Row]:
    model, rows = work.recording_model, []
    with compilations() as compiled:
        warming = seconds(model.warm_up)
        compiled.clear()
        for snippets in (30, 1000, 5000, 16_384, 100_000):
            features = work.recording(snippets)
            took = seconds(functools.partial(model.detect, features, snippet_seconds=STRIDE))
            rows.append(Row(f"The first `detect` of {snippets:,} snippets", "", took))
    return [Row("Compilations after `warm_up`", str(len(compiled)), compiling=warming), *rows]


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
