"""What users stored with each released format opens whole. The files are never regenerated.

They hold synthetic data, and tiny models trained on it.
"""

from pathlib import Path

import numpy as np
import pytest

from bsn_jax.data.results import read_results

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("run", ["run_1_default", "run_1_release"])
def test_stored_runs_give_the_same_detections_on_the_stored_data_set(bsn, tmp_path, run):
    pytest.importorskip("tensorflow_datasets")
    inputs = f"--model={STORED / run}", f"--dataset={STORED}/dataset_1", "--subset=validation"
    bsn("detect", *inputs, "--max_proposals=5", f"--output={tmp_path}/found.json")
    [found] = read_results(tmp_path / "found.json", {}).values()
    [expected] = read_results(STORED / run / "expected.json", {}).values()
    np.testing.assert_allclose(found.segments, expected.segments, atol=1e-3)
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-3)
    assert found.labels == expected.labels
