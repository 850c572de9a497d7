import numpy as np

from bsn_jax.data.timing import Timeline
from bsn_jax.temporal.train.examples import Example
from bsn_jax.temporal.train.relevance import channel_weights
from bsn_jax.temporal.train.scaling import measure_scaling
from tests.helpers import PLAIN


def test_the_weights_follow_the_variance_between_the_classes():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 0, 2, 0], [10, 20, 5, 15, 10])
    values = rng.normal(size=(2, 60, 4)).astype("f") * [1, 1, 50, 1] + 3 * np.eye(4)[labels]
    instances = np.array([[10.0, 30], [35, 50]])
    examples = [Example("", own, Timeline(1, 60), instances, ("a", "b")) for own in values]
    weights = channel_weights(examples, measure_scaling(list(values), PLAIN, "features"))
    means = np.array([values[:, labels == label].mean(axis=(0, 1)) for label in labels])
    shares = means.var(axis=0) / values.var(axis=(0, 1))
    np.testing.assert_allclose(weights**2, (shares / shares.mean() + 0.1) / 1.1, atol=1e-3)
    assert weights[:2].min() > 3 * weights[2:].max()
