"""The framed streams describe the subject alike however it was filmed, and give other views."""

import numpy as np
import pytest

from bsn_jax.encoders.streams.place import Place
from bsn_jax.encoders.streams.subject_motion import SubjectMotion
from bsn_jax.encoders.views import Placing, View
from tests.encoders.test_encoder import encoder
from tests.media_io.test_framing import FPS, scene

SWAYING = [(60 + round(9 * np.sin(i / 2)), 50 + round(4 * np.sin(i / 2))) for i in range(24)]
MOTION = slice(3, 3 + SubjectMotion.channels)
PLACE = slice(-Place.channels, None)


@pytest.fixture(scope="module")
def framing():
    return encoder(snippet_seconds=0.2)


@pytest.fixture(scope="module")
def features(framing):
    return framing.encode(scene(SWAYING), FPS)[0]


@pytest.fixture(scope="module")
def backwards(framing):
    return framing.encode(scene(SWAYING)[::-1], FPS)[0][:, MOTION]


def distance(first, second):
    return np.linalg.norm(first - second) / np.linalg.norm(second)


def grainy(frames):
    noise = np.random.default_rng(0).normal(0, 6, (*frames.shape[:3], 1))
    return (frames + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "frames",
    [
        scene(SWAYING, shake=3),
        scene([(x + 150, y + 90) for x, y in SWAYING], size=(288, 192)),
        scene(SWAYING).repeat(3, axis=1).repeat(3, axis=2),
        np.pad(scene(SWAYING), ((0, 0), (0, 0), (50, 50), (0, 0))),
        scene(SWAYING) // 4,
        grainy(scene(SWAYING)),
    ],
    ids=["shaken", "small", "large", "bars", "dark", "grainy"],
)
def test_the_subjects_motion_is_the_same_however_it_is_filmed(framing, features, backwards, frames):
    found, expected = framing.encode(frames, FPS)[0][:, MOTION], features[:, MOTION]
    assert distance(found, expected) < 0.35 * distance(backwards, expected)


def test_a_mirrored_view_is_like_the_mirrored_video(framing, features):
    mirrored, _ = framing.encode(scene(SWAYING)[:, :, ::-1], FPS)
    viewed = framing.viewed(features, View(is_mirrored=True))
    for part in (MOTION, PLACE):
        error = distance(viewed[:, part], mirrored[:, part])
        assert error < 0.25 * distance(features[:, part], mirrored[:, part])
    np.testing.assert_allclose(framing.viewed(features, View()), features, atol=1e-6)


def test_a_moved_view_has_the_place_of_the_moved_video(framing, features):
    moved, _ = framing.encode(scene([(x + 48, y) for x, y in SWAYING]), FPS)
    viewed = framing.viewed(features, View(picture=Placing(shift=(0.25, 0))))
    # These are the activity and the square. The foreground also depends on what the subject hides.
    viewed, features, moved = (rows[:, -24:-5] for rows in (viewed, features, moved))
    assert distance(viewed, moved) < 0.25 * distance(features, moved)


def test_a_pan_shows_as_the_cameras_speed_and_not_as_the_subjects(framing):
    wide = scene([None], size=(320, 128))[0]
    features, _ = framing.encode(np.stack([wide[:, 4 * i : 4 * i + 192] for i in range(12)]), FPS)
    sides_a_second = 4 * FPS / np.sqrt(192 * 128)
    expected = [-np.arcsinh(sides_a_second / 0.15), 0, 0, 0]
    np.testing.assert_allclose(features[3, -4:], expected, atol=0.1)
    assert np.abs(features[3, 3:131]).max() < 0.1


def test_a_blank_video_gives_equal_rows(framing):
    features, _ = framing.encode(np.zeros((30, 48, 64, 3), np.uint8), FPS)
    assert (features == features[0]).all()
