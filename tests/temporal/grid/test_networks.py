import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax.temporal.grid.networks import GridPEM
from bsn_jax.temporal.grid.segments import make_grid, pyramid, tiers_of, within
from bsn_jax.temporal.inputs import standardise
from bsn_jax.temporal.layers import add_noise
from bsn_jax.temporal.train.corpus import Corpus
from bsn_jax.temporal.train.crop_sampling import Places
from bsn_jax.temporal.train.crops import Cropper, crop_targets
from bsn_jax.temporal.train.scaling import measure_scaling
from tests import reference
from tests.helpers import PLAIN, padded, perturbed, random_examples


def valid_segments(levels, size, length):
    grid = jax.jit(functools.partial(make_grid, levels, size))(length)
    return np.asarray(grid.segments)[np.asarray(grid.valid)]


@pytest.mark.parametrize("length", [1, 2, 37, 64])
def test_the_grid_equals_loops_and_reaches_both_ends(length):
    expected = [
        (start, min(start + span * stride, length))
        for stride, spans in [
            (1, range(1, 9)),
            (2, range(5, 9)),
            (4, range(5, 9)),
            (8, range(5, 9)),
        ]
        for span in spans
        for start in range(0, length - (span - 1) * stride, stride)
    ]
    assert valid_segments(pyramid(64, 8), 70, length).tolist() == list(map(list, expected))
    assert (0, length) in expected


def test_the_grid_is_linear_in_length_whatever_the_longest_duration():
    assert len(valid_segments(pyramid(4096, 16), 4096, 4096)) < 1.5 * 16 * 4096


def test_the_tiers_hold_the_durations_of_one_pyramid_each_once():
    levels, found = pyramid(32, 8), []
    for tier in tiers_of(levels, 512):
        size = 1024 // tier.zoom
        grid = jax.jit(lambda n=size, t=tier: within(make_grid(levels, n, n), t.low, t.high))()
        starts, ends = tier.zoom * np.asarray(grid.segments)[np.asarray(grid.valid)].T
        found += ends[starts == 0].tolist()
    assert found == [k * lv.stride for lv in pyramid(512, 8) for k in range(lv[1], lv[2] + 1)]


def test_pem_equals_loops_on_the_finest_level():
    pem, x = GridPEM(pyramid(4, 4), 5), np.random.default_rng(0).normal(size=(9, 3))
    params = perturbed(jax.jit(pem.init)(jax.random.key(0), jnp.zeros((1, 3)), 1))
    found = jax.jit(pem.apply)(params, padded(x, 12), 9).log_ratio.reshape(4, 12)
    p, rows = jax.device_get(params["params"]), np.pad(x, ((1, 1), (0, 0)))
    for span in range(1, 5):
        for start in range(10 - span):
            hidden = (
                rows[start : start + 2].ravel() @ p["start"]["kernel"]
                + rows[start + span : start + span + 2].ravel() @ p["end"]["kernel"]
                + x[start : start + span].mean(axis=0) @ p["centre"]["kernel"]
                + p["start"]["bias"]
                + p["durations0"][span - 1]
            )
            output = np.maximum(hidden, 0) @ p["output"]["kernel"] + p["output"]["bias"]
            assert found[span - 1, start] == pytest.approx(3 * output[0], abs=1e-4)


@pytest.fixture(scope="module")
def crops():
    """Of a video whose one channel is its own clock, with each crop's targets."""
    example = random_examples([300, 1, 1, 1, 1, 1])[0]
    example = example.in_steps(np.arange(300, dtype="f")[:, None] + 0.5, 1.0)
    cropper = Cropper.create(corpus := Corpus.of([example]), 128, 0.3)
    speeds, positions = np.random.default_rng(0).random((30, 2)).T
    cuts = cropper.origins(Places(np.zeros(30, int), positions, np.ones(30)), speeds)
    [tier] = tiers_of(levels := pyramid(128, 16), 128)

    def one(rows, cut):
        crop = cropper.shape.crop(jax.device_put(corpus.truth), cut)
        grid = make_grid(levels, 128, crop.length)
        return crop, grid, crop_targets(grid, crop, tier, 0.025), cropper.shape.values(rows, cut)

    batch = jax.device_get(jax.jit(jax.vmap(one))(corpus.table[cropper.rows(cuts)], cuts))
    return example, [jax.tree.map(lambda x, i=i: x[i], batch) for i in range(30)]


def test_a_stretched_crop_keeps_instances_at_their_features(crops):
    example, results = crops
    for crop, _, _, values in results:
        step = 300 / crop.place.total
        origin = values[60, 0] - 60.5 * step
        np.testing.assert_allclose(values[1:-1, 0], origin + np.arange(1.5, 127) * step, atol=1e-2)
        starts, ends = example.instances.T
        touched = example.instances[(ends > origin) & (starts < origin + 128 * step)]
        np.testing.assert_allclose(origin + crop.instances[crop.valid] * step, touched, atol=1e-2)
    firsts = [(crop.place.first, crop.place.total - 128 - crop.place.first) for crop, *_ in results]
    assert np.min(firsts, axis=0).tolist() == [0, 0]


def test_each_whole_instance_puts_one_unit_on_the_segments_like_it(crops):
    seen = 0
    for crop, grid, targets, _ in crops[1]:
        instances = crop.instances[crop.valid]
        whole = instances[(instances[:, 0] >= 0) & (instances[:, 1] <= 128.001)]
        assert targets.mass.sum() == pytest.approx(len(whole), abs=1e-3)
        if len(whole) == 1:
            seen, best = seen + 1, targets.mass.argmax()
            moved = grid.segments[best] + targets.shifts[best] * grid.strides[best]
            assert reference.iou(moved, whole[0]) > 0.95
    assert seen


def test_noise_has_the_deviation_asked_for():
    noise = add_noise(jnp.zeros((9999, 3)), 0.5, jax.random.key(0))
    assert (float(noise.mean()), float(noise.std())) == pytest.approx((0, 0.5), abs=0.01)


def test_scaling_undoes_any_units_and_ignores_constant_channels():
    noise = np.random.default_rng(0).normal(size=(500, 4))
    values = (noise * [1e-6, 1e6, 1, 0] + [0, 0, 1e4, 0.1]).astype("f")
    scaled = standardise(
        jnp.asarray(values),
        measure_scaling([values[:9], values[9:]], PLAIN, "features"),
        "features",
    )
    expected = (noise - noise.mean(axis=0)) / noise.std(axis=0) * [1, 1, 1, 0]
    np.testing.assert_allclose(scaled, expected, atol=5e-3)


def test_a_marker_for_missing_values_leaves_the_scaling_as_it_was():
    values = np.random.default_rng(0).normal(size=(2000, 4)).astype("f")
    values[:, 3] *= np.arange(2000) % 100 == 1
    marked = values.copy()
    marked[50], marked[70, 0] = -9999, 1e9
    clean, found = (
        measure_scaling([rows], PLAIN, "features")["values"] for rows in (values, marked)
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=0.02), found, clean)


def test_a_channel_that_is_active_only_at_the_end_of_a_long_recording_is_kept():
    values = np.zeros((100_000, 2), np.float32)
    values[-1000:, 1] = 1
    factors = measure_scaling([values], PLAIN, "features")["values"]["factor"]
    np.testing.assert_allclose(factors, [0, 1 / values[:, 1].std()], rtol=1e-3)
