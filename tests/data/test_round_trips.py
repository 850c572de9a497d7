"""What is written is read again, and other programs take its text for text."""

import itertools
import json
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pympi
import pytest

from bsn_jax import Dataset, InputError, read_results
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.annotations.writing import write_videos
from bsn_jax.data.timing import Timing

IDS = [
    "007",
    "a.b c",
    "é,1;x",
    "=1+1",
    "day 1/cam",
    "50%",
    "'q",
    "Total recall",
    "a_labels",
    "x_test",
    "<&>",
]
LABELS = [
    "=SUM(A1)",
    "a --> b <i>&amp;",
    '"x", y',
    "'",
    "-1",
    "@é",
    "猫 🐈",
    "1e3",
    "a (0.50)",
    "NA",
    "3",
    "◆ x",
    "{\\an8}0:00:01 -> 0:00:02 ! item [",
]
SINGLE = ["a.json", "a.csv", "a.tsv", "a.xlsx", "a.ls.json"]
FOR_EACH = ["{video}.vtt", "{video}.srt", "{video}.TextGrid", "{video}.eaf", "{video}.txt"]


def random_videos(seed, with_scores=False):
    """Times are whole frames at 25 a second, which Label Studio needs. Segments overlap.

    Each seed has other point classes, and some points share a time.
    """
    rng, videos = np.random.default_rng(seed), []
    points = rng.choice([*LABELS, ""], 3 * seed, replace=False)
    for name in IDS:
        count = rng.integers(0, 7)
        segments = np.cumsum(rng.integers(1, 50_000, (count, 2)), axis=1) / 25
        labels = tuple(rng.choice([*LABELS, ""], count).tolist())
        is_point = np.isin(labels, points)
        segments[is_point] = segments[is_point, :1] // 500
        scores = rng.integers(1, 100, count) / 100 if with_scores else None
        videos.append(Video(name, "test", Timing(4000.5, 25), segments, labels, scores))
    return videos


def rows_by_id(videos):
    return {
        video.id: sorted((round(a, 6), round(b, 6), k) for a, b, k in video.rows())
        for video in videos
    }


def written(folder, name, videos, as_results=False):
    write_videos(folder / name, videos, as_results)
    return folder if "{video}" in name else folder / name


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("as_results", [False, True])
@pytest.mark.parametrize("name", SINGLE + FOR_EACH)
def test_segments_and_points_survive(tmp_path, name, as_results, seed):
    videos = random_videos(seed, as_results)
    read = Dataset.open(path := written(tmp_path, name, videos, as_results)).videos
    assert rows_by_id(read) == rows_by_id(videos)
    if not as_results and not name.endswith(("vtt", "srt", "TextGrid", "txt")):
        assert {(video.subset, video.timing.duration) for video in read} == {("test", 4000.5)}
    if as_results and not name.endswith(("eaf", "TextGrid", "txt")):
        found = read_results(path)
        assert all(sorted(found[video.id].scores) == sorted(video.scores) for video in videos)


@pytest.mark.parametrize("name", SINGLE + FOR_EACH)
def test_results_without_any_row_are_read_again(tmp_path, name):
    empty = Video("a", None, Timing(), np.empty((0, 2)), (), np.empty(0))
    assert len(read_results(written(tmp_path, name, [empty], True))["a"].scores) == 0
    if name in SINGLE:
        assert read_results(written(tmp_path, name, [], True)) == {}


def test_times_are_rounded_to_milliseconds(tmp_path):
    video = Video("a", None, Timing(), np.array([[1 / 3, 0.1 * 7]]), ("",), np.ones(1))
    assert '"a",0.333,0.7,' in written(tmp_path, "a.csv", [video], True).read_text()


def test_a_workbook_has_no_formulas(tmp_path):
    sheet = openpyxl.load_workbook(written(tmp_path, "a.xlsx", random_videos(0))).active
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert {cell.value for cell in sheet["A"][1:]} == set(IDS)
    assert "f" not in {cell.data_type for cell in sheet["D"]}


