import os
from pathlib import Path

import jax
import pytest

from bsn_jax.caching import enable_cache
from bsn_jax.cli.main import main
from bsn_jax.data.synthetic import write_synthetic

# Parallel workers share a GPU, where there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The commands keep compiled programs; not in the home folder of whoever runs the tests.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".pytest_cache")
if os.environ.get("BSN_QUICK_COMPILER"):
    # This halves the time to compile. Later releases of JAX don't know the second flag.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0" + (
        " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
    )
jax.config.update("jax_numpy_rank_promotion", "raise")
# The reference loops are in float64; a GPU's default products are too coarse to compare with them.
jax.config.update("jax_default_matmul_precision", "highest")
enable_cache()


def pytest_collection_modifyitems(items):
    """Several CPU devices turn the cache off, so their tests get a process of their own."""
    if len(jax.devices("cpu")) < 4:
        items[:] = [item for item in items if not item.get_closest_marker("four_devices")]


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("BSN_DATA"):
        pytest.skip("BSN_DATA does not name a folder of real data")
    return Path(os.environ["BSN_DATA"])


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    write_synthetic(folder, videos=24, channels=8, snippets=120)
    return folder


@pytest.fixture
def bsn(capsys):
    """Runs a command that has to succeed, and returns what it printed."""

    def run(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr()

    return run


@pytest.fixture
def refusal(bsn, capsys):
    """Runs a command that has to end with status 2, and returns its standard error."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            bsn(*arguments)
        assert stop.value.code == 2
        message = capsys.readouterr().err
        assert message.count("Error: ") >= 1
        return message

    return run


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """A safetensors file of random weights."""
    pytest.importorskip("safetensors")
    from tests.media import write_resnet

    return write_resnet(tmp_path_factory.mktemp("resnet") / "tiny.safetensors")
