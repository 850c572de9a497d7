"""Trains one stage of a run: reports its progress, saves it, and takes it up again."""

import contextlib
import dataclasses
import itertools
import logging
import math
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from bsn_jax.data.files import AnyPath
from bsn_jax.errors import InputError, TerminatedError
from bsn_jax.progress import Progress
from bsn_jax.training import hosts
from bsn_jax.training.checkpoints import restore_latest, save_checkpoint
from bsn_jax.training.logs import Logs
from bsn_jax.training.loop import State, initial_state, train_steps
from bsn_jax.training.schedulers import memory_limit
from bsn_jax.training.tasks import Params, Task

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Trainer:
    """Holds the seed, the limits and the outputs that all stages of one run share."""

    seed: int = 0
    checkpoint_seconds: float = 60.0
    memory: float = math.inf
    """How many bytes of training data are held in memory. Larger data is streamed."""
    checkpoints: AnyPath | None = None
    logs: Logs | None = None
    _stages: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**31:
            raise InputError(f"seed must be from 0 to {2**31 - 1}, not {self.seed}.")

    def log(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        if self.logs:
            self.logs.write(stage, step, figures)

    def next_folder(self, name: str) -> AnyPath | None:
        """Returns the folder for the checkpoints of the next stage, if the run keeps any."""
        stage = f"{next(self._stages)}_{re.sub('[^a-z]+', '_', name.lower())}"
        return self.checkpoints and self.checkpoints / stage


def memory_for_data() -> float:
    """Returns how many bytes of training data fit on the host and on each device."""
    if jax.process_count() > 1:
        return 0  # Each host then reads only its slice of every batch.
    host = min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), memory_limit())
    device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    # The host has up to three copies while the data is put in order.
    return min(host / 6, device / 3)


class EarlyStopping(NamedTuple):
    """Checks the weights at each report, and decides whether training ends there."""

    record: Any
    """A tree of arrays with what the checks have found so far. Checkpoints include it."""
    check: Callable[[Any, int, Params], tuple[Any, dict[str, float], bool]]
    """Takes the record, step and weights. Returns the next record, figures, and whether to stop."""


def fit(
    task: Task,
    params: Params,
    optimizer: optax.GradientTransformation,
    steps: int,
    trainer: Trainer,
    reports: int = 10,
    stopping: EarlyStopping | None = None,
) -> tuple[Params, Any]:
    """Trains up to step `steps`, starting from the last checkpoint if there is one.

    Returns:
        The weights, and the last record of `stopping`.
    """
    folder = trainer.next_folder(task.name)
    done, state, record = 0, initial_state(params, optimizer), stopping and stopping.record
    if folder:
        done, (state, record) = hosts.on_first(lambda: restore_latest(folder, (state, record)))
    if done:
        log.info("%s  %s", task.name, f"resumes at step {done}" if done < steps else "is trained")
    if done == steps:
        return state.params, record
    goals = sorted({math.ceil(steps * (i + 1) / reports) for i in range(reports)})
    meter, saved_at = _Meter(task, done, trainer), time.monotonic()
    with _catching_sigterm(bool(folder)) as terminated, Progress(task.name, steps, "steps") as bar:

        def signals() -> list[bool]:
            return [terminated.is_set(), time.monotonic() - saved_at >= trainer.checkpoint_seconds]

        stops = [done, *(goal for goal in goals if goal > done)]
        for update in train_steps(task, state, optimizer, stops, trainer.seed, signals):
            step, (must_end, is_due), finished = update.step, update.signals, False
            _require_finite(task, step, update.loss)
            meter.loss += update.loss
            figures: dict[str, float] = {}
            if stopping and step in goals:
                record, figures, finished = stopping.check(record, step, _copy(update.state.params))
            bar.update(step, meter.report(step, figures) if step in goals else "")
            if (finished := finished or step == steps) or (folder and (must_end or is_due)):
                state = _copy(update.state)
                _require_finite(task, step, state)
                _save(trainer, folder, steps if finished else step, (state, record))
                saved_at = time.monotonic()
            if finished or must_end:
                break
    if any(hosts.each(terminated.is_set)):
        raise TerminatedError(f"Saved {task.name} at step {step}. The same command continues.")
    return state.params, record


@dataclasses.dataclass
class _Meter:
    """Adds up the loss and the time between two reports."""

    task: Task
    step: int
    trainer: Trainer
    loss: float = 0.0
    since: float = dataclasses.field(default_factory=time.monotonic)

    def report(self, step: int, figures: dict[str, float]) -> str:
        """Logs the mean loss and the speed since the last report, and gives them as text."""
        count, now = step - self.step, time.monotonic()
        rate = count / self.task.steps_per_epoch * self.task.videos / (now - self.since)
        figures = {"loss": self.loss / count} | figures
        logged = figures | {"videos_per_second": rate}
        hosts.on_first(lambda: self.trainer.log(self.task.name, step, logged))
        self.step, self.loss, self.since = step, 0.0, now
        text = "  ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures.items())
        return f"{text}  {rate:.{0 if rate >= 10 else 2}f} videos/s"


def _copy(tree: Any) -> Any:
    """Copies a tree to the host. On a CPU, `device_get` gives a view that a step overwrites."""
    return jax.tree.map(np.array, tree)


def _save(trainer: Trainer, folder: AnyPath | None, step: int, tree: tuple[State, Any]) -> None:
    def save() -> None:
        if folder:
            save_checkpoint(folder, step, tree)
        if trainer.logs:
            trainer.logs.publish()

    hosts.on_first(save)


def _require_finite(task: Task, step: int, tree: Any) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise InputError(
            f"The {task.name} loss stopped being finite by step {step}; any checkpoint from before "
            "is kept. Lower the learning rate, or scale the features down."
        )


@contextlib.contextmanager
def _catching_sigterm(wanted: bool) -> Iterator[threading.Event]:
    """Turns SIGTERM into an event while the block runs, so that training can save first."""
    terminated = threading.Event()
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield terminated
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    try:
        yield terminated
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
