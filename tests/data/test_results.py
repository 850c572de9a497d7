import json

import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.data.results import Result, read_results, write_results

SOME = Result(np.array([[0.25, 1e5], [1 / 3, 2]]), np.array([0.5, 1e-30]))


def test_written_results_read_back(tmp_path):
    labelled = SOME._replace(labels=('"%s"', "é =1"))
    results = {'a"%d é': SOME, "none": Result(np.empty((0, 2)), np.empty(0)), "b": labelled}
    write_results(tmp_path / "r.json", results.items())
    assert json.loads((tmp_path / "r.json").read_text()).keys() >= {"version", "external_data"}
    read = read_results(tmp_path / "r.json", {})
    assert read.keys() == results.keys()
    for name, result in results.items():
        np.testing.assert_allclose(read[name].segments, result.segments, atol=1e-6)
        np.testing.assert_allclose(read[name].scores, result.scores, rtol=1e-6)
        assert read[name].labels == result.labels


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def failing():
        yield "a", SOME
        raise InputError("bad video")

    (tmp_path / "r.json").write_text("old")
    with pytest.raises(InputError):
        write_results(tmp_path / "r.json", failing())
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("r.json", "old")]


def test_a_csv_is_sorted_with_ties_in_file_order_and_turned_into_seconds(tmp_path):
    (tmp_path / "r.csv").write_text("video-name,f-init,f-end,score\na,0,5,1\na,5,9,2\na,2,3,1\n")
    segments = read_results(tmp_path / "r.csv", {"a": 10.0})["a"].segments
    assert segments.tolist() == [[0.5, 0.9], [0, 0.5], [0.2, 0.3]]


@pytest.mark.parametrize(
    "row",
    [
        {"segment": [1, 2]},
        {"segment": [1], "score": 1},
        {"segment": [2, 1], "score": 1},
        {"segment": [1, 2], "score": None},
        [1, 2],
    ],
)
def test_a_bad_row_names_its_video(tmp_path, row):
    (tmp_path / "r.json").write_text(json.dumps({"results": {"clip": [row]}}))
    with pytest.raises(InputError, match="video 'clip'"):
        read_results(tmp_path / "r.json", {})