@pytest.mark.filterwarnings("ignore:Parsing unknown version")
def test_pympi_opens_and_corrects_an_eaf(tmp_path):
    video = max(random_videos(0), key=lambda video: len(video.labels))
    eaf = pympi.Eaf(path := str(written(tmp_path, "v.eaf", [video])))
    tiers = [sorted(eaf.get_annotation_data_for_tier(name)) for name in eaf.get_tier_names()]
    rows = sorted((a / 1000, b / 1000, label or "") for tier in tiers for a, b, label in tier)
    assert rows == rows_by_id([video])[video.id]
    assert len(tiers) > 1 and all(a[1] <= b[0] for t in tiers for a, b in itertools.pairwise(t))
    eaf.add_annotation("events", 1, 2, "new")
    eaf.to_file(path)
    assert rows_by_id(Dataset.open(path).videos) == {video.id: [(0.001, 0.002, "new"), *rows]}


@pytest.mark.filterwarnings("ignore:Parsing unknown version")
def test_a_point_has_a_length_in_elan_and_one_that_is_added_beside_it_is_a_point(tmp_path):
    video = Video("v", None, Timing(), np.array([[1.0, 1.0]]), ("hit",))
    eaf = pympi.Eaf(path := str(written(tmp_path, "v.eaf", [video])))
    assert eaf.get_annotation_data_for_tier("point events") == [(1000, 1040, "hit")]
    eaf.add_annotation("point events", 2000, 2300, "hit")
    eaf.to_file(path)
    assert Dataset.open(path).videos[0].rows() == [(1, 1, "hit"), (2, 2, "hit")]


def test_label_studios_interface_has_every_label(tmp_path):
    videos = random_videos(0)
    tasks = json.loads(written(tmp_path, "a.ls.json", videos).read_text())
    regions = [region for task in tasks for region in task["annotations"][0]["result"]]
    offered = {tag.get("value") for tag in ElementTree.parse(tmp_path / "a.ls.xml").iter("Label")}
    assert offered == {region["value"]["timelinelabels"][0] for region in regions}


def test_twins_stay_apart(tmp_path):
    (tmp_path / "t.csv").write_text("video,start,end,label,dog\na,1,2,x,Rex\na,1,2,x,Max\n")
    for name in ("a.json", "a.xlsx"):
        Dataset.open(tmp_path / "t.csv").write_annotations(tmp_path / name)
        assert Dataset.open(tmp_path / name).videos[0].details == ("Rex", "Max")


def test_activitynet_results_have_the_evaluators_ids(tmp_path):
    for ids, kept in ((["v_--1DO2V4K74"], ["--1DO2V4K74"]), (["v_kitchen_001", "v_1"], None)):
        videos = [Video(name, None, Timing(), np.empty((0, 2)), (), np.empty(0)) for name in ids]
        write_videos(tmp_path / "r.json", videos, True, ids)
        assert list(json.loads((tmp_path / "r.json").read_text())["results"]) == (kept or ids)


def test_an_unknown_ending_is_refused(tmp_path):
    with pytest.raises(InputError, match="names no form"):
        Dataset.from_arrays(None, {"a": []}).write_annotations(tmp_path / "a.yaml")


def as_boris(data, path):
    observations = {
        video.id: {
            "type": "MEDIA",
            "file": {"1": [f"C:\\study\\{video.id}.mp4"]},
            "time offset": 10,
            "events": sorted(
                [t + 10, "", label, "", ""] for *ends, label in video.rows() for t in ends
            ),
        }
        for video in data.videos
    }
    labels = {label for video in data.videos for label in video.labels}
    behaviors = {str(n): {"type": "State event", "code": k} for n, k in enumerate(labels)}
    path.write_text(json.dumps({"behaviors_conf": behaviors, "observations": observations}))
    return path


def test_real_hapt_is_the_same_in_every_tool(real_data, tmp_path):
    data = Dataset.open(real_data / "hapt/annotations.json")
    paths = [as_boris(data, tmp_path / "hapt.boris")]
    for folder, name in (("elan", "{video}.eaf"), ("audacity", "{video}.txt"), ("book", "a.xlsx")):
        data.write_annotations(tmp_path / folder / name)
        paths.append(tmp_path / folder)
    for path in paths:
        assert rows_by_id(Dataset.open(path).videos) == rows_by_id(data.videos)
