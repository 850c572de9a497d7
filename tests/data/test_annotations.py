import json

import numpy as np
import pytest

from bsn_jax import Dataset, InputError


def read(tmp_path, text):
    (tmp_path / "truth.json").write_text(text, encoding="utf-8")
    return Dataset.open(tmp_path / "truth.json")


def with_video(entry):
    return json.dumps({"database": {"007 é": entry}}, ensure_ascii=False)


def test_numbers_may_be_strings_and_ids_stay_whole(tmp_path):
    entry = {"duration": "9", "annotations": [{"segment": ["1.5", 2], "label": 3}]}
    [video] = read(tmp_path, "\ufeff" + with_video(entry)).videos
    assert (video.id, video.timing.duration, video.labels) == ("007 é", 9, ("3",))
    assert video.segments.tolist() == [[1.5, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "holds no videos"),
        ('{"database": {"a": {}, "a": {}}}', "'a' twice"),
        ('{"database": {"a": {"subset": "x", "duration": 1}, "b": {}}}', 'no "subset".*: b'),
        (with_video({"duration": 9, "segments": [[1, 2]]}), "007 é.*belong under"),
        (with_video({"duration": 0}), "007 é.*duration must be a positive"),
        (with_video({"annotations": [{"segment": [2, 1]}]}), "007 é.*ends before it starts"),
        (with_video({"annotations": [{"segment": [2, None]}]}), "007 é.*plain number"),
        (with_video({"annotations": [[1, 2]]}), '007 é.*needs a "segment"'),
    ],
)
def test_bad_annotations_name_the_file_and_the_item(tmp_path, text, message):
    with pytest.raises(InputError, match=f"truth.json.*{message}"):
        read(tmp_path, text)


def test_real_thumos14_csv_and_json_agree(real_data):
    table = Dataset.open(real_data / "thumos14/original/thumos14_test_groundtruth.csv")
    videos = Dataset.open(real_data / "thumos14/annotations.json").subset("test").videos
    expected = {video.id: video for video in videos}
    assert len(table.subset("test").videos) == len(expected) == 213
    for video in table.videos:
        match = expected[video.id]
        np.testing.assert_allclose(np.sort(video.segments, 0), np.sort(match.segments, 0))
        assert video.labels.count("Ambiguous") == match.labels.count("Ambiguous")


def test_the_case_of_subsets_and_the_spaces_in_labels_do_not_matter(tmp_path):
    entry = {"subset": "Test ", "annotations": [{"segment": [1, 2], "label": "high\xa0jump "}]}
    [video] = read(tmp_path, with_video(entry)).subset("TEST").videos
    assert video.labels == ("high jump",)


def test_thumos14_class_numbers_may_have_a_decimal_point(tmp_path):
    header = "video-name,t-init,t-end,frame-rate,label-idx\n"
    (tmp_path / "t.csv").write_text(header + "a,0,1,30,-1.0\na,2,3,30,7.0\n")
    assert Dataset.open(tmp_path / "t.csv").videos[0].labels == ("Ambiguous", "7")
