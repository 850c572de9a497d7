"""The general rules for tables of segments, and for joining several files."""

import datetime
import gc
import json
import os
import resource
import signal
import sys

import numpy as np
import openpyxl
import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.data.ids import match_ids
from bsn_jax.data.sheets import write_workbook


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return [folder / name for name in files]


def rows_of(data):
    return [(video.id, *row) for video in data.videos for row in video.rows()]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("video,start (ms),end (ms),label\na,1500,90000,x", {}),
        ("video,start,end,label\n,ms,ms,\na,1500,90000,x", {}),
        ("video,start,end,label\na,1500 ms,1m30s,x", {}),
        ("video,Start [min],Stop [min],label\na,0.025,1:30,x", {}),
        ("video,onset,duration,label\na,1.5,88.5,x", {}),
        ("video,start_frame,end_frame,fps,label\na,3,180,2,x", {}),
        ("VideoID,StartFrame,Duration (frames),Behaviour\na,3,177,x", {"fps": 2}),
        ("video,starttime,endtime,start_frame,end_frame,label\na,1.5,90,1,2,x", {}),
        ("Begin Time - hh:mm:ss.ms\tEnd Time - ss.msec\tclip\ttag\n0:00:01.5\t90\ta\tx", {}),
        ("video,start,end,label,class\na,1.5,90,7,x", {}),
        ("video,start,end,label\na,1.5,90,x\nvideo,start,end,label\nTotal,1.5,90,", {}),
        (
            "Wer,von,bis,was\na,1.5,90,x",
            {"columns": {"video": "wer", "start": "von", "end": "Bis", "label": 4}},
        ),
        (
            "x,a,3,180",
            {"columns": {"label": 1, "video": 2, "start_frame": 3, "end_frame": 4}, "fps": 2},
        ),
        ('[{"video": "a", "start": 1.5, "end": 90, "label": "x"}]', {}),
        ("1.5 90 x", {}),
        ("video,start_ms,end,label\na,1500,90000,x", {}),
        ("video,start,end,label\na,1.5,90,x\na,-1,-1,x", {}),
        ("time,duration,label\n1.5,88.5,x", {}),
        ("id,start_seconds,stop_seconds,name\n7,1.5,90,x", {}),
        ("time,event\n1.5,x start\n90,x_stop", {}),
        ("frame,label,state\n180,x,off\n3,x,on", {"fps": 2}),
        ('[{"video": "a", "segment": [1.5, 90], "labels": ["x"]}]', {}),
        ('video,when,label\na,"{""start"": 1.5, ""end"": 90}",x', {}),
        (
            '# SHAPE_ID = {"POINT":1,"RECT":2}\n# CSV_HEADER = metadata_id,file_list,'
            'temporal_coordinates,metadata\nk,"[""a.mp4""]","[1.5,90]","{""1"":""x""}"',
            {},
        ),
        ("1.500000\t90.000000\tx\n\\\t100.0\t200.0", {}),
        (
            "Selection,View,Begin Time (s),End Time (s),Tag\n1,W,1.5,90,x\n1,S,1.5,90,x",
            {},
        ),
        (
            "Begin File,Begin Time (s),End Time (s),File Offset (s),Tag\na,601.5,690,1.5,x",
            {},
        ),
        ("time,behavior\n0,\n" + "".join(f"{1.5 * n},x\n" for n in range(1, 60)), {}),
        ("SIL\n" * 3 + "x\n" * 177 + "background\n", {"fps": 2}),
    ],
)
def test_each_table_has_the_same_segment(tmp_path, text, options):
    assert rows_of(Dataset.open(write(tmp_path, {"a.txt": text}), **options)) == [
        ("a", 1.5, 90, "x")
    ]


@pytest.mark.parametrize("cell", ['"1,070.25"', '"1.070,25"', "1\xa0070.25", "１０７０．２５"])
def test_thousands_are_read_where_their_mark_is_clear(tmp_path, cell):
    [path] = write(tmp_path, {"t.csv": f"video,start,end\na,1,{cell}"})
    assert Dataset.open(path).videos[0].segments[0, 1] == 1070.25


