"""Scores of point events, against plain loops that follow the spotting papers' definitions."""

import json

import numpy as np
import pytest

import bsn_jax
from bsn_jax import Dataset, InputError

FPS = 25


def data_of(truth, **timing):
    rows = {name: [(t, t, label) for t, label in points] for name, points in truth.items()}
    features = dict.fromkeys(truth, np.zeros((200, 1)))
    return Dataset.from_arrays(features, rows, snippet_seconds=1, **timing)


def results_of(found):
    return {
        name: ([[t, t] for t, _, _ in rows], [s for *_, s in rows], [k for _, k, _ in rows])
        for name, rows in found.items()
    }


def random_points(seed, spread):
    """Instances on frames, with rows near some of them, second rows, and rows anywhere."""
    rng, truth, found = np.random.default_rng(seed), {}, {}
    for name in "uvw":
        frames = rng.choice(100 * FPS, 30, replace=False) + 40 * FPS
        truth[name] = [(frame / FPS, str(rng.choice(["a", "b"]))) for frame in np.sort(frames)]
        rows = [truth[name][i] for i in rng.integers(30, size=45)] + [(90.0, "a"), (70.0, "b")]
        moves = np.round(FPS * rng.normal(0, spread, len(rows))) / FPS
        found[name] = [(t + d, k, rng.random()) for (t, k), d in zip(rows, moves, strict=True)]
    return truth, found


def nearest_first(truth, found, label, tolerance):
    """The distance of each of a class's rows from its instance, best first, or None."""
    rows = sorted((-s, name, t) for name in found for t, k, s in found[name] if k == label)
    free = {name: [t for t, k in truth[name] if k == label] for name in truth}
    total, distances = sum(map(len, free.values())), []
    for _, name, time in rows:
        nearest = min(free[name], key=lambda t: abs(t - time), default=np.inf)
        is_hit = abs(nearest - time) <= tolerance + 1e-9
        distances.append(abs(nearest - time) if is_hit else None)
        if is_hit:
            free[name].remove(nearest)
    return distances, total


def e2e_spot_precision(truth, found, label, tolerance):
    distances, total = nearest_first(truth, found, label, tolerance)
    ranks = [rank for rank, distance in enumerate(distances, 1) if distance is not None]
    precisions = [hits / rank for hits, rank in enumerate(ranks, 1)]
    return 100 * sum(max(precisions[i:]) for i in range(len(precisions))) / total


def soccernet_precision(truth, found, label, window):
    rows, total = [], 0
    for name in truth:
        scores = {}
        for time, _, score in sorted((r for r in found[name] if r[1] == label), key=lambda r: r[2]):
            scores[int(2 * time)] = score
        hits = set()
        for frame in sorted({int(2 * t) for t, k in truth[name] if k == label}):
            free = [f for f in scores if abs(f - frame) <= window and f not in hits]
            hits |= {max(free, key=scores.get)} if free else set()
            total += 1
        rows += [(score, frame in hits) for frame, score in scores.items()]
    curve = []
    for cut in np.linspace(0, 1, 200):
        passed = [is_hit for score, is_hit in rows if score >= cut]
        curve.append((sum(passed) / total, sum(passed) / max(len(passed), 1)))
    return 100 * np.mean([max([p for r, p in curve if r >= n / 10] or [0]) for n in range(11)])


@pytest.mark.parametrize("seed", range(2))
def test_events_equal_loops(seed):
    truth, found = random_points(seed, 0.3)
    # Off the frames, no two instances are equally near.
    found = {name: [(t + 1e-3, *rest) for t, *rest in rows] for name, rows in found.items()}
    scores = bsn_jax.evaluate(data_of(truth), results_of(found), tolerance=0.4)
    distances = [d for label in "ab" for d in nearest_first(truth, found, label, 0.4)[0]]
    errors = [distance for distance in distances if distance is not None]
    assert scores["precision@0.5"] == pytest.approx(100 * len(errors) / len(distances))
    assert scores["recall@0.5"] == pytest.approx(100 * len(errors) / 90)
    assert scores["point_error"] == pytest.approx(np.mean(errors))
    means = {
        f"mAP@{t}s": np.mean([e2e_spot_precision(truth, found, k, t) for k in "ab"])
        for t in (0.1, 0.2, 0.4)
    }
    assert {name: scores[name] for name in means} == pytest.approx(means)
    assert scores["mAP"] == pytest.approx(np.mean([*means.values()]))
    assert not {"AUC", "accuracy", "F1@0.1"} & scores.keys()


