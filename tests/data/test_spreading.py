"""Without a stride, a wrong duration would squeeze a video's snippets."""

import numpy as np
import pytest

from bsn_jax import Dataset
from bsn_jax.data.spreading import unlike_the_others
from bsn_jax.data.timing import Timing
from bsn_jax.temporal.metadata import TrainingFacts
from bsn_jax.temporal.predict import rates


@pytest.mark.parametrize(
    ("counts", "durations", "fps", "is_refused"),
    [
        ([600, 900, 1200], [300, 450, 200], None, True),
        ([600, 600, 600], [300, 300, 200], None, True),
        ([600, 900, 1200], [300, 450, 500], [30, 30, 30], True),
        ([600, 900, 1200], [300, 450, 500], None, False),
        ([600, 900, 1200], [300, 450, 300], [30, 30, 60], False),
        ([100, 100, 100], [30, 35, 200], None, False),
        ([600, 900, 3], [300, 450, 3], None, False),
    ],
)
def test_an_odd_duration_is_refused_unless_strides_vary(counts, durations, fps, is_refused):
    timelines = [Timing(d).of_even_snippets(n) for n, d in zip(counts, durations, strict=True)]
    spans = dict(zip("abc", zip(counts, timelines, strict=True), strict=True))
    errors = unlike_the_others(spans, dict(zip("abc", fps or (), strict=False)))
    assert ["not in 1 videos: c (" in error for error in errors] == [True] * is_refused


@pytest.mark.parametrize("stride", [None, 0.25])
def test_a_duration_that_does_not_fit_the_stride_of_a_run_is_said(stride, monkeypatch):
    warnings = []
    monkeypatch.setattr(rates.log, "warning", lambda *parts: warnings.append(parts))
    features = {"a": np.zeros((600, 2))}
    data = Dataset.from_arrays(features, durations={"a": 150}, snippet_seconds=stride)
    [video] = data.reader().scan()[0].values()
    assert len(rates.at_known_rate(TrainingFacts((0.5, 0.5)), video).values) == 300
    assert len(warnings) == (stride is None)
