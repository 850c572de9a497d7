"""The files in tests/cases give their right results."""

import ast
import json
import re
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
        ("name_is_label/pen_a_annotations.csv", []),
        ("timestamp_and_end/pen_a.csv", []),
        ("start_named_duration_is_videos/labels.csv", ["--columns=start=raw_start"]),
        ("boris_subjects/events.csv", ["--columns=subject=Subject"]),
        ("observer_log/events.csv", []),
        ("via_segments/export.csv", []),
        ("spot_points/val.json", []),
        ("soccernet_points/Labels-v2.json", []),
    ],
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_annotations_convert_to_their_segments(bsn, tmp_path, path, flags, as_folder):
    given = ANNOTATIONS / path
    if as_folder:
        answers = shutil.ignore_patterns("expected.json")
        given = shutil.copytree(given.parent, tmp_path / given.parent.name, ignore=answers)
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
        ("epic_kitchens/EPIC_100_validation.csv", "(?s)be the label.*`columns={'label': 'verb'"),
        ("ucf_crime_folder/ann", r"(?s)no header.*\[2\] Spill, \[3\] 150.*start_frame"),
        ("elan_tab_no_header/pen_a.txt", r"\[2\] \(empty\), \[3\] 00:00:01.200"),
        ("xlsx_formulas/labels.xlsx", "line 3: start is a formula"),
        ("clock_times/labels.csv", "times of day, such as 18:52:13"),
    ],
)
def test_what_a_file_leaves_open_is_asked_for(path, message):
    with pytest.raises(InputError, match=message):
        Dataset.open(ANNOTATIONS / path)


def as_first_suggested(path):
    with pytest.raises(InputError) as refusal:
        Dataset.open(ANNOTATIONS / path, fps=30)
    choice = ast.literal_eval(re.search("`columns=(.*)`", str(refusal.value))[1])
    return rows_of(Dataset.open(ANNOTATIONS / path, columns=choice, fps=30))


@pytest.mark.parametrize(
    "path",
    [
        "start_named_duration_is_videos/labels.csv",
        "headerless_frames/trial_01.txt",
        "elan_tab_no_header/pen_a.txt",
    ],
)
def test_the_suggested_columns_give_the_segments(path):
    rows = expected(path.partition("/")[0])
    assert as_first_suggested(path) == [pytest.approx(row) for row in rows]


def test_a_second_pair_is_read_or_named_and_minus_one_is_no_event():
    rows = [("yard_01.mp4", 1, 3), ("yard_01.mp4", 5, 7), ("yard_02.mp4", 2, 4)]
    path = "two_pairs_and_minus_one/marks.txt"
    assert as_first_suggested(path) == [(*row, "Climb") for row in rows]
    first = {"video": 1, "start_frame": 3, "end_frame": 4}
    data = Dataset.open(ANNOTATIONS / path, columns=first, fps=30)
    assert len(rows_of(data)) == 2 and "'start_frame': '3+5', 'end_frame': '4+6'" in data.notes[0]


def test_selections_that_are_numbered_anew_for_each_file_are_all_kept():
    data = Dataset.open(ANNOTATIONS / "raven_joined/all.txt")
    starts = [video.segments[:, 0].tolist() for video in data.videos]
    assert starts == [[5, 15, 25], [6, 16, 26], [7, 17, 27]]


def test_typed_minutes_stay_minutes_from_24_on():
    lesson = Dataset.open(ANNOTATIONS / "xlsx_24/three.xlsx").videos[0]
    assert lesson.segments[-3:].tolist() == [[1430, 1460], [1560, 1590], [1685, 1725]]


@pytest.mark.parametrize(
    ("path", "segments", "note"),
    [
        ("boris_creation_time/p.boris", [[10, 20], [100, 130]], "^$"),
        ("boris_images/p.boris", [[10, 20]], "observations of pictures.*stills"),
        ("boris_subjects/events.csv", [[1, 3], [2, 4]], "Several subjects.*'subject': 'Subject'"),
    ],
)
def test_boris_cases_give_their_segments_and_notes(path, segments, note):
    data = Dataset.open(ANNOTATIONS / path)
    assert [video.segments.tolist() for video in data.videos] == [segments]
    assert re.search(note, " ".join(data.notes))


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