def test_e2e_spot_counts_frames():
    truth, found = random_points(2, 0.1)
    scores = bsn_jax.evaluate(data_of(truth, fps=FPS), results_of(found), protocol="e2e_spot")
    in_frames = [
        {name: [(round(t * FPS), *rest) for t, *rest in rows] for name, rows in side.items()}
        for side in (truth, found)
    ]
    for frames in (0, 1, 2, 4):
        expected = np.mean([e2e_spot_precision(*in_frames, k, frames) for k in "ab"])
        assert 0 < scores[f"mAP@{frames}f"] == pytest.approx(expected)
    with pytest.raises(InputError, match='no "fps"'):
        bsn_jax.evaluate(data_of(truth), results_of(found), protocol="e2e_spot")


@pytest.mark.parametrize(
    ("protocol", "windows"), [("soccernet", range(1, 6)), ("soccernet_loose", range(5, 65, 5))]
)
def test_soccernet_equals_loops(protocol, windows):
    truth, found = random_points(3, windows[0])
    scores = bsn_jax.evaluate(data_of(truth), results_of(found), protocol=protocol)
    means = [np.mean([soccernet_precision(truth, found, k, w) for k in "ab"]) for w in windows]
    assert [scores[f"mAP@{window}s"] for window in windows] == pytest.approx(means)
    assert scores["mAP"] == pytest.approx(np.trapezoid(means) / (len(means) - 1))


@pytest.mark.parametrize("labels", [["hit", "hit", "run", "hit"], ["", "", "", ""]])
def test_a_file_against_itself_is_perfect(tmp_path, bsn, labels):
    """One instance of the point class has a length, and is taken at its middle."""
    segments = (
        [[0, 0], [1.5, 1.5], [1, 4], [6, 6.04]] if any(labels) else [[t, t] for t in range(4)]
    )
    rows = [{"segment": s, "label": k} for s, k in zip(segments, labels, strict=True)]
    (file := tmp_path / "a.json").write_text(json.dumps({"database": {"v": {"annotations": rows}}}))
    output = tmp_path / "scores.json"
    flags = f"--annotations={file}", f"--results={file}", f"--output={output}", "--tolerance=0"
    assert "within 0 s (--tolerance)" in bsn("evaluate", *flags).out
    scores = json.loads(output.read_text())
    assert (scores["F1@0.5"], scores["point_error"]) == (100, 0)
    if any(labels):
        assert (scores["mAP"], scores["mAP@0.5"], scores["AR@1"]) == (100, 100, 100)


def test_segments_of_a_point_class_count_at_their_middles():
    data = data_of({"v": [(1.0, "a"), (5.0, "a")]})
    for labels in (["a", "a"], None):
        scores = bsn_jax.evaluate(data, {"v": ([[0.7, 1.5], [4.9, 6]], [1, 1], labels)})
        assert (scores["F1@0.5"], scores["point_error"]) == (50, pytest.approx(0.1))


def test_points_in_another_unit_are_refused(tmp_path):
    rows = [{"segment": [t, t], "label": "a"} for t in (1, 2, 4)]
    (file := tmp_path / "a.json").write_text(json.dumps({"database": {"v": {"annotations": rows}}}))
    with pytest.raises(InputError, match="look like frames"):
        bsn_jax.evaluate(
            Dataset.open(file), results_of({"v": [(t, "a", 1) for t in (25, 50, 100)]})
        )
