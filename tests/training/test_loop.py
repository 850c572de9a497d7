import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from bsn_jax import InputError
from bsn_jax.training.loop import Task, fit, train_steps
from tests.helpers import assert_same_step_on_1_and_4_devices


def visits(params, _, batch):
    """A loss under which SGD counts how often each example came up."""
    return -jnp.where(batch.valid, params[batch.indices], 0).sum()


def test_every_example_comes_once_an_epoch():
    task = Task("count", visits, None, examples=103, batch_size=2)
    counts = fit(task, np.zeros(103, np.float32), optax.sgd(1.0), 9 * task.steps_per_epoch, 0)
    assert counts.tolist() == [9] * 103


def test_the_order_follows_from_the_seed():
    task = Task("count", visits, None, examples=50, batch_size=5)
    a, b, c = (fit(task, np.zeros(50, np.float32), optax.sgd(1.0), 3, seed) for seed in (0, 0, 1))
    assert a.tolist() == b.tolist() != c.tolist()


def test_random_keys_do_not_depend_on_the_devices():
    def noisy(params, _, batch):
        noise = jax.vmap(jax.random.uniform)(batch.keys)
        return jnp.where(batch.valid, noise * params[batch.indices], 0).sum()

    assert_same_step_on_1_and_4_devices(Task("noise", noisy, None, 9, 6), np.ones(9, np.float32))


def test_a_loss_that_is_not_finite_ends_the_run():
    task = Task("TEM", lambda params, *_: jnp.log(params), None, 4, 4)
    with pytest.raises(InputError, match="TEM loss stopped being finite"):
        list(train_steps(task, np.float32(-1), optax.sgd(1.0), 2, 0))
