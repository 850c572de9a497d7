import numpy as np
import pytest

from bsn_jax.training.calibration import fit_calibration


def test_it_finds_the_true_chances_and_a_cut_as_good_as_the_best():
    rng = np.random.default_rng(0)
    logs = np.log(rng.uniform(0.02, 1, 5000))
    chances = 1 / (1 + np.exp(-3 * logs - 4))
    hits = rng.random(5000) < chances
    slope, bias, cut = fit_calibration(logs, hits, instances := int(1.2 * hits.sum()))
    assert (slope, bias) == pytest.approx((3, 4), abs=0.25)

    def f1(cut):
        return 2 * hits[chances >= cut].sum() / ((chances >= cut).sum() + instances)

    assert f1(cut) > max(map(f1, np.linspace(0, 1, 101))) - 0.005


@pytest.mark.parametrize("hits", [[], [True] * 5, [False] * 5, [True, True, False, False, False]])
def test_a_few_rows_of_any_kind_give_a_usable_calibration(hits):
    logs = np.linspace(-3, 0, len(hits))
    slope, bias, cut = fit_calibration(logs, np.array(hits, bool), 0 if not hits else 5)
    assert slope > 0 and abs(bias) < 6 and 0 < cut <= 0.5


def test_a_slope_that_is_held_up_keeps_the_mean_chance():
    """The scores say nothing of which rows are right."""
    rng = np.random.default_rng(0)
    logs, hits = rng.normal(-1, 1, 2000), rng.random(2000) < 0.3
    calibration = fit_calibration(logs, hits, 700, least_slope=0.5)
    assert calibration.slope == pytest.approx(0.5)
    assert calibration.of_logs(logs).mean() == pytest.approx(hits.mean(), abs=0.005)
