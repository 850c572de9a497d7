import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.tracking.motion import FLOW_SIDE, Motion, kept, temporal_objectness
from bsn_jax.objects.tracking.springs import best_places, spanning_tree
from bsn_jax.ops.overlap import iou
from tests.media import texture

pytest.importorskip("av")
from bsn_jax.media.images import resized
from bsn_jax.objects.tracking import spot
from bsn_jax.objects.tracking.following import MAX_FRAMES_AHEAD, DetectedFrame, KeyFrame, follow
from bsn_jax.objects.tracking.hog import pyramid
from bsn_jax.objects.tracking.tracker import SquareFrame, Tracker
from bsn_jax.objects.tracking.tracks import TrackedSpan, link, pooled_scores, surviving


def picture(*boxes):
    image = texture(0, 320, 240, grain=20)
    for seed, (x0, y0, x1, y1) in enumerate(
        np.round(boxes).reshape(-1, 4).astype(int).tolist(), start=1
    ):
        image[y0:y1, x0:x1] = resized(texture(seed, 60, 60, grain=10), (x1 - x0, y1 - y0))
    return image


@pytest.mark.parametrize("seed", range(5))
def test_the_tree_is_minimal_and_its_best_places_equal_brute_force(seed):
    from scipy.sparse.csgraph import minimum_spanning_tree

    rng, nodes = np.random.default_rng(seed), np.arange(4)
    points = rng.random((4, 2))
    tree = jax.jit(spanning_tree)(points, np.ones(4, bool))
    parents, lengths = np.array(tree.parents), np.linalg.norm(points[:, None] - points, axis=2)
    assert lengths[nodes, parents].sum() == pytest.approx(minimum_spanning_tree(lengths).sum())
    scores, costs = rng.random((4, 3, 3)), 2 * rng.random((4, 2, 3, 3))
    costs[0] = 0

    def total(places):
        x, y = np.reshape(places, (4, 2)).T
        springs = costs[nodes, 0, x[parents], x] + costs[nodes, 1, y[parents], y]
        return (scores[nodes, y, x] - springs).sum()

    best = max(itertools.product(range(3), repeat=8), key=total)
    assert tuple(jax.jit(best_places)(tree, scores, costs).ravel().tolist()) == best


def test_boxes_that_move_apart_and_grow_are_followed():
    path = np.linspace(
        [[20, 30, 80, 80], [200, 150, 250, 210]], [[120, 10, 210, 85], [90, 160, 140, 220]], 25
    )
    tracker = Tracker(picture(*path[0]), path[0])
    for truth in path[1:]:
        assert np.diag(iou(tracker.update(picture(*truth))[0], truth)).min() > 0.7


def started(image, boxes):
    """The state is padded as a `Tracker`'s is, so that it needs no other programs."""
    return spot.start(pyramid(image), np.resize(boxes, (20, 4)), np.arange(20) < len(boxes))


def test_hog_finds_a_box_without_flow_and_a_spring_carries_one_that_is_hidden():
    boxes, scale = np.array([[60, 60, 120, 120], [160, 60, 220, 120]], np.float32), [320, 240] * 2
    state = started(picture(*boxes), boxes / scale)
    after = picture(*(moved := boxes + np.array([0, 18, 0, 18], np.float32)))
    after[:, 130:] = 128
    still = np.zeros((FLOW_SIDE, FLOW_SIDE, 2), np.float32)
    loose, held = (
        np.array(spot.step(state, pyramid(after), still, k).layout.boxes)[:2] * scale
        for k in (0.0, 3.0)
    )
    np.testing.assert_allclose(held, moved, atol=4)
    np.testing.assert_allclose(loose[0], moved[0], atol=2)
    assert np.abs(loose[1] - moved[1]).max() > 8


def test_learning_moves_the_best_score_to_the_true_box():
    state, other = started(picture(), np.array([[0.3, 0.3, 0.6, 0.6]])), pyramid(picture()[::-1])

    def windows():
        return spot._describe(1, other, state.layout.boxes, state.layout.valid, state.templates)

    centre = spot.REACH * (2 * spot.REACH + 2)
    assert np.asarray(windows().scores)[0].argmax() != centre
    for _ in range(30):
        state = spot.learn(state, windows(), 0.0)
    assert np.asarray(windows().scores)[0].argmax() == centre


def test_blank_frames_and_empty_boxes_stay_where_they_are():
    blank, boxes = np.zeros((40, 60, 3), np.uint8), np.array([[0, 0, 60, 40], [9, 9, 9, 9.0]])
    found, motion = Tracker(blank, boxes).update(blank)
    np.testing.assert_allclose(found, boxes, atol=0.5)
    assert motion.is_still.all()


