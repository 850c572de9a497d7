import json
import math

import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.metrics.recall import evaluate_proposals
from tests import reference
from tests.helpers import random_segments


def video(name, segments, fps=10.0):
    segments = np.reshape(segments, (-1, 2)).astype(float)
    return Video(name, "test", Timing(100.0, fps), segments, ("a",) * len(segments))


def result(segments):
    return Result(np.array(segments, float), -np.arange(len(segments), dtype=float))


@pytest.fixture
def case():
    """Ragged lists, with a missing video, an empty list, and videos that have no ground truth."""
    rng = np.random.default_rng(0)
    videos = [video(str(i), random_segments(rng, i % 4, 100, whole=True)) for i in range(8)]
    counts = {"0": 9, "1": 300, "2": 0, "3": 41, "5": 170, "6": 1, "elsewhere": 25}
    results = {k: result(random_segments(rng, n, 100, whole=True)) for k, n in counts.items()}
    return videos, results


def recall_by_loops(videos, results, used, thresholds, convert=lambda segment: segment):
    hits = []
    for v in videos:
        ranked = results[v.id].segments if v.id in results else []
        for truth in v.segments:
            overlaps = [
                reference.iou(convert(truth), convert(p)) for p in ranked[: used(len(ranked))]
            ]
            hits += [max(overlaps, default=0) >= threshold for threshold in thresholds]
    return 100 * np.mean(hits)


def test_fixed_budget_equals_loops(case):
    thresholds = np.linspace(0.5, 0.95, 10)
    curve = [recall_by_loops(*case, lambda _, k=k: k, thresholds) for k in range(1, 101)]
    evaluation = evaluate_proposals(*case, "activitynet", "fixed")
    np.testing.assert_allclose(100 * evaluation.recall.mean(axis=1), curve)
    assert evaluation.metrics()["AUC"] == pytest.approx(np.trapezoid(curve) / 100)
    assert (evaluation.videos, evaluation.missing) == (6, ["7"])


@pytest.mark.parametrize("k", [1, 10, 100])
def test_activitynet_budget_equals_loops(case, k):
    def kept(n):
        return min(n, math.floor(n * (600 / 546)))

    def used(n):
        return min(kept(n), math.floor(kept(n) * (k / 100 * (600 / 512))))

    expected = recall_by_loops(*case, used, np.linspace(0.5, 0.95, 10))
    assert evaluate_proposals(*case).metrics()[f"AR@{k}"] == pytest.approx(expected)


def test_thumos14_budget_equals_loops(case):
    def frames(segment):
        return round(segment[0] * 10), round(segment[1] * 10) + 1

    shares, thresholds = np.arange(1, 201) / 200, np.linspace(0.5, 1, 11)
    curve = [recall_by_loops(*case, lambda n, f=f: int(n * f), thresholds, frames) for f in shares]
    expected = np.interp(50, shares * 546 / 6, curve)
    assert evaluate_proposals(*case, "thumos14").metrics()["AR@50"] == pytest.approx(expected)


def test_a_perfect_result_has_an_auc_of_99():
    figures = evaluate_proposals(
        [video("a", [1, 2])], {"a": result([[1, 2]])}, budget="fixed"
    ).metrics()
    assert (figures["AR@1"], figures["AUC"]) == (100, pytest.approx(99))


@pytest.mark.parametrize(
    ("videos", "protocol", "message"),
    [
        ([video("b", [1, 2])], "activitynet", "none of the annotated videos"),
        ([video("a", [])], "activitynet", "no annotated segments"),
        ([video("a", [1, 2], fps=None)], "thumos14", 'no "fps"'),
    ],
)
def test_what_cannot_be_scored_gets_a_message(videos, protocol, message):
    with pytest.raises(InputError, match=message):
        evaluate_proposals(videos, {"a": result([[1, 2]])}, protocol)


@pytest.mark.parametrize("index", range(4))
def test_real_cases_equal_the_official_figures(real_data, bsn, tmp_path, index):
    case = json.loads((real_data / "evaluator_cases/expected.json").read_text())[index]
    printed = bsn(
        "evaluate",
        *(f"--{name}={real_data / case[name]}" for name in ("annotations", "results")),
        *(f"--{name}={case[name]}" for name in ("subset", "protocol")),
        f"--output={tmp_path}/metrics.json",
    )
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert {k: figures[k] for k in case["expected"]} == pytest.approx(case["expected"], abs=1e-3)
    assert f"{case['protocol']} protocol, official budget" in printed.out
