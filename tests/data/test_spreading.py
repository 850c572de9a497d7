"""Without a stride, a wrong duration would squeeze a video's snippets."""

import numpy as np
import pytest

from bsn_jax import Dataset
from bsn_jax.data.features.sources import Expected
from bsn_jax.data.spreading import unlike_the_others
from bsn_jax.data.timing import Timing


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


@pytest.mark.parametrize(
    ("stride", "known", "is_read"),
    [(None, (0.5, 0.5), False), (0.25, (0.5, 0.5), True), (None, (0.5, 2.0), True)],
)
def test_a_duration_has_to_fit_the_stride_of_a_run(stride, known, is_read):
    features = {"a": np.zeros((600, 2))}
    data = Dataset.from_arrays(features, durations={"a": 150}, snippet_seconds=stride)
    reader = data.reader(Expected(channels=2, snippet_seconds=known))
    assert len(list(reader.stream(["a"]))) == is_read
    assert is_read or "4 snippets a second, and training had 2" in reader.bad.problems["a"]
