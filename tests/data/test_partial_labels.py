"""Annotations that say which stretches and classes were labelled."""

import json
from math import inf
from pathlib import Path

import numpy as np
import pytest

from bsn_jax import Dataset, InputError

TESTS = Path(__file__).parents[1]
CASES = TESTS / "cases" / "annotations"
DIG, REAR = {"segment": [1, 3], "label": "dig"}, {"segment": [4, 6], "label": "rear"}


def opened(path, **database):
    path.write_text(json.dumps({"database": database}))
    return Dataset.open(path)


def unlabelled_seconds(video):
    stretches = video.unlabelled_among(["dig", "rear"])
    return {
        name: [
            t
            for t in range(60)
            if any(a <= t + 0.5 < b and k in ("", name) for a, b, k in stretches)
        ]
        for name in ("dig", "rear")
    }


@pytest.mark.parametrize(
    ("entry", "stretches"),
    [
        ({}, None),
        ({"labelled": [[0, 60]]}, ()),
        ({"labelled": []}, ((0, inf, ""),)),
        ({"labeled": [[30, 40], [0, 10], [5, 20]]}, ((20, 30, ""), (40, inf, ""))),
    ],
)
def test_json_says_what_was_labelled(tmp_path, entry, stretches):
    [video] = opened(tmp_path / "a.json", a={"duration": 60, **entry}).videos
    assert video.unlabelled == stretches


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"labelled": [0, 10]}, "list of stretches"),
        ({"labelled": [[10, 0]]}, "ends before it starts"),
        ({"labelled_classes": "dig"}, "list of classes"),
        ({"unlabelled": [[5, 9]]}, "Say what was labelled instead"),
        ({"annotations": [DIG | {"label": "labelled:dig"}]}, "as 'unlabelled:dig'"),
    ],
)
def test_a_wrong_declaration_is_refused(tmp_path, entry, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path / "a.json", a={"annotations": [DIG], **entry})


def test_markers_are_no_instances():
    rows = [(1, 3, "dig"), (5, 9, "Unlabeled"), (0, 4, "UNLABELLED: Rear"), (0, 20, "labelled")]
    [video] = Dataset.from_arrays(None, {"a": rows}).videos
    assert video.rows() == [(1, 3, "dig")]
    assert video.unlabelled == ((0, 4, "Rear"), (5, 9, ""), (20, inf, ""))


def test_markers_in_a_table_keep_their_meaning_beside_subjects_and_need_times(tmp_path):
    table = "video,start,end,label,who\na,1,3,dig,Rex\na,5,9,unlabelled,Rex\n"
    (path := tmp_path / "t.csv").write_text(table + "a,0,4,unlabelled:dig,Max")
    [video] = Dataset.open(path, columns={"subject": "who"}).videos
    assert (video.labels, video.unlabelled) == (("Rex dig",), ((0, 4, "Max dig"), (5, 9, "")))
    path.write_text(table + "a,,,unlabelled:dig,Max")
    with pytest.raises(InputError, match=r"line 4.*needs a start and an end"):
        Dataset.open(path)


@pytest.mark.parametrize("duration", [60, None])
@pytest.mark.parametrize(
    "ending", ["json", "csv", "xlsx", "ls.json", "eaf", "TextGrid", "txt", "srt", "vtt"]
)
def test_every_form_keeps_them(tmp_path, ending, duration):
    entries = {
        "plain": {"annotations": [DIG, REAR]},
        "whole": {"labelled": [[0, 60]]},
        "middle": {"labelled": [[1, 10], [20, 30]]},
        "none": {"labelled": [], "annotations": []},
        "hole": {"annotations": [DIG, {"segment": [10, 20], "label": "unlabelled"}]},
        "class": {"labelled": [[0, 50]], "labelled_classes": ["DIG"]},
        "both": {"annotations": [DIG, {"segment": [10, 20], "label": "unlabelled:rear"}]},
    }
    entries = {k: {"duration": duration, "annotations": [DIG]} | v for k, v in entries.items()}
    data = opened(tmp_path / "given.json", **entries)
    data.write_annotations(tmp_path / "out" / f"{{video}}.{ending}")
    again = {video.id: video for video in Dataset.open(tmp_path / "out").videos}
    for video in data.videos:
        assert again[video.id].rows() == video.rows()
        assert unlabelled_seconds(again[video.id]) == unlabelled_seconds(video)
        assert (again[video.id].unlabelled is None) == (video.id == "plain")
        assert again[video.id].timing.duration in (None, duration)


