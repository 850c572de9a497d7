"""The files in tests/cases give their right results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bsn_jax import Dataset, InputError, evaluate

CASES = Path(__file__).parents[1] / "cases"
ANNOTATIONS, FEATURES = CASES / "annotations", CASES / "features"


def rows_of(data):
    return sorted((video.id, *row) for video in data.videos for row in video.rows())


def expected(case):
    rows = json.loads((ANNOTATIONS / case / "expected.json").read_text())
    return sorted((row["video"], row["start"], row["end"], row["label"]) for row in rows)


@pytest.mark.parametrize(
    ("path", "flags"),
    [
        ("boris_aggregated/events.tsv", []),
        ("boris_tabular/events.csv", []),
        ("boris_project/study.boris", []),
        ("elan_eaf/talk_01.eaf", []),
        ("audacity/take_01.txt", []),
        ("deepethogram/tank_01_labels.csv", ["--fps=10"]),
        ("epic_kitchens/EPIC_100_validation.csv", ["--columns=label=verb"]),
        ("charades_csv/Charades_v1_train.csv", []),
        ("actions_json/multithumos.json", []),
        ("thumos_frames_csv/test_annotation.csv", ["--fps=30"]),
        ("event_labels_column/labels.csv", []),
        ("class_and_label/anno.json", []),
    ],
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_annotations_convert_to_their_segments(bsn, tmp_path, path, flags, as_folder):
    given = (ANNOTATIONS / path).parent if as_folder else ANNOTATIONS / path
    bsn("convert", f"--annotations={given}", *flags, f"--output={tmp_path}/a.json")
    database = json.loads((tmp_path / "a.json").read_text())["database"]
    rows = [(n, *a["segment"], a["label"]) for n, v in database.items() for a in v["annotations"]]
    assert sorted(rows) == expected(path.partition("/")[0])


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("boris_two_media/events.tsv", "lacks their lengths"),
        ("deepethogram/tank_01_labels.csv", "counts frames.*`fps=`"),
        ("thumos_frames_csv/test_annotation.csv", "counts frames.*`fps=`"),
        ("epic_kitchens/EPIC_100_validation.csv", "could be the label.*verb.*`columns={'label'"),
        ("ucf_crime_folder/ann", "no header.*Spill, 150.*start_frame"),
    ],
)
def test_what_a_file_leaves_open_is_asked_for(path, message):
    with pytest.raises(InputError, match=message):
        Dataset.open(ANNOTATIONS / path)


def test_an_observation_over_two_files_is_split_where_the_first_one_ends(tmp_path):
    media = pytest.importorskip("tests.media")
    for name, seconds in (("pen_a", 60), ("pen_b", 90)):
        media.write_video(
            tmp_path / f"{name}.mp4", np.zeros((seconds, 32, 32, 3), np.uint8), np.arange(seconds)
        )
    data = Dataset.open(ANNOTATIONS / "boris_two_media/events.tsv", videos=tmp_path)
    assert rows_of(data) == expected("boris_two_media")


def test_labels_that_differ_in_case_are_one_class():
    data = Dataset.open(ANNOTATIONS / "label_case/labels.csv")
    assert evaluate(data, ANNOTATIONS / "label_case/results.csv")["mAP"] == 100
    upper = {v.id: (v.segments, [1, 1], ["POUR"] * 2) for v in data.videos}
    assert evaluate(data.of_classes(["PoUr"]), upper)["mAP"] == 100


def test_a_rounded_length_is_not_the_videos_duration():
    data = Dataset.open(ANNOTATIONS / "rounded_duration/labels.csv")
    assert [video.timing.duration for video in data.videos] == [None] * 4


@pytest.mark.parametrize("command", ["check", "train"])
def test_points_alone_are_refused(refusal, tmp_path, command):
    case = ANNOTATIONS / "only_points"
    flags = f"--annotations={case}/labels.csv", f"--features={case}/f", "--snippet_seconds=0.5"
    workdir = [f"--workdir={tmp_path}/run"] * (command == "train")
    assert "All 2 segments of the training subset have no length" in refusal(
        command, *flags, *workdir
    )


def sequences_of(case, folder="features"):
    data = Dataset.open(FEATURES / case / "labels.csv", FEATURES / case / folder)
    assert not data.check().errors
    return data.reader().scan()


def test_deeplabcut_tables_have_their_body_parts_as_channels():
    sequences, summaries = sequences_of("deeplabcut")
    assert summaries["clip_01"].names == ("nose x", "nose y", "nose likelihood")
    np.testing.assert_allclose(sequences["clip_01"].values[1], [1.5, 39.5, 0.99])


def test_channels_may_come_first():
    stored = np.load(FEATURES / "channels_first/features/clip_02.npy")
    np.testing.assert_allclose(sequences_of("channels_first")[0]["clip_02"].values, stored.T)


def test_a_time_column_gives_the_timing():
    [sequence] = sequences_of("time_column", "f")[0].values()
    assert (sequence.values.shape[1], sequence.timeline.snippet_seconds) == (2, 0.5)


@pytest.fixture(scope="module")
def model_of_named_columns(tmp_path_factory):
    import bsn_jax

    folder = tmp_path_factory.mktemp("named")
    shutil.copyfile(FEATURES / "column_order/inorder.csv", folder / "a.csv")
    (labels := folder / "labels.txt").write_text("video,start,end,label\na,10,20,x\na,150,170,y\n")
    changes = {"tem.hidden": 4, "pem.enabled": False, "tem.schedule.epochs": 1}
    config = bsn_jax.get_config("hapt_paper").updated(changes)
    bsn_jax.train(Dataset.open(labels, folder), config, workdir=folder / "run")
    model = bsn_jax.load(folder / "run")
    return lambda path: next(
        iter(model.detect_all(Dataset.open(features=path), ranked=True).values())
    )


def test_columns_are_matched_by_name(model_of_named_columns, tmp_path):
    usual, swapped = (
        model_of_named_columns(FEATURES / f"column_order/{name}.csv")
        for name in ("inorder", "swapped")
    )
    np.testing.assert_array_equal(usual.segments, swapped.segments)
    assert len(usual.labels) > 10 and usual.labels == swapped.labels
    text = (FEATURES / "column_order/inorder.csv").read_text()
    (tmp_path / "other.csv").write_text(text.replace("b", "z"))
    with pytest.raises(InputError, match="lacks these columns of the model: b"):
        model_of_named_columns(tmp_path / "other.csv")


def test_times_follow_a_gap_in_the_column(model_of_named_columns):
    times = np.loadtxt(FEATURES / "time_gap/gap.csv", delimiter=",", skiprows=1)[:, 0]
    gap = times[np.diff(times).argmax()] + 0.5
    usual = model_of_named_columns(FEATURES / "column_order/inorder.csv").segments
    found = model_of_named_columns(FEATURES / "time_gap/gap.csv").segments
    before, after = usual[:, 1] < gap, usual[:, 0] > gap
    assert before.any() and after.any()
    np.testing.assert_allclose(found[before], usual[before])
    np.testing.assert_allclose(found[after], usual[after] + 40)


def evaluated(case):
    folder = CASES / "evaluate" / case
    return evaluate(Dataset.open(folder / "labels.csv"), folder / "results.csv")


@pytest.mark.parametrize(
    ("case", "message"),
    [("frames", "annotations.*look like frames"), ("milliseconds", "results.*look like millis")],
)
def test_evaluate_names_a_wrong_unit(case, message):
    with pytest.raises(InputError, match=message):
        evaluated(case)


def test_evaluate_notices_another_unit_without_durations():
    data = Dataset.from_arrays(None, {"a": [(1, 5), (10, 15)]})
    with pytest.raises(InputError, match=r"results are about 25 times.*frames"):
        evaluate(data, {"a": ([[25, 125], [250, 375]], [1, 1])})


def test_an_extra_video_is_counted_but_not_scored():
    scores = evaluated("extra_videos")
    assert scores["mAP"] == 100 and "1 other videos: clip_99" in str(scores)
