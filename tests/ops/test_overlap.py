import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import iou
from tests import reference
from tests.helpers import random_segments


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_equals_a_loop_and_is_zero_for_empty_segments(convert):
    rng = np.random.default_rng(0)
    a, b = (np.vstack([random_segments(rng, n, 30), [[4, 4]]]) for n in (7, 11))
    expected = [[reference.iou(x, y) for y in b] for x in a]
    np.testing.assert_allclose(iou(convert(a), convert(b)), expected, atol=1e-6)
