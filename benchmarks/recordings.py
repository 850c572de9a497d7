"""Recordings of any length: the memory of `detect`, streams, and the time of `evaluate`."""

import functools

import numpy as np

import bsn_jax
from benchmarks.measuring import Row, python_process, warm
from benchmarks.workload import Workload
from bsn_jax import Dataset, Model, Result

_ROWS_PER_PUSH = 5
_DELAYS = None, 4.0


def detection_memory(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("Peak memory of `bsn detect`", "needs --data")]
    work.recording_model.save(work.scratch / "memory")
    [single, *_] = work.recordings.subset("validation").reader().scan()[0].values()
    command = ["-m", "bsn_jax", "detect", f"--model={work.scratch}/memory"]
    command += [f"--features={work.scratch}/rows.npy", f"--output={work.scratch}/events.json"]
    command += [f"--snippet_seconds={single.timeline.snippet_seconds}"]
    peaks = []
    for snippets in (100_000, 1_000_000):
        rows = single.values[:]
        np.save(work.scratch / "rows.npy", np.resize(rows, (snippets, rows.shape[1])))
        whole, peak = python_process(command, work.scratch / f"cache{snippets}")
        peaks.append(peak / 1e9)
    what = "Peak memory of `bsn detect`, a million snippets over 100,000"
    result = f"{peaks[1] / peaks[0]:.2f}: {peaks[1]:.2f} GB over {peaks[0]:.2f}"
    return [Row(what, result, process=whole)]


def stream_agreement(work: Workload) -> list[Row]:
    if not work.data:
        return [Row("A stream against the whole recording", "needs --data")]
    rows = []
    for delay in _DELAYS:
        f1, median, per_push = streamed(
            work.recording_model, work.recordings.subset("validation"), delay
        )
        what = f"A stream of HAPT against the whole recordings, `delay_seconds={delay}`"
        rows.append(Row(what, f"F1 {f1:.1f} at tIoU 0.9; {median:.1f} s late", per_push))
    return rows


def streamed(model: Model, data: Dataset, delay: float | None) -> tuple[float, float, float]:
    """The F1 against the whole recordings' events, the median delay, and the time of a push."""
    arrays, whole, found = {}, {}, {}
    delays: list[float] = []
    for name, video in data.reader().scan()[0].items():
        rows, stride = video.values[:], video.timeline.snippet_seconds
        stream, parts = model.stream(snippet_seconds=stride, delay_seconds=delay), []
        for end in range(_ROWS_PER_PUSH, len(rows) + _ROWS_PER_PUSH, _ROWS_PER_PUSH):
            parts.append(stream.push(rows[end - _ROWS_PER_PUSH : end]))
            delays.extend(min(end, len(rows)) * stride - parts[-1].segments[:, 1])
        arrays[name], found[name] = rows, Result.joined([*parts, stream.close()])
        segments, _, labels = model.detect(rows, snippet_seconds=stride)
        whole[name] = list(zip(*segments.T, labels or (), strict=True))
    truth = Dataset.from_arrays(arrays, whole, snippet_seconds=stride)
    stream = model.stream(snippet_seconds=stride, delay_seconds=delay)
    stream.push(rows)
    per_push = warm(lambda: stream.push(rows[:_ROWS_PER_PUSH]), 21)[0]
    return _strict_f1(truth, found), float(np.median(delays)), per_push


def _strict_f1(truth: Dataset, found: dict[str, Result]) -> float:
    return bsn_jax.evaluate(truth, found, iou=[0.9])["F1@0.9"]


def evaluation_growth(_: Workload) -> list[Row]:
    times, rng = [], np.random.default_rng(0)
    for count in (1000, 10_000):
        segments = 10.0 * np.arange(count)[:, None] + [1, 8]
        labels = tuple(map(str, rng.integers(5, size=count)))
        rows = list(zip(*segments.T, labels, strict=True))
        truth = Dataset.from_arrays({"a": np.zeros((count, 1))}, {"a": rows}, snippet_seconds=10)
        found = Result(segments + rng.normal(0, 0.5, (count, 2)), rng.random(count), labels)
        times.append(warm(functools.partial(bsn_jax.evaluate, truth, {"a": found}), 5)[0])
    what = "`evaluate`, 10,000 instances in one video over 1,000"
    return [Row(what, f"{times[1] / times[0]:.1f}", times[1], times[0])]