def test_points_alone_pass_the_check():
    case = ANNOTATIONS / "only_points"
    errors, notes = Dataset.open(case / "labels.csv", case / "f", snippet_seconds=0.5).check()
    assert not errors and any(note.startswith("These classes are points") for note in notes)


def test_tables_of_points():
    impacts = [("swing_a", 2.302, 2.302, "impact"), ("swing_b", 2.803, 2.803, "impact")]
    assert rows_of(Dataset.open(ANNOTATIONS / "point_tables/one_time.csv")) == impacts
    mixed = Dataset.open(ANNOTATIONS / "point_tables/empty_end.csv")
    assert rows_of(mixed) == [("swing_a", 1.335, 2.035, "backswing"), *impacts]


def sequences_of(case, folder="features"):
    data = Dataset.open(FEATURES / case / "labels.csv", FEATURES / case / folder, poses=False)
    assert not data.check().errors
    return data.reader().scan()


def test_deeplabcut_tables_have_their_body_parts_as_channels():
    sequences, summaries = sequences_of("deeplabcut")
    assert summaries["clip_01"].names == ("nose x", "nose y", "nose likelihood")
    np.testing.assert_allclose(sequences["clip_01"].values[1], [1.5, 39.5, 0.99])


def only_input(path, **timing):
    data = Dataset.open(features=FEATURES / path, poses=False, **timing)
    sequences, summaries = data.reader().scan()
    return next(iter(sequences.values())), next(iter(summaries.values()))


@pytest.mark.parametrize("timing", [{"duration": 20}, {"snippet_seconds": 0.1}])
def test_empty_rows_keep_their_time(timing):
    sequence, _ = only_input("blank_rows/a.csv", **timing)
    centres = sequence.timeline.to_seconds(np.array([49.5, 50.5, 149.5]))
    np.testing.assert_allclose(centres, [4.95, 10.05, 19.95])


def test_two_tracks_share_a_row_for_each_frame():
    sequence, summary = only_input("sleap_csv_two_tracks/features/pen_a.csv", fps=10)
    assert (summary.timeline.duration, summary.names[5]) == (20, "track_1 nose.x")
    np.testing.assert_allclose(sequence.values[1], [0.89, 0.51, 0.15, 0.23, 0.45, 0.85, 0.65, 0.27])


def test_deeplabcuts_minus_one_is_a_missing_position():
    values = only_input("dlc_minus_one/features", fps=10)[0].values
    assert values[:, :2].min() == 200 and values[41, 2] == 0


@pytest.mark.parametrize(
    ("title", "note"), [("dig", "the name of a class: dig"), ("y", "where a class is: y (as dig)")]
)
def test_check_names_a_channel_that_holds_the_labels(tmp_path, title, note):
    case = FEATURES / "labels_among_features"
    for path in (case / "features").iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("dig", title))
    assert note in " ".join(Dataset.open(case / "labels.csv", tmp_path, fps=10).check().notes)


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


@pytest.mark.parametrize("duration", [100, None])
def test_a_ranked_list_of_long_unclipped_windows_is_scored(tmp_path, duration):
    (tmp_path / "t.csv").write_text(f"video,start,end,video_duration\na,1,2,{duration or ''}")
    windows = [[1, 2], [0, 50], [20, 120], [50, 150], [0, 200]]
    scores = evaluate(Dataset.open(tmp_path / "t.csv"), {"a": (windows, [5, 4, 3, 2, 1])})
    assert scores["AR@100"] == 100


def test_an_extra_video_is_counted_but_not_scored():
    scores = evaluated("extra_videos")
    assert scores["mAP"] == 100 and "1 other videos: clip_99" in str(scores)
