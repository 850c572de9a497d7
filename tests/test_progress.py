import logging
import os
import pty
import subprocess
import sys

from bsn_jax.progress import Progress

WORK = """
import logging
from bsn_jax.progress import Progress
logging.basicConfig(level=logging.INFO, format="%(message)s")
with Progress("TEM", 4, "steps") as progress:
    progress.update(2, "loss 2")
    progress.update(4, "loss 1")
"""


def test_a_log_gets_plain_lines_and_quick_work_none(caplog):
    with caplog.at_level(logging.INFO), Progress("TEM", 4, "steps") as progress:
        progress.update(1)
        progress.update(2, "loss 2")
    assert caplog.messages == ["TEM  2/4 steps  loss 2"]


def test_a_terminal_gets_a_bar_and_keeps_the_last_line():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    subprocess.run([sys.executable, "-c", WORK], stderr=theirs, env=environment, check=True)
    os.close(theirs)
    shown = b""
    while not shown.endswith(b"TEM  4/4 steps  loss 1\r\n"):
        shown += os.read(ours, 2**16)
    assert "━" in shown.decode()
