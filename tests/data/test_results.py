import csv
import json

import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.annotations.writing import write_videos
from bsn_jax.data.results.reading import Result, read_results
from bsn_jax.data.timing import Timing

SOME = Result(np.array([[0.25, 1e5], [0.333, 2]]), np.array([0.5, 1e-30]))


def write_results(path, results):
    videos = (
        Video(name, None, Timing(), own.segments, own.labels or ("",) * len(own.scores), own.scores)
        for name, own in results
    )
    write_videos(path, videos, as_results=True)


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


AWKWARD = ("=1+1", "a --> b <i>&", "'quoted", '-"x", y', "@é")


def test_a_csv_keeps_text_as_text_and_reads_back(tmp_path):
    results = {name: SOME._replace(labels=(name, "plain")) for name in AWKWARD}
    write_results(tmp_path / "r.csv", results.items())
    rows = list(csv.reader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines()))
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
    for name, read in read_results(tmp_path / "r.csv", {}).items():
        assert read.labels == results.pop(name).labels
        np.testing.assert_allclose(read.segments, SOME.segments)
    assert not results


def test_webvtt_has_cues_in_order_of_time_with_plain_text(tmp_path):
    result = Result(np.array([[3661.5, 3662], [59.9996, 60]]), np.array([0.9, 0.25]), AWKWARD[:2])
    write_results(tmp_path / "{video}.vtt", [("../a", result)])
    assert (tmp_path / "%2E.%2Fa.vtt").read_text().split("\n\n") == [
        "WEBVTT",
        "00:01:00.000 --> 00:01:00.001\na --&gt; b &lt;i&gt;&amp; (0.25)",
        "01:01:01.500 --> 01:01:02.000\n=1+1 (0.90)\n",
    ]


def test_results_take_the_ids_of_the_annotations(tmp_path):
    write_results(tmp_path / "r.json", [("abc", SOME), ("other", SOME)])
    assert read_results(tmp_path / "r.json", {"v_abc": None}).keys() == {"v_abc", "other"}
