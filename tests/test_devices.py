import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("which", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_those_that_need_four_devices(which):
    command = [sys.executable, "-m", "pytest", "-q", "-m", f"four_devices and {which}"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    root = Path(__file__).parents[1]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]
