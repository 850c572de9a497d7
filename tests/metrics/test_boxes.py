import numpy as np
import pytest

from bsn_jax.data.boxes import Boxes
from bsn_jax.errors import InputError
from bsn_jax.metrics.boxes import evaluate_boxes
from bsn_jax.objects import evaluate
from bsn_jax.objects.formats.coco import CocoVideo, write_coco

HIT, HARD, MISS = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]


@pytest.mark.parametrize("seed", range(5))
def test_ap_equals_pycocotools_where_objects_lie_apart(tmp_path, seed):
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    rng, frames = np.random.default_rng(seed), np.arange(21).repeat(3)
    corners = np.tile([[0, 0, 40, 40], [100, 0, 160, 30], [0, 100, 30, 150]], (21, 1))
    # With 31 and 32 objects, no recall is a whole percent that float64 would put below itself.
    truth = Boxes.of(corners, rng.permutation(["a"] * 31 + ["b"] * 32), frames)
    near = truth.at(rng.integers(63, size=200))
    labels = np.where(rng.random(200) < 0.8, near.labels, "a")
    shaken = (near.corners + rng.uniform(-12, 12, (200, 4))).round(1)
    found = Boxes.of(shaken, labels, near.frames, rng.permutation(200) / 200)
    for name, boxes in (("truth", truth), ("found", found)):
        write_coco(tmp_path / name, [CocoVideo("v", boxes, 21, [], (200, 200))], ("a", "b"))
    judge = cocoeval.COCOeval(*(coco.COCO(tmp_path / n) for n in ("truth", "found")), "bbox")
    judge.evaluate()
    judge.accumulate()
    by_frame = {("v", frame): own for frame, own in truth.by(frames).items()}
    for index, threshold in ((0, 0.5), (5, 0.75)):
        curves = evaluate_boxes(by_frame, {"v": found}, threshold).curves
        expected = judge.eval["precision"][index, :, :, 0, -1].mean(axis=0)
        assert 0 < expected.min() < 1
        np.testing.assert_allclose(
            [curves[name].sampled(101)[0] for name in "ab"], expected, atol=1e-9
        )


def test_difficult_objects_duplicates_other_frames_and_missing_classes():
    truth = {
        ("v", 0): Boxes.of(
            [HIT, HARD, HARD], ["cat", "cat", "dog"], difficult=[False, True, False]
        ),
        ("v", 2): Boxes.of([HIT], "cat"),
        ("v", 3): Boxes.of([]),
    }
    frames, scores = [1, 0, 0, 0, 0, 3, 2], np.arange(7)[::-1]
    found = Boxes.of([MISS, HARD, HARD, HIT, HIT, HIT, HIT], "cat", frames, scores)
    figures = evaluate_boxes(truth, {"v": found}).metrics()
    # Of the cats: a hit, its duplicate, one in the empty frame, and a hit.
    assert figures["AP/cat"] == pytest.approx(100 * (1 + 2 / 4) / 2)
    assert figures["AP11/cat"] == pytest.approx(100 * (6 + 5 * 2 / 4) / 11)
    assert figures["mAP"] == figures["AP/cat"] / 2
    assert (figures["recall@1"], figures["recall@5"]) == pytest.approx((200 / 3, 100))
    assert [figures[key] for key in ("precision", "recall", "F1", "bestF1")] == pytest.approx(
        [100 * 2 / 4, 100 * 2 / 3, 100 * 4 / 7, 100 * 4 / 7]
    )


def test_the_classes_are_those_of_the_results_unless_they_are_named():
    truth = {"v": Boxes.of([HIT, HARD], ["cat", "person"])}
    found = {"v": Boxes.of([HIT, MISS], ["cat", "dog"], scores=[0.9, 0.5])}
    scores = evaluate(truth, found)
    assert (scores["mAP"], scores["recall"], scores["precision"], scores["bestF1"]) == (
        100,
        100,
        50,
        100,
    )
    assert "not scored (see `classes=`): person" in str(scores)
    named = evaluate(truth, found, classes=["cat", "person"])
    assert (named["mAP"], named["recall"], named["precision"]) == (50, 50, 100)
    with pytest.raises(InputError, match="none of the annotated classes"):
        evaluate(truth, {"v": Boxes.of([HIT], "Katze")})
