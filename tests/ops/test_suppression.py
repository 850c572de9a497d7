import jax
import numpy as np
import pytest

from bsn_jax import greedy_nms, soft_nms
from tests import reference
from tests.helpers import as_proposals, random_segments, rows_of

METHODS = {
    "soft": (lambda p: soft_nms(p, 30, 0.65), lambda r: reference.soft_nms(r, 30, 0.65)),
    "soft_all": (lambda p: soft_nms(p, 30, 0.0, 0.5), lambda r: reference.soft_nms(r, 30, 0, 0.5)),
    "greedy": (lambda p: greedy_nms(p, 30, 0.5), lambda r: reference.greedy_nms(r, 30, 0.5)),
    "release": (
        lambda p: soft_nms(p, 30, 0.65, threshold_slope=0.25 / 50, strict=True),
        lambda r: reference.release_soft_nms(r, 30, 50),
    ),
}


def cases():
    rng = np.random.default_rng(0)
    for count in (0, 1, 2, 3, 29, 30, 31, 64):
        # Whole numbers give duplicates, and IoUs that equal a threshold.
        segments = random_segments(rng, count, 50, whole=True)
        yield np.column_stack([segments, rng.random(count)])
        yield np.column_stack([segments, rng.integers(0, 3, count) / 2])


@pytest.mark.parametrize("name", METHODS)
def test_equals_a_loop_under_jit_and_vmap(name):
    ours, loop = METHODS[name]
    batch = jax.tree.map(lambda *x: np.stack(x), *(as_proposals(rows, 64) for rows in cases()))
    results = jax.jit(jax.vmap(ours))(batch)
    for index, rows in enumerate(cases()):
        result = jax.tree.map(lambda x, i=index: x[i], results)
        np.testing.assert_allclose(rows_of(result), loop(rows), atol=1e-6)
        assert not np.asarray(result.segments)[~np.asarray(result.valid)].any()


@pytest.mark.parametrize(
    ("strict", "score"), [(False, 0.5 * np.exp(-(0.65**2) / 0.75)), (True, 0.5)]
)
def test_an_iou_at_the_threshold_decays_unless_strict(strict, score):
    proposals = as_proposals([[0, 20, 1], [0, 13, 0.5]], 2)
    assert soft_nms(proposals, 2, 0.65, strict=strict).scores[1] == pytest.approx(score)
