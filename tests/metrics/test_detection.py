import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.results.reading import Result
from bsn_jax.data.timing import Timing
from bsn_jax.metrics.detection import THRESHOLDS, evaluate_detections
from bsn_jax.metrics.figures import score_results
from tests import reference
from tests.helpers import random_segments


def video(name, segments, labels):
    return Video(name, None, Timing(), np.array(segments, float), tuple(labels))


@pytest.mark.parametrize("protocol", THRESHOLDS)
@pytest.mark.parametrize("seed", range(3))
def test_map_equals_loops(protocol, seed):
    """With tied scores, a missing video, a video from elsewhere, and a class never predicted."""
    rng = np.random.default_rng(seed)
    videos = [video(name, random_segments(rng, 6, 20, True), "aabbac") for name in "uvw"]
    results = {
        name: Result(
            random_segments(rng, 40, 20, True),
            np.sort(rng.integers(9, size=40))[::-1] / 9,
            tuple(rng.choice(["a", "b", "z"], 40).tolist()),
        )
        for name in "xvu"
    }
    scores = evaluate_detections(videos, results, protocol)
    for name, found in zip("abc", scores.precision, strict=True):
        truths = [
            (v.id, s)
            for v in videos
            for s, k in zip(v.segments, v.labels, strict=True)
            if k == name
        ]
        rows = [
            (v, s, p) for v, r in results.items() for s, p, k in zip(*r, strict=True) if k == name
        ]
        expected = [reference.average_precision(truths, rows, t) for t in THRESHOLDS[protocol]]
        np.testing.assert_allclose(found, expected)
    notes = score_results(videos, results, protocol, "official").notes
    assert "These labels are no class of the subset, and were not scored: 'z'" in notes
    assert 0 < scores.metrics()["mAP"] == pytest.approx(np.mean(list(scores.by_class().values())))


def test_ambiguous_is_never_a_class():
    truth = [video("v", [[0, 1], [5, 6]], ["a", "Ambiguous"])]
    scores = evaluate_detections(truth, {"v": Result(np.array([[0.0, 1]]), np.ones(1), ("a",))})
    assert scores.by_class() == {"AP/a": 100}


def test_labels_that_match_no_class_get_a_message():
    results = {"v": Result(np.array([[0.0, 1]]), np.ones(1), ("7",))}
    with pytest.raises(InputError, match=r"labels \(7\) are none of the annotated classes \(a\)"):
        evaluate_detections([video("v", [[0, 1]], "a")], results)