def test_a_form_that_cannot_keep_them_is_refused(tmp_path):
    only_dig = {"annotations": [DIG], "labelled_classes": ["dig"]}
    data = opened(tmp_path / "a.json", a={"annotations": [REAR]}, b=only_dig)
    with pytest.raises(InputError, match="duration is unknown"):
        data.write_annotations(tmp_path / "out" / "{video}.txt")
    assert not list(tmp_path.glob("out/*"))


def test_boris_observed_only_its_interval(tmp_path):
    video = Dataset.open(CASES / "boris_interval/p.boris").videos[0]
    assert (video.unlabelled, len(video.labels)) == (((0, 480, ""),), 5)
    project = json.loads((CASES / "boris_interval/p.boris").read_text())
    first = project["observations"]["o0"]
    first |= {"time offset": 5, "observation time interval": [250, 0], "file": {"1": [*"abc"]}}
    first["media_info"] = {"length": dict.fromkeys("abc", 200)}
    (tmp_path / "p.boris").write_text(json.dumps(project))
    stretches = [video.unlabelled for video in Dataset.open(tmp_path / "p.boris").videos[:3]]
    assert stretches == [((0, 250, ""),), ((0, 50, ""),), ()]


def test_deepethograms_minus_one_is_unlabelled(tmp_path):
    [video] = Dataset.open(CASES / "deepethogram_partial/pen_a_labels.csv", fps=5).videos
    assert video.rows() == [(1.2, 3.4, "dig"), (5, 6.6, "rear")]
    assert video.unlabelled == ((7, 10, ""),)
    (tmp_path / "a.csv").write_text(",background,dig,rear\n0,1,0,0\n1,0,1,-1\n2,-1,-1,-1")
    assert Dataset.open(tmp_path / "a.csv", fps=1).videos[0].unlabelled == (
        (1, 2, "rear"),
        (2, 3, ""),
    )


def test_a_later_file_keeps_the_stretches_that_are_still_empty(tmp_path):
    opened(tmp_path / "1.json", a={"annotations": [], "labelled": [[10, 20]]})
    opened(tmp_path / "2.json", a={"annotations": [DIG, REAR]})
    data = Dataset.open([tmp_path / "1.json", tmp_path / "2.json"], fps=5).of_classes(["dig"])
    assert data.videos[0].unlabelled == ((20, inf, ""),)


def test_prepared_sets_keep_them(tmp_path):
    pytest.importorskip("tensorflow_datasets")
    Dataset.open(dataset=TESTS / "stored/dataset_3").save(tmp_path / "again")
    for folder in (TESTS / "stored/dataset_3", tmp_path / "again"):
        assert [
            (v.unlabelled, v.labelled_classes) for v in Dataset.open(dataset=folder).videos
        ] == [
            (((8, inf, ""),), ("dig",)),
            ((), None),
            (None, None),
        ]


def findings(rows, lengths=None, **keywords):
    features = {name: np.zeros((n, 2)) for name, n in zip(rows, lengths or [600] * 3, strict=False)}
    return Dataset.from_arrays(features, rows, **keywords).check()


def digs(end):
    return [(t, t + 4, "dig") for t in range(0, end, 10)]


def test_check_says_what_is_left_out():
    declared = [*digs(100), (100, 9999, "unlabelled"), (0, 50, "unlabelled:Rear")]
    rows = {"a": declared, "b": digs(100), "c": [*digs(600), (5, 9, "rear"), (0, 9, "unlabeled:x")]}
    notes = "\n".join(findings(rows, snippet_seconds=1).notes)
    assert "unlabelled in 1 videos: a (100 to 600 s)." in notes
    assert "rear in 1 videos: a (0 to 50 s)" in notes and "spelling: x." in notes
    assert "leaves the rest out: b (after 94 of 600 s)." in notes


def test_check_names_a_few_overlaps_but_not_many():
    few = findings({"a": [*digs(600), (22, 28, "rear"), (0, 4, "dig")]}, snippet_seconds=1).notes
    assert any(n.endswith("slips:\n  a, 20 to 24 s, dig\n  a, 22 to 28 s, rear") for n in few)
    many = findings({"a": [*digs(600), (0, 300, "rear")]}, snippet_seconds=1).notes
    assert not any("slips" in note for note in many)
