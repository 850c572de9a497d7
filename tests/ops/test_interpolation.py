import numpy as np
import pytest

from bsn_jax.ops.interpolation import resample, rescale
from tests import reference
from tests.helpers import padded


@pytest.mark.parametrize("length", [1, 2, 3, 10, 37])
def test_rescale_equals_interp_and_never_reads_padding(length):
    rows = np.random.default_rng(length).normal(size=(length, 4))
    result = rescale(padded(rows, 40), length, 10)
    np.testing.assert_allclose(result, reference.rescale(rows, 10), atol=1e-5)


@pytest.mark.parametrize("length", [1, 4, 6, 18, 45])
def test_resampling_averages_when_it_squeezes_and_interpolates_when_it_stretches(length):
    rows = 100 + np.random.default_rng(0).normal(size=(length, 2))
    means = rows.repeat(6, axis=0).reshape(6, length, 2).mean(axis=1)
    expected = means if length >= 6 else reference.rescale(rows, 6)
    np.testing.assert_allclose(resample(padded(rows, 45), length, 6), expected, atol=1e-4)
