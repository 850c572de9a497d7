import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Detections, greedy_nms, iou
from bsn_jax.data.boxes import Boxes
from bsn_jax.objects.config import ClassifierConfig
from bsn_jax.objects.geometry import moved, moves_to
from bsn_jax.objects.proposals.pool import forest
from tests.media import scene

pytest.importorskip("av")
from bsn_jax.objects.classifier import crop, training_boxes
from bsn_jax.objects.proposals.pool import edge_boxes
from bsn_jax.objects.rows import class_picks


def test_edge_boxes_find_a_rectangle_and_survive_blank_and_tiny_images():
    boxes, scores = edge_boxes(scene([(20, 30, 70, 80)], ["red"]), 10)
    assert iou(boxes * [128, 96, 128, 96], np.array([[20.0, 30, 70, 80]])).max() > 0.85
    assert (np.diff(scores) <= 0).all()
    for shape in ((96, 128, 3), (1, 1, 3), (2, 900, 3)):
        assert edge_boxes(np.zeros(shape, np.uint8), 10)[0].tolist() == [[0, 0, 1, 1]]


def test_a_parent_is_the_smallest_box_around():
    boxes = jnp.array([[2, 2, 3, 3], [0, 0, 9, 9], [1, 1, 5, 5], [4, 4, 8, 8], [0, 0, 20, 20.0]])
    assert forest(boxes, jnp.arange(5) < 4).parents.tolist() == [2, -1, 1, 1, -1]


def test_moves_lead_to_their_goal():
    boxes, goals = jnp.sort(jax.random.uniform(jax.random.key(0), (2, 9, 2, 2)), 2).reshape(2, 9, 4)
    np.testing.assert_allclose(moved(boxes, moves_to(boxes, goals)), goals, atol=2e-3)


def test_nms_of_boxes_equals_a_loop():
    rng = np.random.default_rng(0)
    boxes, scores = np.sort(rng.random((90, 2, 2)), 1).reshape(90, 4), rng.random(90)
    labels, chosen = rng.integers(3, size=90), []
    for row in np.argsort(-scores):
        rivals = boxes[[other for other in chosen if labels[other] == labels[row]]]
        chosen += [row] * bool((iou(boxes[[row]], rivals) < 0.3).all())
    rows = Detections(*map(jnp.asarray, (boxes, scores, np.ones(90, bool), labels)))
    found = greedy_nms(rows, 90, 0.3)
    np.testing.assert_allclose(found.segments[found.valid], boxes[chosen], atol=1e-6)
    allowed = labels[:, None] == np.arange(3)[None]
    picks = class_picks(boxes, allowed, scores[:, None].repeat(3, axis=1), 90, 0.3)
    assert [part.tolist() for part in picks] == [chosen, labels[chosen].tolist()]


def test_positives_are_above_07_and_negatives_at_most_5_and_never_difficult_objects():
    truth = Boxes.of([[0, 0, 10, 10], [20, 0, 30, 10]], "dog", difficult=[False, True])
    near = [[0, 0, 10, 7], [0, 0, 10, 7.1], [20, 0, 30, 10]]
    proposals = np.array(near + [[50 + i, 0, 60, 9] for i in range(8)])
    rng = np.random.default_rng(0)
    boxes, labels = training_boxes(proposals, truth, ("cat", "dog"), ClassifierConfig(), rng)
    assert labels.tolist() == [2, 2, 0, 0, 0, 0, 0]
    assert boxes.tolist() == [[0, 0, 10, 10], near[1], *proposals[3:8].tolist()]


@pytest.mark.parametrize("box", [(0, 0, 128, 96), (128, 96, 128, 96), (-9, -9, 0, 0), (5, 5, 5, 5)])
def test_any_box_has_a_crop(box):
    assert crop(scene([], []), np.array(box, float), 32).shape == (32, 32, 3)
