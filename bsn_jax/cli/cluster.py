"""The flags for running on many hosts, and how such a run begins and ends."""

import contextlib
import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

from absl import flags

from bsn_jax.errors import InputError, TerminatedError


def define_flags(values: flags.FlagValues, module: str) -> None:
    own: dict[str, Any] = {"flag_values": values, "module_name": module}
    flags.DEFINE_bool("distributed", False, "Joins the TPU pod, Slurm step or Open MPI job.", **own)
    flags.DEFINE_string("coordinator_address", None, "HOST:PORT of process 0.", **own)
    flags.DEFINE_integer("num_processes", None, "How many processes there are.", 1, **own)
    flags.DEFINE_integer("process_id", None, "This one's number, from 0.", 0, **own)


@contextlib.contextmanager
def running(values: flags.FlagValues) -> Iterator[None]:
    """Starts JAX, with the other hosts if the flags name any. Otherwise nothing is contacted."""
    address, count, index = given = (
        values.coordinator_address,
        values.num_processes,
        values.process_id,
    )
    if given != (None,) * 3:
        if None in given:
            raise InputError(
                "Give --coordinator_address, --num_processes and --process_id together."
            )
        if index >= count:
            raise InputError(f"--process_id counts from 0, so it must be below {count}.")
        if not re.fullmatch(r".+:\d{1,5}", address):
            raise InputError(f"--coordinator_address takes HOST:PORT, not {address!r}.")

    from bsn_jax.compiling import enable_cache
    from bsn_jax.training import hosts

    if is_joined := bool(address or values.distributed):
        hosts.join(address, count, index)
    enable_cache()
    if not is_joined:
        yield
        return
    if not hosts.is_first():
        logging.getLogger("bsn_jax").setLevel(logging.ERROR)
    try:
        yield
    except TerminatedError:
        raise
    except InputError as error:
        _leave(f"Error: {error}", 2)
    except Exception:
        hint = "If another process has died, the same command on all of them continues the run."
        _leave(f"{traceback.format_exc()}\nError: this process failed. {hint}", 1)


def _leave(message: str, status: int) -> NoReturn:
    """The usual exit would wait minutes for hosts that are gone, or that wait for this one."""
    print(message, file=sys.stderr, flush=True)
    # The others often fail for the same reason, and say so unless the coordinator goes first.
    time.sleep(1)
    os._exit(status)