@pytest.mark.parametrize(("encoding", "mark"), [("cp1252", ";"), ("utf-16", "\t")])
def test_excels_own_encodings_are_read(tmp_path, encoding, mark):
    text = "video;start;end;label\r\nKüche;1,5;2;rühren – café\r\n".replace(";", mark)
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert rows_of(Dataset.open(tmp_path / "t.csv")) == [("Küche", 1.5, 2, "rühren – café")]


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (
        ["My study"],
        ["Video", "Start", "End", "Label"],
        [7, 1.5, datetime.time(1, 30), 3.0],
    ):
        sheet.append(row)
    sheet.append([None, datetime.timedelta(seconds=62.5), 70, "x"])
    sheet["A3"].number_format, sheet["C3"].number_format = "000", "h:mm"
    sheet["XFD1048576"].number_format = "0.0"
    sheet.merge_cells("A3:A4")
    book.create_sheet("Notes").append(["Ask about the second day"])
    book.save(tmp_path / "t.xlsx")
    data = Dataset.open(tmp_path / "t.xlsx")
    assert rows_of(data) == [("007", 1.5, 90, "3"), ("007", 62.5, 70, "x")]
    assert "'Notes'" in data.notes[0]


def test_a_refusal_names_the_role_the_columns_and_the_flag(tmp_path):
    [path] = write(tmp_path, {"t.csv": "A title\nvideo,start,Bis,what\na,1,2,x"})
    with pytest.raises(InputError, match=r"(?s)for the end.*\[3\] Bis, \[4\] what.*'end': 'bis'"):
        Dataset.open(path)
    with pytest.raises(InputError, match=r"no column 'wat'.*Bis, \[4\] what"):
        Dataset.open(path, columns={"end": "bis", "label": "wat"})
    with pytest.raises(InputError, match="no role 'stop'"):
        Dataset.open(path, columns={"stop": "bis"})


def test_rows_that_differ_in_a_column_that_is_passed_over_are_no_repeats(tmp_path):
    text = "video,start,end,label,Dog\na,1,2,x,Rex\na,1,2,x,Max\na,1,2,x,Max"
    notes = "\n".join(Dataset.open(write(tmp_path, {"t.csv": text})).check().notes)
    assert "Passed over these columns: Dog" in notes and "1 instances repeat another" in notes


def test_a_later_file_replaces_videos_and_keeps_their_subsets(tmp_path):
    first = (
        "video,start,end,verb,split,duration\na,1,2,x,train,9\nb,1,2,x,val,9\nc,1,2,x,Training,9"
    )
    files = {"first.csv": first, "b.txt": "3\t4\ty", "d.txt": "5\t6\tX"}
    data = Dataset.open(write(tmp_path, files), columns={"label": "verb"})
    assert rows_of(data) == [("a", 1, 2, "x"), ("b", 3, 4, "y"), ("c", 1, 2, "x"), ("d", 5, 6, "x")]
    assert data.subset("training").ids == data.subset("train").ids == ["a", "c", "d"]
    assert data.subset("validation").videos[0].timing.duration == 9


def test_among_several_files_their_names_and_folders_give_the_subsets(tmp_path):
    paths = write(tmp_path, {f"{s}.csv": f"video,start,end\n{s}1,1,2" for s in ("train", "val")})
    assert (
        Dataset.open(paths).subsets == Dataset.open(tmp_path).subsets == ["training", "validation"]
    )
    write(tmp_path / "x", {"val/a.txt": "1\t2", "train/my_test.txt": "1\t2", "README.txt": "Hello"})
    data = Dataset.open(tmp_path / "x")
    assert [(v.id, v.subset) for v in data.videos] == [("my_test", "training"), ("a", "validation")]
    assert "README.txt" in data.notes[0]


def test_one_video_in_two_files_of_a_folder_is_refused(tmp_path):
    write(tmp_path, {"a.txt": "1\t2", "a.csv": "start,end\n1,3"})
    with pytest.raises(InputError, match="both describe the video 'a'"):
        Dataset.open(tmp_path)


def test_videos_of_one_name_are_told_apart_by_their_folders(tmp_path):
    write(tmp_path, {"l/day1/cam.txt": "1\t2", "l/day2/cam.txt": "3\t4", "l/day2/roof.txt": "5\t6"})
    [table] = write(
        tmp_path, {"t.csv": "path,start,end\nC:\\x\\day2\\cam.mp4,1,2\n/y/roof.avi,1,2"}
    )
    for number, name in enumerate(["day1/cam", "day2/cam", "day2/roof"]):
        (tmp_path / "f" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "f" / f"{name}.npy", np.full((9, 2), number))
    for path, numbers in ((tmp_path / "l", [0, 1, 2]), (table, [1, 2])):
        sequences, _ = Dataset.open(path, tmp_path / "f", snippet_seconds=1).reader().scan()
        assert [sequence.values[0, 0] for sequence in sequences.values()] == numbers
    assert not match_ids(["cam"], ["a/cam", "b/cam"]) and not match_ids(["a/cam", "b/cam"], ["cam"])


