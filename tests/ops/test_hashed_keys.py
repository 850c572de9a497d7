import jax
import numpy as np

from bsn_jax.ops.hashed_keys import hashed


def test_related_keys_give_uniform_and_uncorrelated_numbers():
    @jax.jit
    def draws(seed):
        key, other = (hashed(jax.random.key(seed + step)) for step in (0, 1))
        keys = [key, other, *jax.random.split(key), *(jax.random.fold_in(key, i) for i in (0, 1))]
        return [jax.random.uniform(key, (40_001,)) for key in keys]

    numbers = np.array(draws(0))
    with_next = np.vstack([numbers[:, 1:], numbers[:, :-1]])
    np.testing.assert_allclose(np.corrcoef(with_next), np.eye(12), atol=0.02)
    for row in numbers:
        np.testing.assert_allclose(np.histogram(row, 10, (0, 1))[0], 4000, rtol=0.06)
