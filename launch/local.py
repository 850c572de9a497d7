"""Runs one `bsn` command as several processes on this machine.

python launch/local.py --processes=2 -- train --annotations=FILE --features=DIR --workdir=RUN
"""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time

from absl import app, flags

from bsn_jax.cli.repeats import parse_flags
from bsn_jax.errors import InputError
from bsn_jax.training.schedulers import visible_gpus

_PROCESSES = flags.DEFINE_integer("processes", 2, "How many processes to start.", 1)
_DEVICES = flags.DEFINE_integer("devices", 1, "GPUs, or simulated CPU devices, for each.", 1)
_GRACE_SECONDS = 60


def main(argv: list[str]) -> int:
    if not (command := argv[1:]):
        raise app.UsageError("Give a bsn command after --.", exitcode=2)
    try:
        parse_flags(
            flags.FLAGS, [*itertools.takewhile(lambda a: a not in ("--", command[0]), sys.argv[1:])]
        )
    except InputError as error:
        raise app.UsageError(str(error), exitcode=2) from None
    if 0 < (gpus := len(visible_gpus(os.environ))) < (wanted := _PROCESSES.value * _DEVICES.value):
        raise app.UsageError(
            f"That needs {wanted} GPUs, and this machine shows {gpus}. Processes cannot share one. "
            "Lower --processes or --devices, or set JAX_PLATFORMS=cpu.",
            exitcode=2,
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command += [f"--coordinator_address={address}", f"--num_processes={_PROCESSES.value}"]
    children = [_start(command, index) for index in range(_PROCESSES.value)]

    def pass_on(number: int, _: object) -> None:
        for child in children:
            child.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):  # The processes may have work to save.
        signal.signal(number, pass_on)
    deadline = None
    try:
        while None in (statuses := [child.poll() for child in children]):
            # A process that failed before joining would leave the others waiting for minutes.
            deadline = deadline or (time.monotonic() + _GRACE_SECONDS if any(statuses) else None)
            if deadline and time.monotonic() > deadline:
                break
            time.sleep(0.1)
    finally:
        pass_on(signal.SIGKILL, None)
    return next((status if status > 0 else 128 - status for status in statuses if status), 0)


def _start(command: list[str], index: int) -> subprocess.Popen[bytes]:
    own = range(index * _DEVICES.value, (index + 1) * _DEVICES.value)
    devices = {
        "JAX_NUM_CPU_DEVICES": str(len(own)),
        "JAX_LOCAL_DEVICE_IDS": ",".join(map(str, own)),
    }
    arguments = [sys.executable, "-m", "bsn_jax", *command, f"--process_id={index}"]
    return subprocess.Popen(arguments, env=os.environ | devices)


if __name__ == "__main__":
    app.run(main)
