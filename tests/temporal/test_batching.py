import jax
import numpy as np
import pytest

from bsn_jax.temporal.predict.batching import map_videos
from tests.helpers import random_examples


def scaled_sum(factor, values, length):
    return factor * values.sum(), length


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.four_devices
def test_every_video_gets_its_own_output_once(monkeypatch, backend):
    """Under the name of an accelerator, batches go to all the simulated devices in turn."""
    if backend == "cpu" and jax.default_backend() != "cpu":
        pytest.skip("the CPU's compiler options need a CPU")
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    videos = random_examples([20_000, 100, 17_000, 3, 40_000, 129, 100, 20_001], channels=1)
    outputs = list(map_videos(scaled_sum, np.float32(2), videos, usual_length=100))
    assert sorted(video.id for video, _ in outputs) == [video.id for video in videos]
    for video, (total, length) in outputs:
        assert length == len(video.values)
        assert total == pytest.approx(2 * video.values.sum(), abs=0.01)
