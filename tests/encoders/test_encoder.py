"""The default encoder's sampling, motion and settings, with a backbone that gives mean colours."""

import threading
from pathlib import Path

import numpy as np
import pytest

import bsn_jax
from bsn_jax import Dataset, Encoder, EncoderConfig, InputError
from bsn_jax.encoders.choices import choose_settings
from bsn_jax.encoders.streams.appearance import Appearance
from bsn_jax.media.clips import Clip
from tests.media import cv2, texture, write_video


def mean_colour(scale, images):
    return scale * images.mean(axis=(1, 2))


def encoder(**settings):
    return Encoder.custom(mean_colour, 255.0, "mean colour", EncoderConfig(size=32, **settings))


def drifting(fps, right, down):
    """Still for a second, then moving by `right` and `down` frame sides a second."""
    wide, times = texture(0, 640, 640, grain=16), np.arange(2 * fps) / fps
    xs, ys = (
        200 - (256 * speed * np.maximum(times - 1, 0)).round().astype(int)
        for speed in (right, down)
    )
    return np.stack([wide[y : y + 256, x : x + 256] for x, y in zip(xs, ys, strict=True)])


def by_direction(frames, fps):
    features, _ = encoder(streams="temporal", framing=False).encode(frames, fps)
    return np.median(features[:, :512].reshape(-1, 64, 8), axis=1)


@pytest.mark.parametrize(
    ("right", "down", "direction"), [(1, 0, 0), (0, 1, 2), (-1, 0, 4), (1, -1, 7)]
)
def test_motion_has_a_direction(right, down, direction):
    still, _, _, moving = by_direction(drifting(12, right / 4, down / 4), 12)
    assert still.max() < 0.01 and moving.argmax() == direction and moving[direction - 4] < 0.01


@pytest.mark.parametrize("fps", [8, 25, 60])
def test_motion_is_the_same_at_any_frame_rate(fps):
    expected = np.sqrt(np.log1p((0.25 / 0.15) ** 2) / 2)
    assert by_direction(drifting(fps, 0.25, 0), fps)[-1, 0] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("framing", [False, True])
def test_a_snippet_shows_the_frame_at_its_centre(tmp_path, framing):
    times = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.04, 0.6], 39)])
    images = [np.full((48, 48, 3), 6 * index, np.uint8) for index in range(40)]
    features, duration = encoder(snippet_seconds=0.25, framing=framing).encode(
        write_video(tmp_path / "a.mp4", images, times)
    )
    expected = times.searchsorted(np.arange(0.125, duration, 0.25), "right") - 1
    gains = np.exp(features[:, -5]) if framing else 1
    assert (features[:, 0] / gains / 6).round().tolist() == expected.tolist()


def test_one_frame_is_one_snippet_and_a_still_picture_many():
    features, _ = encoder().encode(texture(0), 25)
    assert features.shape == (1, 3 + 400 + 88) and not features[:, 3:483].any()
    assert (
        len(encoder().encode(Clip(Path(__file__).parents[1] / "cases/videos/freeze_2h.mkv"))[0])
        == 14_402
    )


@pytest.mark.parametrize(
    ("seconds", "fps", "side", "expected"),
    [
        (0.25, 30, 160, (0.0667, 112)),
        (0.1, 8, 64, (0.125, 56)),
        (4, 25, 480, (0.5, 112)),
        (600, 25, 300, (2, 112)),
    ],
)
def test_settings_follow_the_training_videos(seconds, fps, side, expected):
    frames = dict.fromkeys("ab", np.zeros((2, side, side, 3), np.uint8))
    rows, subsets = {"a": [(0, seconds)], "b": [(0, 1e-3)]}, {"a": "training", "b": "validation"}
    data = Dataset.from_arrays(frames, rows, subsets=subsets, kind="videos", fps=fps)
    config = choose_settings(EncoderConfig(), data)
    assert (config.snippet_seconds, config.size) == expected
    whole = choose_settings(EncoderConfig(framing=False), data)
    assert whole.size == (224 if side > 448 else config.size)


def test_a_users_backbone_is_named_in_files_but_not_stored(tmp_path):
    data = Dataset.from_arrays({"a": drifting(4, 0, 0)}, kind="videos", fps=4)
    bsn_jax.extract(data, tmp_path, encoder=encoder())
    stored = bsn_jax.load_encoder(tmp_path)
    other = Encoder.custom(mean_colour, 1.0, "mean colour", stored.config)
    assert stored.identity == encoder().identity != other.identity
    with pytest.raises(InputError, match="'mean colour' is a function"):
        stored.encode(texture(0), 1)


def test_a_precision_that_would_have_no_effect_is_refused():
    with pytest.raises(InputError, match="decides its precision"):
        encoder(precision="bfloat16")
    with pytest.raises(InputError, match="precision has no effect with streams=temporal"):
        EncoderConfig().with_overrides({"precision": "bfloat16", "streams": "temporal"})


def test_decoding_goes_on_while_a_batch_is_being_described(monkeypatch):
    def describe(spans, images):
        if spans[0].snippets.start:
            later_batch.set()
        assert later_batch.wait(5)
        return np.array([[image.mean()] for image in images])

    later_batch = threading.Event()
    monkeypatch.setattr(Appearance, "describer", lambda *_: describe)
    frames = np.broadcast_to(np.arange(70, dtype=np.uint8)[:, None, None, None], (70, 32, 32, 3))
    features, _ = encoder(streams="spatial", framing=False).encode(frames, 2)
    assert features[:, 0].tolist() == list(range(70))


def test_turning_looks_the_same_anywhere_and_unlike_moving():
    from bsn_jax.encoders.streams.motion import flow_histogram

    def anywhere(x, angle=0, shift=0):
        before, after = texture(0, 128, 128), texture(0, 128, 128)
        move = cv2.getRotationMatrix2D((20, 20), angle, 1) + np.array([[0, 0, shift], [0, 0, 0]])
        before[44:84, x : x + 40] = patch = texture(1, 40, 40)
        after[44:84, x : x + 40] = cv2.warpAffine(
            patch, move, (40, 40), borderMode=cv2.BORDER_REFLECT
        )
        return np.sqrt(flow_histogram(before, after, 0.1)[512:])

    left, right, moving = anywhere(16, angle=12), anywhere(72, angle=12), anywhere(16, shift=3)
    assert np.linalg.norm(left - right) < np.linalg.norm(left - moving) / 2
