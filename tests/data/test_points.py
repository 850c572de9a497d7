"""Points in tables and in the files for spotting, and what checks and outputs make of them."""

import ast
import json
import re

import numpy as np
import pytest

from bsn_jax import Dataset, InputError, Result, read_results
from bsn_jax.data.ids import match_ids
from bsn_jax.data.results.summary import Summary
from tests.data.test_tables import rows_of, write


def read(folder, text, name="a.csv", **options):
    return [row[1:] for row in rows_of(Dataset.open(write(folder, {name: text}), **options))]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("time,label\n1.5,x\n4,x", {}),
        ("onset,label\n1.5,x\n4,x", {}),
        ("event_time (ms),label,height\n1500,x,1\n4000,x,2", {}),
        (",onset,label\n0,1.5,x\n1,4,x", {}),
        ("frame,label\n15,x\n40,x", {}),
        ("video,time,frame,label\na,1.5,15,x\nb,,,\na,0:04,40,x", {}),
        ("start_frame,end_frame,label\n15,15,x\n40,,x", {}),
        ("onset (ms),duration,label\n1500,0,x\n4000,n/a,x", {}),
        ("time,status,label\n1.5,POINT,x\n4,POINT,x", {}),
        ("1.5\tx\n4\tx", {}),
        ('{"time": 1.5, "label": "x"}\n{"time": 4, "label": "x"}', {}),
        ("Bild,label\n15,x\n40,x", {"time_frame": "Bild"}),
        ("start,peak,end,label\n1,1.5,2,x\n3,4,5,x", {"time": "peak"}),
        ("a,x,1500\na,x,4000", {"video": 1, "label": 2, "time_ms": 3}),
    ],
)
def test_tables_of_points(tmp_path, text, columns):
    assert read(tmp_path, text, columns=columns, fps=10) == [(1.5, 1.5, "x"), (4, 4, "x")]


def test_a_table_of_points_may_have_no_rows(tmp_path):
    assert read(tmp_path, "time,label\n") == []


def timed(times, labels):
    return "time,label\n" + "".join(f"{t},{k}\n" for t, k in zip(times, labels, strict=True))


