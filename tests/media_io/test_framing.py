"""The square follows a subject, whatever the camera, the bars and the light do."""

import numpy as np
import pytest

from bsn_jax.media.clips import as_clip
from tests.media import texture

pytest.importorskip("cv2")
from bsn_jax.media.decoding import read_frames
from bsn_jax.media.framing import framed

FPS, SIDE = 10, 24


def scene(places, shake=0, size=(192, 128)):
    """A subject with its top left corner at each of the places, or none, before a still scene."""
    (width, height), rng = size, np.random.default_rng(0)
    background, frames = texture(0, width + 16, height + 16, grain=10) // 2 + 40, []
    for place in places:
        image = background.copy()
        if place:
            x, y = np.add(place, 8)
            image[y : y + SIDE, x : x + SIDE] = texture(1, SIDE, SIDE, grain=4)
        x, y = 8 + rng.integers(-shake, shake + 1, 2)
        frames.append(image[y : y + height, x : x + width])
    return np.stack(frames)


def bobbing(x, y, count=20):
    return [(x, y + round(6 * np.sin(index))) for index in range(count)]


def framed_frames(frames, seconds=1.0):
    wanted = ((frame, None, True) for frame in read_frames(as_clip(frames, FPS)))
    return [subject for subject, _ in framed(wanted, 0.075, seconds)]


def square_in_source(subject):
    return np.array(subject.square) * subject.pixels.size[0] / subject.look.grey.shape[1]


def assert_frames_a_subject_at(subject, x, y):
    centre_x, centre_y, side = square_in_source(subject)
    assert np.hypot(centre_x - x - SIDE / 2, centre_y - y - SIDE / 2) < 8
    assert SIDE < side < 3 * SIDE


@pytest.mark.parametrize("shake", [0, 3])
@pytest.mark.parametrize("light", [1, 0.15])
def test_the_square_holds_what_moves_against_the_camera(shake, light):
    frames = (scene(bobbing(130, 40), shake) * light).astype(np.uint8)
    for subject in framed_frames(frames):
        assert_frames_a_subject_at(subject, 130, 40)


def test_grain_and_rolling_bands_are_no_subject():
    frames, rng = scene(bobbing(30, 60)).astype(float), np.random.default_rng(0)
    frames += rng.normal(0, 8, (*frames.shape[:3], 1))
    for index, frame in enumerate(frames):
        frame[5 * index : 5 * index + 6] += 30
    assert_frames_a_subject_at(framed_frames(frames.clip(0, 255).astype(np.uint8))[10], 30, 60)


def test_the_square_stays_on_a_resting_subject_and_then_follows_another():
    found = framed_frames(scene(bobbing(30, 60) + [(30, 60)] * 60 + bobbing(130, 40, 50)))
    assert_frames_a_subject_at(found[60], 30, 60)
    assert_frames_a_subject_at(found[-1], 130, 40)


def test_a_cut_begins_a_new_shot_which_knows_nothing_of_the_last():
    found = framed_frames(np.concatenate([scene(bobbing(30, 60)), 255 - scene(bobbing(130, 40))]))
    assert [index for index, subject in enumerate(found) if subject.look.is_new_shot] == [0, 20]
    assert_frames_a_subject_at(found[19], 30, 60)
    assert_frames_a_subject_at(found[20], 130, 40)


@pytest.mark.parametrize("bars", [((0, 0), (60, 60)), ((40, 40), (0, 0)), ((20, 20), (30, 30))])
def test_bars_are_left_out(bars):
    plain = scene([None] * 2)
    boxed = framed_frames(np.pad(plain, ((0, 0), *bars, (0, 0))))[0]
    assert boxed.rgb(48).min() > 20
    assert np.abs(boxed.rgb(48) - framed_frames(plain)[0].rgb(48).astype(int)).mean() < 10


def test_a_plain_background_is_no_bar():
    frames = np.full((2, 128, 192, 3), 200, np.uint8)
    frames[:, 40:60, 50:80] = 0
    look = framed_frames(frames)[0].look
    assert look.content == (0, 0, *look.grey.shape[::-1])


def test_the_square_is_cut_from_the_sources_pixels():
    frames = scene(bobbing(130, 40, 8)).repeat(4, axis=1).repeat(4, axis=2)
    frames[:, :, ::8] //= 4  # These lines are lost in the small copies.
    image = framed_frames(frames)[4].rgb(256).astype(int)
    assert np.abs(np.diff(image, axis=1)).mean() > 5 * np.abs(np.diff(image, axis=0)).mean()


def test_only_the_frames_of_the_time_ahead_are_held():
    read = []

    def frames():
        for frame in read_frames(as_clip(scene(bobbing(30, 60, 40)), FPS)):
            read.append(frame.start)
            yield frame, frame.start, True

    assert max(read[-1] - start for _, start in framed(frames(), 0.075, 1.0)) < 1.01


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 3), (40, 40)])
def test_pictures_of_any_shape_are_framed(shape):
    frames = np.random.default_rng(0).integers(0, 256, (5, *shape, 3), np.uint8)
    before, *_, last = framed_frames(frames)
    first, second, _ = last.steadied_pair(before.pixels, 64)
    assert last.rgb(32).shape == (32, 32, 3) and first.shape == second.shape
