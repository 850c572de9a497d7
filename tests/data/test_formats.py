"""Other tools' files give their right results, and other files are told that they are none."""

import json
import logging
import urllib.parse

import numpy as np
import pympi
import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.annotations.writing import write_videos
from bsn_jax.data.timing import Timing
from tests.data.test_cases import ANNOTATIONS, expected, rows_of


def opened(folder, name, content, encoding="utf-8", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return Dataset.open(folder / name, **options)


def video(name="a", rows=((1.0, 2.0, "dig"),), timing=None, media=None):
    segments, labels = np.array([row[:2] for row in rows]), tuple(row[2] for row in rows)
    return Video(name, None, timing or Timing(), segments, labels, media=media and str(media))


@pytest.mark.parametrize(
    "path",
    [
        "json_lines/labels.jsonl",
        "praat_textgrid/pen_a.TextGrid",
        "srt/pen_a.srt",
        "bento_annot/pen_a.annot",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_give_their_segments_alone_and_in_a_folder(tmp_path, path, encoding):
    case, name = path.split("/")
    text = (ANNOTATIONS / path).read_text().replace("\n", "\r\n")
    assert rows_of(opened(tmp_path, name, text, encoding)) == expected(case)
    assert rows_of(Dataset.open(tmp_path)) == expected(case)


@pytest.mark.parametrize(
    ("path", "fps", "row"),
    [
        ("ls_fps/export.json", 24, ("yard", 10, 20, "hop")),
        ("ls_fps/export.json", None, ("yard", 8, 16, "hop")),
        ("ls_fps/export.json", 0.04, ("yard", 9.6, 19.2, "hop")),
        ("ls_min_two/export.json", 24, ("yard", 1, 49 / 24, "hop")),
        ("ls_timeseries/export.json", None, ("wrist", 3, 9, "walk")),
        ("elan_relinked/talk2.eaf", None, ("talk2", 3, 9, "wave")),
    ],
)
def test_cases_of_one_event(path, fps, row):
    assert rows_of(Dataset.open(ANNOTATIONS / path, fps=fps)) == [row]


@pytest.mark.parametrize("name", ["a.ndjson", "a.json", "a.txt"])
def test_json_lines_may_have_any_ending_and_stand_beside_a_log(tmp_path, name):
    text = (ANNOTATIONS / "json_lines/labels.jsonl").read_text()
    (tmp_path / "log.jsonl").write_text('{"step": 1, "loss": 0.5}\n')
    assert rows_of(opened(tmp_path, name, text)) == expected("json_lines")
    assert rows_of(Dataset.open(tmp_path)) == expected("json_lines")
    with pytest.raises(InputError, match=r"Line 3: .* is not valid JSON"):
        opened(tmp_path, name, text.strip()[:-5])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"images": [{"id": 1}], "categories": []}'),
        ("a.json", "[\n1,\n1,\n1,\n1\n]"),
        ("a.xml", '<?xml version="1.0"?>\n<track a="1", b="2">\n<x/>\n<x/>\n<x/>\n</track>'),
        ("a.txt", "<html>\n<body>1,2</body></html>"),
        ("a.mat", bytes(range(256)) * 4),
    ],
)
def test_a_file_of_no_known_form_is_told_the_forms(tmp_path, name, content):
    with pytest.raises(InputError, match=r"no known form.*BORIS.*Praat.*SRT") as refusal:
        opened(tmp_path, name, content)
    assert "columns" not in str(refusal.value)


def test_a_json_list_of_rows_is_read_in_a_folder_without_other_annotations(tmp_path):
    rows = json.dumps([{"start": 1, "end": 2}], indent=1)
    (tmp_path / "a.json").write_text(rows)
    assert rows_of(Dataset.open(tmp_path)) == [("a", 1, 2, "")]
    (tmp_path / "b.jsonl").write_text(rows)
    data = Dataset.open(tmp_path)
    assert rows_of(data) == [("b", 1, 2, "")] and "Passed over these files" in data.notes[0]


SHORT_GRID = """File type = "ooTextFile"
Object class = "TextGrid"

0 10 <exists> 2 ! 2 tiers
"IntervalTier" "calls" 0 10 3
0 5e-05 " "
5e-05 2 "say ""ɑ""
xmin = 3!"
2 10 ""
"TextTier" "click" 0 10 2
4 "snap"
5 ""
"""


def test_a_short_textgrid_has_intervals_and_points(tmp_path):
    points = [("a", 4, 4, "snap"), ("a", 5, 5, "click")]
    data = opened(tmp_path, "a.TextGrid", "\ufeff" + SHORT_GRID, "utf-16-be")
    assert rows_of(data) == [("a", 5e-5, 2, 'say "ɑ" xmin = 3!'), *points]
    assert data.videos[0].timing.duration == 10 and "tiers calls, click." in data.notes[0]
    assert rows_of(Dataset.open(tmp_path, columns={"label": "click"})) == points


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SHORT_GRID[:-6], "ends early"),
        (SHORT_GRID + '6 "more"', "6 comes after the last tier"),
        (b"ooBinaryFile\x08TextGrid\0\0\1\2\3", "Save as text file"),
    ],
)
def test_a_textgrid_is_read_whole_or_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, "a.TextGrid", content)


def test_a_written_textgrid_has_tiers_without_gaps_or_overlaps(tmp_path):
    rows = [(1.0, 3.0, "dig"), (2.0, 4.0, "rear"), (2.5, 2.5, "snap")]
    write_videos(path := tmp_path / "a.TextGrid", [video(rows=rows)], False)
    assert [tier.intervals for tier in pympi.TextGrid(str(path)).get_tiers()] == [
        [(0, 1, ""), rows[0], (3, 4, "")],
        [(0, 2, ""), rows[1]],
        [(2.5, "snap")],
    ]
    [read] = Dataset.open(path).videos
    assert read.rows() == rows and read.timing.duration is None


