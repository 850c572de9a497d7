import dataclasses
import logging
import operator
import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from bsn_jax.data.features.sources import Stored
from bsn_jax.errors import InputError, TerminatedError
from bsn_jax.training import checkpoints, loop
from bsn_jax.training.fitting import EarlyStopping, Trainer, fit
from bsn_jax.training.row_tables import JoinedRows, SpilledRows
from bsn_jax.training.tasks import BatchOrder, Task
from tests.helpers import assert_same_step_on_1_and_4_devices


def task_of(loss, examples, batch_size):
    """Each example is one row, which holds its own number."""
    table = np.arange(examples, dtype="f")[:, None]
    return Task(
        "Stage", loss, lambda i, draws: (i[:, None], draws), table, examples, batch_size, 1, draws=1
    )


def visits(params, _, batch):
    """A loss under which SGD counts how often each example came up."""
    return -jnp.where(batch.valid, params[batch.rows[:, 0, 0].astype(int)], 0).sum()


def noisy(params, _, batch):
    noise = jax.vmap(jax.random.uniform)(batch.keys) + batch.details[:, 0]
    return jnp.where(batch.valid, (noise - params[batch.rows[:, 0, 0].astype(int)]) ** 2, 0).sum()


NOISY = task_of(noisy, 9, 6)


def fitted(trainer, task=NOISY, steps=100, stopping=None):
    return fit(
        task, np.zeros(task.examples, "f"), optax.adam(0.1), steps, trainer, stopping=stopping
    )


def test_every_example_comes_once_an_epoch():
    task = task_of(visits, 103, 2)
    counts, _ = fit(task, np.zeros(103, "f"), optax.sgd(1.0), 9 * task.steps_per_epoch, Trainer())
    assert counts.tolist() == [9] * 103


def test_an_epoch_too_large_to_list_has_every_example_once_too():
    task = dataclasses.replace(NOISY, examples=2**22 + 6, batch_size=2**20)
    first, second = BatchOrder(task, 0).examples(range(10)).reshape(2, -1)
    assert (np.bincount(first + 1)[1:] == 1).all() and first.max() == task.examples - 1
    assert (first != second).any()


def test_the_order_follows_from_the_seed():
    a, b, c = (fitted(Trainer(seed), task_of(visits, 50, 5), 3)[0].tolist() for seed in (0, 0, 1))
    assert a == b != c


@pytest.mark.four_devices
def test_random_numbers_do_not_depend_on_the_devices():
    assert_same_step_on_1_and_4_devices(NOISY, np.ones(9, "f"))


def test_streamed_tables_give_the_same_weights():
    spilled = SpilledRows(1)
    for part in (parts := np.split(NOISY.table, [4])):
        spilled.append(part)
    joined = JoinedRows(
        [Stored(part.shape, operator.getitem, part) for part in parts], np.array([0, 4])
    )
    held = fitted(Trainer())[0]
    for table in (spilled, joined):
        np.testing.assert_array_equal(
            fitted(Trainer(), dataclasses.replace(NOISY, table=table))[0], held
        )


def counting(stop_at=None, terminate_at=None):
    """Early stopping whose record is the sum of the steps that it checked."""

    def update(record, step, _):
        if step == terminate_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return record + step, {}, step == stop_at

    return EarlyStopping(np.array(0), update)


@pytest.fixture
def interrupted(tmp_path):
    """A trainer for a stage that SIGTERM ended, with checkpoints at steps 30 and 40."""
    with pytest.raises(TerminatedError, match="step 40"):
        fitted(Trainer(0, 0.0, checkpoints=tmp_path), stopping=counting(terminate_at=30))
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["30", "40"]
    return lambda: Trainer(0, 0.0, checkpoints=tmp_path)


def assert_as_unbroken(result):
    jax.tree.map(np.testing.assert_array_equal, result, fitted(Trainer(), stopping=counting(80)))


def test_a_stage_continues_after_sigterm_and_is_then_not_trained_again(interrupted):
    assert_as_unbroken(fitted(interrupted(), stopping=counting(80)))
    assert_as_unbroken(
        fitted(interrupted(), dataclasses.replace(NOISY, loss=visits), stopping=counting())
    )


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(loop, "on_cpu", lambda: False)


def updates_of(stops, signals=lambda: [False]):
    """Each update's step, loss and signal, with one step in each call."""
    task, optimizer = dataclasses.replace(NOISY, steps_per_call=1, programs={}), optax.sgd(0.1)
    state = loop.initial_state(np.zeros(9, "f"), optimizer)
    updates = loop.train_steps(task, state, optimizer, stops, 0, signals)
    return np.array([(update.step, update.loss, *update.signals) for update in updates])


def test_the_host_runs_ahead_of_an_accelerator_until_a_stop_or_a_signal(request):
    losses = updates_of([0, 5, 12])[:, 1]
    request.getfixturevalue("as_on_an_accelerator")
    asked = iter(range(1, 13))
    steps, late, signals = updates_of([0, 5, 12], lambda: [next(asked) == 9]).T
    arrived = [0, 0, 1, 2, 5, 5, 5, 6, 9, 9, 9, 12]
    np.testing.assert_allclose(late.cumsum(), np.cumsum([0, *losses])[arrived])
    assert losses.all() and steps[signals > 0].tolist() == [9]


def test_running_ahead_changes_neither_checkpoints_nor_weights(request, tmp_path):
    task = dataclasses.replace(NOISY, steps_per_call=2, programs={})
    unbroken = fitted(Trainer(), task, stopping=counting(80))
    request.getfixturevalue("as_on_an_accelerator")
    with pytest.raises(TerminatedError, match="step 32"):
        fitted(Trainer(checkpoints=tmp_path), task, stopping=counting(terminate_at=30))
    resumed = fitted(Trainer(checkpoints=tmp_path), task, stopping=counting(80))
    jax.tree.map(np.testing.assert_array_equal, resumed, unbroken)


def test_a_truncated_checkpoint_gives_way_to_the_one_before(interrupted, tmp_path, caplog):
    for file in (path for path in tmp_path.glob("*/40/**/d/*") if path.is_file()):
        file.write_bytes(file.read_bytes()[:20])
    with caplog.at_level(logging.INFO):
        assert_as_unbroken(fitted(interrupted(), stopping=counting(80)))
    assert "40 are damaged" in caplog.text and "resumes at step 30" in caplog.text


def test_a_full_disk_gets_a_message_and_loses_nothing(interrupted, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"No space left.*intact"):
        patch.setattr(checkpoints.ocp.StandardCheckpointHandler, "finalize", fail)
        fitted(interrupted(), stopping=counting(80))
    assert_as_unbroken(fitted(interrupted(), stopping=counting(80)))


def test_a_loss_that_is_not_finite_ends_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    task = task_of(lambda params, *_: jnp.sqrt(params + 2.5).sum(), 4, 4)
    with pytest.raises(InputError, match="Stage loss stopped being finite by step 30"):
        fitted(Trainer(0, 0.0, checkpoints=tmp_path), task)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["10", "20"]
