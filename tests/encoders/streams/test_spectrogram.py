"""The stream of sound: its equation, its settings, and what must not change its rows."""

import dataclasses

import numpy as np
import pytest

from bsn_jax import Dataset, Encoder, EncoderConfig, InputError
from bsn_jax.encoders.choices import choose_settings
from bsn_jax.encoders.streams.sound import levels
from bsn_jax.media.recordings import as_recording
from tests.media import bursts, piped, write_sound

SPANS = [(0, 0.3), (1, 1.9), (2.5, 2.6)]
SETTINGS = {"inputs": "sound", "snippet_seconds": 0.02, "sound.max_hz": 2000, "sound.slices": 2}


@pytest.fixture(scope="module")
def encoder():
    return Encoder.pretrained(EncoderConfig("there is no such network").updated(SETTINGS))


@pytest.fixture
def rows_of(encoder, tmp_path):
    def encode(samples, rate=8000):
        return encoder.encode(write_sound(tmp_path / "a.wav", samples, rate, "pcm_f32le"))[0]

    return encode


def loudest(rows):
    """The highest level in each slice, of which there are 100 a second."""
    return rows.reshape(2 * len(rows), -1).max(axis=1)


@pytest.mark.parametrize("length", [1, 5, 40])
def test_levels_follow_their_equation(length):
    powers = np.random.default_rng(0).lognormal(0, 3, (length, 2, 3)).astype(np.float32)
    steady, smoothed, means = 6, min(2, length), powers.mean(axis=1)
    span = min(steady + smoothed - 1, length)
    noise = np.zeros_like(means)
    for first in range(length - span + 1):
        runs = [
            means[i : i + smoothed].mean(axis=0) for i in range(first, first + span - smoothed + 1)
        ]
        noise[first : first + span] = np.maximum(noise[first : first + span], 4 * np.min(runs, 0))
    excess = np.maximum(powers - noise[:, None], 0)
    for time, row in enumerate(levels(powers, steady, 2)):
        floor = noise[time] + excess[max(time - 3, 0) : time + 4].max() / 1e5
        np.testing.assert_allclose(row, np.log1p(excess[time] / floor[None]), rtol=1e-4, atol=1e-5)


def test_gain_channels_and_rate_change_nothing(rows_of):
    samples = bursts(SPANS, 4, 8000)
    rows = rows_of(samples)
    assert len(rows) == 200
    for same in (samples / 1000, np.c_[samples, -samples], np.c_[0 * samples, samples]):
        np.testing.assert_allclose(rows_of(same), rows, atol=1e-2)
    clean = [rows_of(bursts(SPANS, 4, rate, noise=0), rate) for rate in (4000, 11_025, 250_000)]
    np.testing.assert_allclose(clean[1:], [clean[0]] * 2, atol=0.3)


def test_events_stand_out_of_any_steady_background_at_their_times(rows_of):
    centres, hum = (np.arange(400) + 0.5) / 100, bursts([(-1, 5)], 4, 8000, hz=300, noise=0)
    inside = np.max([np.minimum(centres - a, b - centres) for a, b in SPANS], axis=0)
    for noise, more in ((0, 0), (1e-3, hum), (0.02, 0)):
        level = loudest(rows_of(bursts(SPANS, 4, 8000, noise=noise) + more))
        assert level[inside > 0].min() > 5 > 3.5 > level[inside < -0.01].max()
    assert not rows_of(np.zeros(8000)).any()


def test_noise_that_begins_after_digital_silence_is_no_event(rows_of):
    assert loudest(rows_of(np.r_[np.zeros(16_000), bursts([], 3, 8000)])).max() < 3.5


@pytest.mark.parametrize("seconds", [0.002, 0.05, 9])
def test_a_live_stream_gives_the_same_rows_within_its_reach(encoder, tmp_path, seconds):
    path, rows = write_sound(tmp_path / "a.wav", bursts(SPANS, seconds, 8000), 8000), []
    with piped(path.read_bytes()):
        for part, heard in encoder.encode_in_parts(as_recording(None, "-"), is_live=True):
            assert heard <= len(rows) * 0.02 + encoder.reach + 0.3
            rows += list(part)
    assert len(rows) == max(round(seconds / 0.02), 1)
    np.testing.assert_allclose(rows, encoder.encode(path)[0], atol=1e-3)


def test_slow_motion_is_heard_in_real_time(encoder, tmp_path):
    samples = bursts(SPANS, 3, 40_000)
    real, slow = (write_sound(tmp_path / f"{r}.wav", samples, r) for r in (40_000, 4000))
    slowed = dataclasses.replace(as_recording(slow, None), speed=0.1)
    np.testing.assert_allclose(encoder.encode(slowed)[0], encoder.encode(real)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("rate", "hz", "length", "stride"),
    [(250_000, 50_000, 0.004, 0.001), (48_000, 3000, 0.06, 0.0083), (8000, 30, 1, 0.125)],
)
def test_the_settings_follow_the_events_and_the_bandwidth(tmp_path, rate, hz, length, stride):
    spans = [(length * n, length * (n + 1)) for n in (5, 10, 15)]
    times = np.arange(round(40 * length * rate)) / rate
    swell = sum(np.sin(np.pi * np.clip((times - a) / length, 0, 1)) ** 2 for a, _ in spans)
    samples = 0.3 * swell * np.sin(2 * np.pi * hz * times) + bursts([], 40 * length, rate)
    write_sound(tmp_path / "a.wav", samples, rate)
    (tmp_path / "a.txt").write_text("".join(f"{a:.6f}\t{b:.6f}\tcall\n" for a, b in spans))
    data = Dataset.open(tmp_path / "a.txt", audio=tmp_path / "a.wav")
    config = choose_settings(EncoderConfig(), data)
    assert config.snippet_seconds == stride >= config.sound.window_seconds / 2
    assert hz < config.sound.max_hz < 2.5 * hz
    with pytest.raises(InputError, match=r"encoder\.size has no effect without `videos=`"):
        choose_settings(EncoderConfig(size=64), data)