def test_opentads_frame_count_gives_the_rate(tmp_path):
    [path] = write(tmp_path, {"a.json": json.dumps({"a": {"duration": 4, "frame": 100}})})
    assert Dataset.open(path).videos[0].timing.fps == 25


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.xlsx", "a.eaf"])
def test_a_huge_file_is_refused_from_its_size(tmp_path, name):
    os.truncate(write(tmp_path, {name: ""})[0], 3 * 2**30)
    with pytest.raises(InputError, match=r"3,072 MiB, but the limit.*256 MiB"):
        Dataset.open(tmp_path / name)


def workbook(path, *rows, number_format=None):
    sheet = (book := openpyxl.Workbook()).active
    for row in rows:
        sheet.append(row)
    for cell in (cell for row in sheet["A2:B9"] for cell in row if number_format):
        cell.number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("hours", "seconds"), [([(25, 26)], [[1500, 1560]]), ([(0.5, 25)], [[1800, 90000]])]
)
def test_a_workbooks_times_from_24_on_have_hours_only_beside_others_that_do(
    tmp_path, hours, seconds
):
    rows = [[datetime.timedelta(hours=hour) for hour in pair] for pair in hours]
    path = workbook(tmp_path / "a.xlsx", ["start", "end"], *rows, number_format="[h]:mm:ss")
    assert Dataset.open(path).videos[0].segments.tolist() == seconds


def test_a_formula_without_a_value_matters_only_in_a_column_that_is_read(tmp_path):
    path = workbook(tmp_path / "a.xlsx", ["start", "end", "duration"], [1, 2, "=B2-A2"])
    assert rows_of(Dataset.open(path)) == [("a", 1, 2, "")]
    with pytest.raises(InputError, match="line 2: label is a formula"):
        Dataset.open(workbook(path, ["start", "end", "label"], [1, 2, "=D2"]))


@pytest.mark.parametrize("rows", [3, 2000], ids=["the workbook", "its temporary sheet"])
def test_a_full_disk_under_a_workbook_is_one_clear_error(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(sys, "unraisablehook", (later := []).append)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    with pytest.raises(InputError, match=r"Cannot write .*a\.xlsx: File too large"):
        try:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
            write_workbook(tmp_path / "a.xlsx", [["a", 1.5]] * rows)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    gc.collect(1)
    assert not later and not list(tmp_path.iterdir())


def test_a_log_pairs_rows_by_subject_and_names_a_state_that_never_stops(tmp_path):
    marks = ["1,Rex,start", "2,Max,start", "3,Rex,start", "3,Rex,stop", "4,Max,stop", "5,Rex,stop"]
    text = "time,animal,status,label\n" + "".join(f"{mark},x\n" for mark in marks)
    [path] = write(tmp_path, {"a.csv": text})
    assert "`columns={'subject': 'animal'}`" in Dataset.open(path).notes[-1]
    rows = Dataset.open(path, columns={"subject": "animal"}).videos[0].rows()
    assert rows == [(1, 3, "Rex x"), (2, 4, "Max x"), (3, 5, "Rex x")]
    with pytest.raises(InputError, match="'x' starts at 1 s, and never stops"):
        Dataset.open(write(tmp_path, {"a.csv": text.replace("3,Rex,stop,x\n", "")}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,end\n2020-01-02 10:00:00,2020-01-02 10:00:05", "has times of day"),
        ("von,bis\n6:52:13 PM,6:52:16 PM", "has times of day"),
        ("start,end\n1741600010,1741600020", "has times of day"),
        ("time,duration,event\n1,2,start\n3,0,stop\n4,1,strat", "line 4: 'strat' marks no start"),
        ("start_frame,end_frame\n1,2\n0:03,0:04", "mixes frames and times"),
    ],
)
def test_times_that_are_no_segments_of_a_recording_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Dataset.open(write(tmp_path, {"a.csv": text}), fps=10)


def test_a_clock_under_hours_and_minutes_has_hours(tmp_path):
    paths = write(tmp_path, {"a.csv": "start (h:mm),end (h:mm)\n0:30,1:30"})
    assert rows_of(Dataset.open(paths)) == [("a", 1800, 5400, "")]


@pytest.mark.parametrize(
    ("rows", "duration"),
    [("1,3,60\n5,9,60", 60), ("1,3,2000", None), ("1,3,50\n5,9,100", None), ("0.5,9.8,10", 10)],
)
def test_a_duration_is_the_videos_only_if_it_cannot_be_the_segments(tmp_path, rows, duration):
    paths = write(tmp_path, {"a.csv": f"start,end,duration\n{rows}"})
    assert Dataset.open(paths).videos[0].timing.duration == duration
