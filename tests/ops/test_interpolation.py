import numpy as np
import pytest

from bsn_jax.ops.interpolation import rescale
from tests import reference
from tests.helpers import padded


@pytest.mark.parametrize("length", [1, 2, 3, 10, 37])
def test_rescale_equals_interp_and_never_reads_padding(length):
    rows = np.random.default_rng(length).normal(size=(length, 4))
    result = rescale(padded(rows, 40), length, 10)
    np.testing.assert_allclose(result, reference.rescale(rows, 10), atol=1e-5)
