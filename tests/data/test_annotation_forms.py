"""Every form of annotations gives the same videos as the clean JSON."""

import csv
import json

import numpy as np
import pytest

from bsn_jax import Dataset, InputError


def random_truth(seed):
    """(id, subset, duration, [(start, end, label)]) with awkward ids."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.integers(0, 40_000, (4, 3, 2))) / 10
    return [
        (name, subset, 4000.5, [(*pair, f"Class{rng.integers(3)}") for pair in pairs.tolist()])
        for name, subset, pairs in zip(
            ["007", "a.b c", "é,1", "v_x"], ["test", "validation"] * 2, times, strict=True
        )
    ]


def summary(path, durations=True):
    def row(video):
        starts, ends = video.segments.round(6).T.tolist()
        rows = sorted(zip(starts, ends, video.labels, strict=True))
        return video.id, video.subset, video.timing.duration if durations else 4000.5, rows

    return sorted(map(row, Dataset.open(path).videos))


def expected(truth):
    return sorted((name, subset, duration, sorted(rows)) for name, subset, duration, rows in truth)


def instances(rows, number=float):
    return [{"segment": [number(a), number(b)], "label": label} for a, b, label in rows]


def actionformer(folder, truth):
    database = {
        name: {"subset": subset.title(), "duration": str(duration), "fps": 30, "frame": 9}
        | {"annotations": [row | {"label_id": 1} for row in instances(rows, str)]}
        for name, subset, duration, rows in truth
    }
    (folder / "a").write_text(json.dumps({"version": "x", "database": database}))
    return folder / "a"


def bsn_entries(truth):
    clock = {"duration_frame": 100, "feature_frame": 96}
    return {n: clock | {"duration_second": d, "annotations": instances(r)} for n, _, d, r in truth}


def bsn_layout(folder, truth):
    (folder / "anet_anno_action.json").write_text(json.dumps(bsn_entries(truth)))
    with (folder / "video_info_new.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([("video", "subset"), *(video[:2] for video in truth)])
    return folder / "anet_anno_action.json"


def mmaction2(folder, truth):
    for split, part in {"test": truth[::2], "val": truth[1::2], "full": truth}.items():
        (folder / f"anet_anno_{split}.json").write_text(json.dumps(bsn_entries(part)))
    return folder


def thumos_text(folder, truth):
    (folder / "readme.txt").write_text("not annotations")
    for name, subset, _, rows in truth:
        (folder / subset).mkdir(exist_ok=True)
        for start, end, label in rows:
            path = folder / subset / f"{label}_{subset.removesuffix('idation')}.txt"
            with path.open("a", encoding="utf-8") as file:
                file.write(f"{name}  {start} {end}\r\n")
    return folder


def clock(seconds):
    return f"{int(seconds // 60)}:{seconds % 60:04.1f}"


def long_clock(seconds):
    return f"{int(seconds // 3600):02}:{int(seconds % 3600 // 60):02}:{seconds % 60:06.3f}"


def spreadsheet(header, delimiter=",", time=str, title=(), encoding="utf-8", suffix="csv"):
    def write(folder, truth):
        with (path := folder / f"t.{suffix}").open("w", encoding=encoding, newline="") as file:
            writer = csv.writer(file, delimiter=delimiter)
            writer.writerows([*title, header.split(",")])
            for name, subset, duration, rows in truth:
                for start, end, label in rows:
                    writer.writerow([name, time(start), time(end), label, subset, time(duration)])
                writer.writerow([""] * 6)
        return path

    return write


def comma(seconds):
    return str(seconds).replace(".", ",")


PLAIN = "video,start,end,label,subset,duration"
FORMS = {
    "actionformer": actionformer,
    "bsn": bsn_layout,
    "mmaction2": mmaction2,
    "thumos_text": thumos_text,
    "table": spreadsheet(PLAIN),
    "german": spreadsheet(PLAIN.upper(), ";", comma, [["Meine Videos"], []], "utf-8-sig"),
    "quoted_commas": spreadsheet(PLAIN, time=comma),
    "clock": spreadsheet("File name,Start (s),End time,Class,Split,Video duration", time=clock),
    "tabs": spreadsheet(PLAIN, "\t", lambda t: comma(long_clock(t)), suffix="tsv"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", FORMS)
def test_each_form_equals_its_clean_twin(tmp_path, form, seed):
    truth = random_truth(seed)
    assert summary(FORMS[form](tmp_path, truth), form != "thumos_text") == expected(truth)


def test_feature_frame_is_read(tmp_path):
    videos = Dataset.open(bsn_layout(tmp_path, random_truth(0))).videos
    assert {video.timing.covered for video in videos} == {0.96}


def table(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    return Dataset.open(tmp_path / "t.csv").videos


def test_a_row_without_times_is_a_video_without_segments(tmp_path):
    videos = table(tmp_path, "video,start,end\na,1,2\nb,,\n")
    assert [len(video.segments) for video in videos] == [1, 0]


def test_a_line_break_in_a_cell_is_a_space(tmp_path):
    assert table(tmp_path, 'video,start,end,label\na,1,2,"high\njump"\n')[0].labels == (
        "high jump",
    )


def test_a_segments_own_duration_is_not_the_videos(tmp_path):
    [video] = table(tmp_path, "video,start,end,duration\na,1,3,2\na,5,7,2\n")
    assert video.timing.duration is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,x,2,\nb,1,2,\nc,y,2,", "(?s)line 2: start is 'x'.*line 4: start is 'y'"),
        ("a,1,,\na,2,3,", "needs a start and an end"),
        ("a,3,2,", "end is before the start"),
        ("a,1:75,99,", "start is '1:75'"),
        ('a,"1,250",2000,', "decimal or a thousands separator"),
        ('a,"1,5",2,\na,1.250,2000,', "line 3.*decimal or a thousands separator"),
        ('a,1,2,"test\nb,1,2,test', "not a CSV table"),
        ("a,1,2,test\na,3,4,training", "line 3: the video's subset is training here, but test"),
        (",1,2,", "video is empty"),
    ],
)
def test_bad_rows_are_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, f"video,start,end,subset\n{rows}\n")


@pytest.mark.slow
def test_real_activitynet_has_the_right_counts(real_data):
    annotations = Dataset.open(real_data / "activitynet/anet_anno_action.json")
    sizes = [len(annotations.subset(name).videos) for name in ("training", "validation", "testing")]
    assert sizes == [9649, 4728, 4851]
    assert sum(len(video.labels) for video in annotations.subset("validation").videos) == 7293


def test_real_thumos14_text_files_have_the_right_counts(real_data):
    annotations = Dataset.open(real_data / "thumos14/original")
    for subset, count in (("validation", 3007), ("test", 3358)):
        labels = [label for video in annotations.subset(subset).videos for label in video.labels]
        assert len(labels) - labels.count("Ambiguous") == count