def test_runs_of_a_label_are_frames_only_in_equal_steps(tmp_path):
    assert len(read(tmp_path, timed([0, 0.033, 0.067, 0.1, 0.133, 0.167], "aaabbb"))) == 2
    assert len(read(tmp_path, timed([0, 0.81, 3.67, 4.1, 9.33, 9.67], "aaabbb"))) == 6


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        (timed([1, 2, 3, 4], "aaaa"), [1, 5]),
        (timed([0, 0.81, 1.55, 2.4, 3.18, 4], "aaabbb"), [0, 2.4]),
        ("start,bis,label\n1.5,2,x\n4,7,x", [2, 1.5]),
        ("time,bis,label\n1.5,2,x\n4,7,x", [2, 1.5]),
        ("Zeit,label\n1.5,x\n4,x", [1.5]),
        ("15\n40", [1.5, 15, 0.015]),
    ],
)
def test_each_answer_about_one_column_of_times_reads_the_table(tmp_path, text, ends):
    with pytest.raises(InputError) as question:
        read(tmp_path, text, fps=10)
    choices = map(ast.literal_eval, re.findall("give `columns=(.*)`", str(question.value)))
    assert [read(tmp_path, text, columns=c, fps=10)[0][1] for c in choices] == ends


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,end,label\n1,2,dig\n3,,Dig\n4,,hit", "line 3: .* other rows of Dig"),
        ("start,bis\n1,2\n3,4\n5,6?", "no column for the end"),
        ("start,duration\n1,1\n3,", "line 3: a segment needs"),
        ("time,label\n1,hit\n,hit", "line 3: 'hit' has no time"),
        ("time,label\n1,hit\n3,unlabelled", "'unlabelled' needs a start and an end"),
        ("time,label\n0,background\n1,dig\n9,background", "must rise in even steps"),
        ("time,label,status\n1,a,\n2,a,\n4,a,\n8,b,start\n9,b,stop", "line 2: '' marks no"),
    ],
)
def test_what_may_be_no_point_is_not_read_as_one(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_two_observers_of_the_same_points_in_boris_are_refused(tmp_path):
    header = "Observation id,Source,Behavior,Behavior type,Start (s),Stop (s)\n"
    rows = "one,a.mp4,x,POINT,1,NA\none,a.mp4,x,POINT,5,5\ntwo,a.mp4,x,POINT,{0},{0}"
    assert [row[1] for row in read(tmp_path, header + rows.format(9))] == [1, 5, 9]
    with pytest.raises(InputError, match="both describe 'x'"):
        read(tmp_path, header + rows.format(1.1))


def test_e2e_spots_folder_and_predictions(tmp_path):
    def video(name, **more):
        return json.dumps(
            [{"video": name, "fps": 25, "events": [{"frame": 5, "label": "x"} | more]}]
        )

    write(tmp_path / "set", {"train.json": video("a"), "val.json": video("b"), "class.txt": "x\n"})
    assert [v.subset for v in Dataset.open(tmp_path / "set").videos] == ["training", "validation"]
    found = read_results(*write(tmp_path, {"pred.json": video("b", score=0.5)}))["b"]
    assert (found.segments.tolist(), found.scores, found.labels) == ([[0.2, 0.2]], 0.5, ("x",))
    with pytest.raises(InputError, match="video 'b': \"frame\" must be a number"):
        read(tmp_path, video("b", frame=None), "a.json")


def test_soccernets_games_find_their_inputs_and_their_results(tmp_path):
    events = [{"gameTime": f"{half} - 100:02", "label": "Goal"} for half in (1, 2)]
    labels = json.dumps({"annotations": events})
    found = {
        "predictions": [{"label": "Goal", "position": "1500", "half": "2", "confidence": "0.5"}]
    }
    for game in ("2015/A 1 - 0 B", "2015/C 2 - 2 D"):
        write(tmp_path / "truth" / game, {"Labels-v2.json": labels, "Labels-cameras.json": labels})
        write(tmp_path / "found" / game, {"results_spotting.json": json.dumps(found)})
        for half in (1, 2):
            np.save(tmp_path / "truth" / game / f"{half}_ResNET_TF2.npy", np.eye(3))
    data = Dataset.open(tmp_path / "truth", tmp_path / "truth", snippet_seconds=0.5)
    assert rows_of(data)[1] == ("A 1 - 0 B/2", 6002, 6002, "Goal")
    assert data.reader().stored_ids == {name: f"{name}_ResNET_TF2" for name in data.ids}
    results = read_results(tmp_path / "found", dict.fromkeys(data.ids))
    assert list(results) == data.ids[1::2]
    assert results[data.ids[1]].segments.tolist() == [[1.5, 1.5]]
    assert match_ids(["a/1", "b/1"], ["a/224p", "b/1_720p"]) == {"a/1": "a/224p", "b/1": "b/1_720p"}


def check(rows, seconds=1):
    features = {"a": np.random.default_rng(0).normal(size=(60, 2))}
    rows = [(start * seconds, end * seconds, label) for start, end, label in rows]
    errors, notes = Dataset.from_arrays(features, {"a": rows}, snippet_seconds=0.5).check()
    return "\n".join(errors), "\n".join(notes)


HITS = [(t, t, "hit") for t in (2, 6, 10, 14, 17, 29)]


def test_a_check_describes_points_and_classes_of_both_kinds():
    digs = [(t, t + 3, "dig") for t in range(1, 26, 5)]
    errors, notes = check(HITS + digs)
    assert not errors and "hit: usually 4 s apart, and at least 3" in notes
    assert "Seconds in an instance: 3 to 3" in notes
    assert not re.search("left out|too short|slips", notes)
    errors, notes = check([*HITS, *digs, (21, 23, "hit"), (28, 28, "dig")])
    assert "taken at their middle in training: hit (1 of 7, as in a at 21 s)" in notes
    assert "left out in training: dig (1 of 6, as in a at 28 s)" in notes
    assert not errors and "slips" not in notes


@pytest.mark.parametrize(
    ("unit", "error"), [(1000, "milliseconds"), (25, "frames"), (1 / 60, "not minutes")]
)
def test_a_check_finds_points_in_another_unit(unit, error):
    assert error in check(HITS, unit)[0]


def test_a_summary_counts_points_and_gives_them_no_seconds(tmp_path):
    summary, segments = Summary(["dig", "hit"], ["hit"]), np.array([[1, 3.0], [2, 2], [5, 5]])
    summary.add("a", events := Result(segments, np.ones(3), ("dig", "hit", "hit")))
    summary.add("b", events.best(0))
    summary.write(tmp_path / "a.csv")
    rows = (tmp_path / "a.csv").read_text().replace('"', "").split()[1:]
    assert rows == ["a,dig,1,2.0", "a,hit,2,", "b,dig,0,0.0", "b,hit,0,"]


def test_a_points_clip_has_a_second_on_each_side(tmp_path):
    av = pytest.importorskip("av")
    from bsn_jax.media.clips import as_clip
    from bsn_jax.media.decoding import read_frames
    from bsn_jax.media.writing import write_event_clips

    frames = read_frames(as_clip(np.zeros((16, 16, 16, 3), np.uint8), 4))
    events = Result(np.array([[0.25, 0.25], [1.5, 2], [2, 2]]), np.ones(3), ("x", "y", "x"))
    write_event_clips(tmp_path, "a", frames, events)
    lengths = {}
    for path in tmp_path.iterdir():
        with av.open(path) as clip:
            lengths[path.stem] = clip.streams.video[0].frames
    assert lengths == {"a_001_x": 5, "a_002_y": 2, "a_003_x": 8}
