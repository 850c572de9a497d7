import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax import TEM, get_config
from bsn_jax.temporal.curves import tem_labels, tem_loss
from tests import reference
from tests.helpers import padded, perturbed, random_segments

RECIPES = pytest.mark.parametrize("recipe", ["activitynet_paper", "activitynet_release"])


@pytest.mark.parametrize("length", [1, 2, 3, 20])
def test_network_equals_a_loop_whatever_the_padding_holds(length):
    features = np.random.default_rng(length).normal(size=(length, 5))
    tem = TEM(hidden=8, logit_scale=0.5)
    params = perturbed(tem.init(jax.random.key(0), jnp.zeros((1, 5)), 1))
    logits = tem.apply(params, padded(features, 24), length)[:length]
    np.testing.assert_allclose(logits, reference.tem(params["params"], features, 0.5), atol=1e-5)


@RECIPES
def test_labels_equal_a_loop(recipe):
    rng = np.random.default_rng(0)
    label = jax.jit(lambda *args: tem_labels(*args, 60, get_config(recipe).tem))
    for count in [0, 1, 2, 3, 4, 5, 6] * 3:
        instances = random_segments(rng, count, 80) - 10
        labels = label(padded(instances, 6, fill=30), jnp.arange(6) < count)
        expected = reference.tem_labels(instances, 60, "release" in recipe)
        np.testing.assert_array_equal(labels, expected)


@RECIPES
@pytest.mark.parametrize("positives", [0, 0.2, 1])
def test_loss_equals_a_loop_even_without_positives_or_negatives(recipe, positives):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(3, 10, 3)), rng.random((3, 10, 3)) < positives
    valid = np.arange(10) < np.array([[10], [4], [0]])
    loss = tem_loss(*map(jnp.asarray, (logits, labels, valid)), get_config(recipe).tem)
    expected = reference.tem_loss(logits[valid], labels[valid], "release" in recipe)
    assert loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("valid", [True, False])
@pytest.mark.parametrize("label", [True, False])
def test_loss_and_gradient_stay_finite_at_extreme_logits(valid, label):
    logits = jnp.tile(jnp.array([-1e4, 1e4])[None, :, None], (1, 1, 3))
    loss, gradient = jax.value_and_grad(tem_loss)(
        logits, jnp.full((1, 2, 3), label), jnp.full((1, 2), valid), get_config("hapt_paper").tem
    )
    assert np.isfinite(loss) and np.isfinite(gradient).all()


@pytest.mark.parametrize("size", [9, 12])
def test_a_wide_network_equals_the_loop_and_keeps_a_plateau_flat(size):
    features = np.random.default_rng(0).normal(size=(9, 128))
    features[1:] = features[1]
    tem = TEM(hidden=128)
    params = perturbed(jax.jit(tem.init)(jax.random.key(0), jnp.zeros((1, 128)), 1))
    logits = np.asarray(jax.jit(tem.apply)(params, padded(features, size), 9))[:9]
    np.testing.assert_allclose(logits, reference.tem(params["params"], features), atol=1e-4)
    assert (logits[3:7] == logits[3]).all()
