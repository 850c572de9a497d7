import jax
import numpy as np
import pytest

from bsn_jax import Config
from bsn_jax.data.timing import Timeline
from bsn_jax.ops.bands import band_powers, quarter_octaves
from bsn_jax.temporal.train.corpus import examples_in_steps
from bsn_jax.temporal.train.examples import Example
from tests.helpers import padded


@pytest.mark.parametrize("band", range(18))
def test_a_wave_is_strongest_in_the_band_of_its_period_whatever_the_offset(band):
    period = np.geomspace(2.4, 48, quarter_octaves(6))[band]
    wave = np.sin(2 * np.pi * np.arange(1200) / period, dtype="f")[:, None]
    plain, moved = (np.hstack([*band_powers(x, 1200, 6, 18)])[300:900] for x in (wave, wave + 100))
    assert (plain.argmax(axis=1) == band).all()
    # Half of the amplitude is at positive frequencies, and a difference scales it by 2 sin(π/T).
    np.testing.assert_allclose(plain[:, band], np.sin(np.pi / period) ** 2, rtol=0.03)
    np.testing.assert_allclose(moved, plain, atol=1e-4)


def test_jax_with_padding_equals_numpy_without():
    rows = np.random.default_rng(0).normal(size=(101, 2)).astype("f")
    found = jax.jit(lambda *inputs: [*band_powers(*inputs, 4, 3)])(padded(rows, 160), 101)
    expected = [*band_powers(rows, 101, 4, 3)]
    np.testing.assert_allclose(np.array(found)[:, :101], expected, rtol=1e-2, atol=1e-4)


def test_steps_that_are_read_in_parts_equal_those_of_the_whole():
    rows = np.random.default_rng(0).normal(size=(4000, 2)).astype("f")
    config = Config().updated({"rescale_to": 0, "downsample": 5, "grid.bands": 9})
    example = Example("", rows, Timeline(1.0, 4000.0), np.empty((0, 2)), ())
    [steps] = examples_in_steps([example], config)
    np.testing.assert_allclose(
        steps.values[300:340], steps.values[:][300:340], rtol=1e-2, atol=1e-5
    )