def test_objectness_ranks_a_moving_object_over_a_still_one_over_a_lost_track():
    box, flow = jnp.array([0.25, 0.25, 0.5, 0.5]), np.zeros((FLOW_SIDE, FLOW_SIDE, 2), np.float32)
    still = temporal_objectness(flow.copy(), box, box)
    flow[64:128, 64:128] = 8
    moving, lost = (temporal_objectness(flow, box, box + step / FLOW_SIDE) for step in (8, 0))
    assert (moving.objectness > 0.95, still.objectness, lost.objectness < 0.1) == (True, 0.5, True)
    assert still.is_still and not lost.is_still


def test_the_filter_drops_outliers_but_no_still_box_and_never_all():
    values, still = np.array([0.9] * 20 + [0.1, 0.1]), np.arange(22) == 21
    assert np.flatnonzero(~kept(Motion(values, still), 2)).tolist() == [20]
    for seed in range(50):
        values = np.random.default_rng(seed).random(seed + 1) ** 8
        assert kept(Motion(values, values < 0), 1e-9).any()


def followed(images, detections, cuts=(), **settings):
    """`detections` has each key frame's boxes and their score. There are ten frames a second."""
    keys = {
        index: KeyFrame(boxes, np.full((len(boxes), 1), score), lambda brought: brought)
        for index, (boxes, score) in detections.items()
    }
    frames = (
        DetectedFrame(index / 10, functools.partial(SquareFrame.of, image), keys.get(index))
        for index, image in enumerate(images)
    )
    config = TrackingConfig(**settings)
    return list(link(follow(frames, {*cuts}, config), config))


def test_without_key_frames_the_tracker_runs_only_a_bounded_way_ahead(monkeypatch):
    received, receive = [], Tracker.receive
    monkeypatch.setattr(
        Tracker, "receive", lambda self: received.append(receive(self)) or received[-1]
    )
    box = np.array([[20.0, 30, 80, 80]])
    [[span]] = followed([picture(*box)] * (MAX_FRAMES_AHEAD + 4), {0: (box, 1.0)}, filter=True)
    assert [len(frames) for frames in received] == [MAX_FRAMES_AHEAD, 3]
    assert len(span.boxes) - 1 == len(span.motions) == MAX_FRAMES_AHEAD + 3


def test_a_box_that_is_mostly_background_goes_with_its_object():
    def cross(x):
        image, mark = texture(0, 320, 240, grain=6), texture(1, 90, 90, grain=6)
        image[115:135, x : x + 90], image[80:170, x + 35 : x + 55] = mark[35:55], mark[:, 35:55]
        return image

    tracker = Tracker(cross(20), np.array([[20.0, 80, 110, 170]]))
    found = [tracker.advance(cross(x)) for x in range(24, 124, 4)][-1]
    assert iou(found, np.array([[120.0, 80, 210, 170]])).item() > 0.75


@pytest.mark.parametrize(
    ("occlusion", "tracks"), [(1.5, [[0], [0], [], [0]]), (0.5, [[0], [0], [], [1]])]
)
def test_a_track_keeps_its_number_through_a_short_occlusion(occlusion, tracks):
    path = np.linspace([[20, 30, 60, 80]], [[140, 30, 180, 80]], 13)
    images = [picture(*boxes[: not 4 < index < 12]) for index, boxes in enumerate(path)]
    seen = {frame: (path[frame][: frame != 8], 1.0) for frame in (0, 4, 8, 12)}
    [shot] = followed(images, seen, occlusion=occlusion)
    assert [span.tracks.tolist() for span in shot] == tracks


def test_tracks_go_on_through_key_frames_but_not_through_cuts():
    path = np.linspace([[20, 30, 80, 80]], [[53, 30, 113, 80]], 12)
    images = [picture(*boxes) for boxes in path]
    first, second = followed(images, {0: (path[0], 1.0), 4: (path[4], 0.2), 8: (path[8], 0.5)}, {8})
    assert [part.tracks.tolist() for part in first + second] == [[0], [0], [1]]
    np.testing.assert_allclose([box for part in first + second for box in part.boxes], path, atol=3)
    np.testing.assert_allclose(np.ravel(pooled_scores(first)), [0.8, 0.4])


def test_a_track_is_filtered_as_a_whole():
    def stretch(tracks, values):
        motions = [Motion(np.array(pair), np.zeros(2, bool)) for pair in values]
        return TrackedSpan(
            0, np.array(tracks), np.ones((2, 1)), [np.ones((2, 4))] * (len(values) + 1), motions
        )

    shot = [stretch([0, 1], [(0.9, 0.1)] * 12), stretch([1, 0], [(0.1, 0.1)])]
    masks = surviving(shot, TrackingConfig(filter=True))
    assert masks[0].all() and masks[1].tolist() == [[True, True], [True, False]]