@pytest.mark.parametrize(
    "text",
    [
        "1\n0:00:01,5 --> 0:00:02,000 X1:4\n{\\an8}<i>R&D</i>\n<unk>\n\n2\n0:00:03.0-->0:00:04\n7",
        "1\n00:00:01,500 --> 00:00:02,000\nR&D <unk>\n2\n00:00:03,000 –> 00:00:04,000\n7\n",
        "00:00:01,500 --> 00:00:02,000\n\nR&amp;D <unk>\n\n00:00:03,000 --> 00:00:04,000\n\n7\n",
    ],
)
def test_srt_as_people_save_it(tmp_path, text):
    assert rows_of(opened(tmp_path, "a.srt", text)) == [
        ("a", 1.5, 2, "R&D <unk>"),
        ("a", 3, 4, "7"),
    ]


def test_webvtt_notes_and_names_are_no_labels(tmp_path):
    text = (
        "WEBVTT\n\n00:01.000 --> 00:02.000\n<v Al>dig\n\nNOTE x\n\nb\n00:03.000 --> 00:04.000\n\n"
    )
    assert rows_of(opened(tmp_path, "a.vtt", text)) == [("a", 1, 2, "dig"), ("a", 3, 4, "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1\n00:00:01,000 --> soon\ndig", "soon' is not a start"), ("dig", "no line of times")],
)
def test_srt_without_times_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, "a.srt", text)


BENTO_FRAMES = """Bento annotation file
Movie file(s):
D:\\day 1\\pen top.seq D:\\day 1\\pen front.seq

Annotation framerate: 10

Ch1----------
>other
Start\tStop\tDuration
1\t10\t10

>dig v1.2
Start\tStop\tDuration
11\t20\t10

Ch2----------
>rear
Start\tStop\tDuration
31\t31\t1
"""


def test_bento_counts_frames_from_one_and_includes_the_last(tmp_path):
    rows = [("pen top", 1, 2, "dig v1.2"), ("pen top", 3, 3.1, "rear")]
    assert rows_of(opened(tmp_path, "mine.annot", BENTO_FRAMES)) == rows
    front = opened(tmp_path, "pen front.annot", BENTO_FRAMES, columns={"label": "Ch2"}, fps=5)
    assert rows_of(front) == [("pen front", 6, 6.2, "rear")]
    with pytest.raises(InputError, match="line 20: expected a start"):
        opened(tmp_path, "a.annot", BENTO_FRAMES + "40")


def test_elan_keeps_the_stored_id_until_another_video_is_linked(tmp_path):
    linked = video("day1/a", timing=Timing(60), media="/films/take.mp4")
    write_videos(path := tmp_path / "x.eaf", [linked], False)
    text = path.read_text()
    for url, facts in [
        ("/films/take", ("day1/a", 60)),
        ("/moved/day1/a", ("day1/a", 60)),
        ("/films/day2/a", ("a", None)),
    ]:
        relinked = text.replace('URL="file:///films/take', f'URL="file://{url}')
        [read] = opened(tmp_path, "x.eaf", relinked).videos
        assert (read.id, read.timing.duration) == facts


@pytest.mark.parametrize(
    ("media", "root", "address"),
    [
        ("videos/a.mp4", "work", "videos/a.mp4"),
        ("{}/work/videos/a.mp4", "work", "videos/a.mp4"),
        ("data/day1/a.mp4", "work", "data/day1/a.mp4"),
        ("a.mp4", "", "work/a.mp4"),
        ("../disk/films/a b.mp4", "disk", "films/a b.mp4"),
    ],
)
def test_label_studio_finds_videos_in_a_folder_below_its_root(
    tmp_path, monkeypatch, caplog, media, root, address
):
    (file := tmp_path / root / address).parent.mkdir(parents=True)
    file.touch()
    (tmp_path / "work").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "work")
    with caplog.at_level(logging.INFO, "bsn_jax"):
        write_videos(path := tmp_path / "a.ls.json", [video(media=media.format(tmp_path))], False)
    [task] = json.loads(path.read_text())
    assert urllib.parse.unquote(task["data"]["video"]) == f"/data/local-files/?d={address}"
    assert f"ROOT={tmp_path / root}. " in caplog.text and f"for {file.parent}," in caplog.text


def test_our_tasks_keep_their_rate_which_is_never_below_one(tmp_path):
    write_videos(path := tmp_path / "a.ls.json", [video(timing=Timing(fps=0.5))], False)
    assert json.loads(path.read_text())[0]["data"]["fps"] == 24
    assert rows_of(Dataset.open(path, fps=0.5)) == [("a", 1, 2, "dig")]


def test_label_studios_dates_are_not_taken_for_seconds(tmp_path):
    text = (ANNOTATIONS / "ls_timeseries/export.json").read_text()
    with pytest.raises(InputError, match=r"2020-01-05.*seconds from its start"):
        opened(tmp_path, "a.json", text.replace("3.0", '"2020-01-05 10:00:00"'))


@pytest.mark.parametrize("name", ["events.csv", "{video}.srt", "events.eaf"])
def test_a_folders_name_takes_the_id_too(tmp_path, name):
    data = Dataset.from_arrays(None, {"a": [(1, 2, "dig")], "b/c": [(3, 4, "rear")]})
    data.write_annotations(tmp_path / "{video}" / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b%2Fc"]
    assert rows_of(Dataset.open(tmp_path)) == rows_of(data)
    with pytest.raises(InputError, match="exists"):
        data.write_annotations(tmp_path / "{video}" / name)
