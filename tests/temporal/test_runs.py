import json
import shutil

import jax
import numpy as np
import pytest

import bsn_jax


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    config = bsn_jax.get_config("activitynet_release").updated({"tem.hidden": 8})
    model, folder = bsn_jax.Model.create(config, "features", 5), tmp_path_factory.mktemp("run")
    model.save(folder)
    return model, folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "moved")


def test_a_moved_run_loads_whole(saved, copy):
    loaded = bsn_jax.load(str(copy))
    assert loaded.config == saved[0].config
    jax.tree.map(np.testing.assert_array_equal, loaded, saved[0])


def test_a_run_is_never_overwritten(saved):
    with pytest.raises(bsn_jax.InputError, match="already holds a run"):
        saved[0].save(saved[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format is 99.*Upgrade"),
        ({"channels": 6}, "shapes|damaged"),
        ({"config": None}, "damaged"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(copy, change, message):
    path = copy / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(bsn_jax.InputError, match=message):
        bsn_jax.load(copy)


def test_truncated_weights_are_refused(copy):
    largest = max((p for p in copy.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.raises(bsn_jax.InputError, match="damaged"):
        bsn_jax.load(copy)
