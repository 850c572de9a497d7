"""Runs a command as one of several processes."""

import contextlib
import io
import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import jax

from bsn_jax.cli.wording import with_flags
from bsn_jax.errors import InputError, TerminatedError
from bsn_jax.training.hosts import is_first
from bsn_jax.training.schedulers import open_mpi_5, own_gpus

_HEARTBEAT_SECONDS = 30


@contextlib.contextmanager
def joined(address: str | None, count: int | None, index: int | None) -> Iterator[None]:
    """Runs a whole command as one of several processes, of which only the first one reports.

    Without the coordinator's `address`, JAX detects the cluster. An error ends the process.
    """
    given = address, count, index
    if any(part is not None for part in given):
        if address is None or count is None or index is None:
            raise InputError(
                "Give --coordinator_address, --num_processes and --process_id together."
            )
        if index >= count:
            raise InputError(f"--process_id counts from 0, so it must be below {count}.")
        if not re.fullmatch(r".+:\d{1,5}", address):
            raise InputError(f"--coordinator_address takes HOST:PORT, not {address!r}.")
    _initialize(*(given if address else open_mpi_5(os.environ) or given))
    if not is_first():
        logging.getLogger("bsn_jax").setLevel(logging.ERROR)
    try:
        with contextlib.redirect_stdout(sys.stdout if is_first() else io.StringIO()):
            yield
    except TerminatedError:
        raise
    except InputError as error:
        _leave(f"Error: {with_flags(error)}", 2)
    except Exception:
        hint = "If another process has died, the same command on all of them continues the run."
        _leave(f"{traceback.format_exc()}\nError: this process failed. {hint}", 1)


def _leave(message: str, status: int) -> NoReturn:
    """Exits at once. The usual way would wait minutes for hosts that are gone, or waiting."""
    print(message, file=sys.stderr, flush=True)
    # The others often fail for the same reason, and say so unless the coordinator goes first.
    time.sleep(1)
    os._exit(status)


def _initialize(address: str | None, count: int | None, index: int | None) -> None:
    # The training loop handles SIGTERM itself.
    jax.config.update("jax_enable_preemption_service", False)
    options: dict[str, Any] = {"heartbeat_timeout_seconds": _HEARTBEAT_SECONDS}
    if address:
        options["cluster_detection_method"] = "deactivate"
        if address.startswith(("127.", "localhost:", "[::1]")):
            options["coordinator_bind_address"] = address
    gpus = own_gpus(os.environ)
    try:
        jax.distributed.initialize(address, count, index, gpus, **options)
    except ValueError as error:
        raise InputError(
            f"JAX found no TPU pod, Slurm step or Open MPI job ({error}) "
            "Give --coordinator_address, --num_processes and --process_id."
        ) from None
