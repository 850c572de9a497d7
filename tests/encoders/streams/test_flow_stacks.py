"""The samples and the features of an encoder with stacks of flow, as the paper has them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import Encoder, EncoderConfig
from bsn_jax.media.clips import Clip
from tests.media import texture, write_video

pytest.importorskip("av")
from bsn_jax.encoders.sampling import Sampler


@pytest.fixture
def encoder(tiny_resnet):
    def make(size, snippet_seconds=0.5):
        config = EncoderConfig(str(tiny_resnet), "both", snippet_seconds, size, 5, 0.1)
        return Encoder.pretrained(config)

    return make


def samples_of(encoder, path):
    """Each snippet's frame, each snippet's stack of flows, and the video's duration."""
    readers, arrays = [stream.reader() for stream in encoder.streams], ([], [])
    sampler = Sampler(Clip(path), encoder.config.chosen(), readers)
    for stream, sample in sampler.samples():
        arrays[stream].extend([sample.load()] * len(sample.span.snippets))
    return *map(np.array, arrays), sampler.duration


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_snippet_shows_the_frame_at_its_centre(encoder, tmp_path, rotation):
    times = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.04, 0.2], 39)])
    images = [np.full((48, 64, 3), 6 * index, np.uint8) for index in range(40)]
    path = write_video(tmp_path / "a.mp4", images, times, rotation=rotation)
    frames, stacks, duration = samples_of(encoder(32, 0.25), path)
    expected = times.searchsorted(np.arange(0.125, duration, 0.25), "right") - 1
    assert [round(frame.mean() / 6) for frame in frames] == expected.tolist()
    assert len(stacks) == len(frames)


@pytest.mark.parametrize("fps", [8, 15, 25, 60])
def test_flow_is_a_speed_at_any_frame_rate(encoder, tmp_path, fps):
    """Still for a second, then a quarter of the frame a second to the right."""
    wide, times = texture(0, 720, 480, grain=30), np.arange(2 * fps) / fps
    shifts = (120 * np.maximum(times - 1, 0)).round().astype(int)
    path = write_video(tmp_path / "a.mp4", [wide[:, 200 - x : 680 - x] for x in shifts], times)
    still, _, _, moving = np.median(samples_of(encoder(96), path)[1], axis=(1, 2))
    np.testing.assert_allclose(still, 128, atol=1)
    np.testing.assert_allclose(moving, [128 + 127 / 4, 128] * 5, atol=2)


def test_one_frame_is_one_snippet(encoder, tmp_path):
    frames, [stack], _ = samples_of(encoder(32), write_video(tmp_path / "a.mp4", [texture(0)], [0]))
    assert len(frames) == 1 and (stack == 128).all()


def test_features_are_the_pooled_activations_of_the_two_streams(encoder, tmp_path):
    images = [np.roll(texture(0), 2 * shift, axis=1) for shift in range(30)]
    path, encoder = write_video(tmp_path / "a.mp4", images, np.arange(30) / 10), encoder(32)
    features, duration = encoder.encode(path)
    embed = jax.jit(encoder.backbone.embed)
    expected = [
        embed({"params": stream.params_to_tune()}, stream.network_input(jnp.asarray(samples)))
        for stream, samples in zip(encoder.streams, samples_of(encoder, path)[:2], strict=True)
    ]
    assert (len(features), duration) == (6, pytest.approx(3))
    np.testing.assert_allclose(features, np.hstack(expected), atol=1e-4)
