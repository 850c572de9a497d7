"""Tables of features: their times, their named columns, and DeepLabCut's."""

import numpy as np
import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.data.timing import Timeline
from bsn_jax.temporal.metadata import TrainingFacts
from bsn_jax.temporal.predict.rates import known_stride


def table(path, header, times, *columns):
    rows = zip(times, *(columns or [range(len(times))]), strict=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def read(path, memory=np.inf, **timing):
    sequences, _ = (reader := Dataset.open(features=path, **timing).reader()).scan(memory)
    reader.bad.report()
    return list(sequences.values())


STEPS = np.arange(8)


@pytest.mark.parametrize(
    ("header", "times", "timing"),
    [
        ("Time (ms)", 500 * STEPS, {}),
        ("timestamp", 1_700_000_000 + STEPS / 2, {}),
        ("timestamp", 1_700_000_000_000 + 500 * STEPS, {}),
        ("time", 500 * STEPS, {"duration": 4}),
        ("time", 900 + STEPS / 2, {"duration": 4}),
        ("t", STEPS // 2, {}),
        ("time", [f"0:{step / 2:04.1f}" for step in STEPS], {}),
        ("datetime", [f"2020-01-02 10:00:{step / 2:04.1f}" for step in STEPS], {}),
        ("time", STEPS, {"snippet_seconds": 0.5}),
        ("frame", 5 * STEPS, {"fps": 10}),
    ],
)
def test_each_clock_gives_the_same_timeline(tmp_path, header, times, timing):
    [sequence] = read(table(tmp_path / "a.csv", f"{header},x", times), **timing)
    assert sequence.timeline == Timeline(0.5, 4.0)
    assert sequence.values.ravel().tolist() == list(range(8))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("memory", [0, np.inf])
def test_uneven_rows_land_at_their_times(tmp_path, seed, memory):
    """The channel is the time itself, so each snippet says where it belongs."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([0.1, 0.2, 0.3, 50.0], 400, p=[0.8, 0.1, 0.08, 0.02]) * rng.uniform(
        0.8, 1.2, 400
    )
    times = np.cumsum(steps)
    [sequence] = read(table(tmp_path / "a.csv", "time,x", times, times), memory)
    values, timeline = sequence.values[:][:, 0], sequence.timeline
    starts = timeline.to_seconds(np.arange(len(values)) + 1e-6)
    is_near_gap = np.abs(np.diff(values, prepend=values[0], append=values[-1])) > 1
    errors = np.abs(starts - values)[~(is_near_gap[1:] | is_near_gap[:-1])]
    assert timeline.gaps and errors.max() < 0.06
    np.testing.assert_allclose(timeline.to_snippets(starts), np.arange(len(values)), atol=1e-3)


def test_a_boundary_just_past_a_gap_does_not_span_it():
    timeline = Timeline(1.0, 200, gaps=((20, 100),))
    segments = timeline.to_seconds(np.array([[10, 20.5], [19.5, 30], [10, 30]]))
    assert segments.tolist() == [[10, 20], [120, 130], [10, 130]]


def test_a_time_that_goes_back_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 4: its time is before"):
        read(table(tmp_path / "a.csv", "time,x", [0, 2, 1]))


def test_joined_tables_need_the_same_times(tmp_path):
    paths = [table(tmp_path / f"{n}.csv", "time,x", n + STEPS) for n in (0, 5)]
    with pytest.raises(InputError, match="their times differ"):
        read(paths)


@pytest.mark.parametrize("memory", [0, np.inf])
def test_the_files_of_a_training_are_put_in_one_order(tmp_path, memory):
    table(tmp_path / "a.csv", "time,x,y", [0, 1], [1, 1], [2, 2])
    table(tmp_path / "b.csv", "time,Y,remark,X", [0, 1], [2, 2], ["ok", ""], [1, 1])
    assert [sequence.values[1:].tolist() for sequence in read(tmp_path, memory)] == [[[1, 2]]] * 2


def test_a_prepared_set_keeps_names_gaps_and_twins(tmp_path):
    features = table(tmp_path / "a.csv", "time,x", [*STEPS, *(STEPS + 100)])
    (tmp_path / "t.txt").write_text("video,start,end,dog\na,101,104,Rex\na,101,104,Max")
    (data := Dataset.open(tmp_path / "t.txt", features)).save(tmp_path / "set")
    prepared = Dataset.open(dataset=tmp_path / "set")
    assert prepared.reader().scan()[1] == data.reader().scan()[1]
    assert prepared.videos[0].details == ("Rex", "Max")


def test_deeplabcuts_own_folder_is_read(tmp_path):
    header = "scorer,n,n\nindividuals,m1,m1\nbodyparts,nose,nose\ncoords,x,likelihood"
    stem = "clipDLC_resnet50_penJan1shuffle1_1000_el"
    table(tmp_path / f"{stem}_filtered.csv", header, range(3), [1, "", 3], [0.5, "", 0.5])
    for name in (f"{stem}.csv", f"{stem}.h5", f"{stem}_filtered.h5"):
        (tmp_path / name).write_text("not read")
    [sequence] = read(tmp_path, fps=10)
    assert (sequence.id, sequence.timeline.snippet_seconds) == ("clip", 0.1)
    assert sequence.values.tolist() == [[1, 0.5], [2, 0], [3, 0.5]]


@pytest.mark.parametrize(
    ("first", "timing", "timeline"),
    [
        (100, {"fps": 10}, Timeline(0.1, 10.8, 10)),
        (100, {"fps": 10, "duration": 30}, Timeline(0.1, 30, 10)),
        (100, {"snippet_seconds": 0.1}, Timeline(0.1, 10.8, 10)),
        (100, {"fps": 10, "offset_seconds": 0}, Timeline(0.1, 0.8)),
        (100, {"fps": 10, "duration": 0.8}, Timeline(0.1, 0.8)),
        (1, {"fps": 10}, Timeline(0.1, 0.8)),
        (0, {"fps": 10, "duration": 30}, Timeline(0.1, 30)),
    ],
)
def test_rows_are_at_the_times_of_their_frames(tmp_path, first, timing, timeline):
    [sequence] = read(table(tmp_path / "a.csv", "frame_idx,x", first + STEPS), **timing)
    assert sequence.timeline == timeline


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,x\n100,1\n101,2", "first frame is 100, so the frame rate is needed"),
        ("frame,x\n0,1\n0,2\n1,3\n1,4", "line 3: its frame does not follow"),
        ("x,y\n1,2\n3,4\n,\n,", "ends in 2 empty rows"),
        ("x,y\n1,2\n,4", "line 3: column 1 is ''"),
    ],
)
def test_rows_whose_time_or_value_is_open_are_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", duration=20)


@pytest.mark.parametrize(
    ("text", "offset", "values"),
    [
        ("x,y\n,\n1,1\n,\nnan,nan\n4,4\n\n5,5", 1, [1, 2, 3, 4, 5]),
        (",\n1,1\n2,2", 1, [1, 2]),
        ('x\n1\n""\n3', 0, [1, 2, 3]),
        ("frame,x,y\n0,1,1\n1,,\n2,3,3\n3,,\n4,5,5", 0, [1, 2, 3, 4, 5]),
        ("time,x,y\n0,1,1\n1,2,2\n2,,\n3,4,4\n4,5,5\n5,,", 0, [1, 2, 3, 4, 5]),
        ("near,x\nTrue,1\nFalse,2\nTRUE,3", 0, [1, 0, 1]),
        ("track,frame,x\n,-,-\n,0,1\n,1,2\nTotal,1,3", 0, [1, 2]),
        ("False,1\nTrue,2", 0, [0, 1]),
    ],
)
def test_every_row_is_a_snippet(tmp_path, text, offset, values):
    (tmp_path / "a.csv").write_text(text)
    [sequence] = read(tmp_path / "a.csv", snippet_seconds=1)
    assert (sequence.timeline.offset, sequence.values[:, 0].tolist()) == (offset, values)


@pytest.mark.parametrize("header", ["frame,animal,x,score", "time,id,x,score"])
def test_a_row_for_each_animal_becomes_one_row_whatever_the_order(tmp_path, header):
    rows = ["0,2,10,1", "2,2,30,1", "0,1,1,1", "1,1,2,1", "2,1,3,1"]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    [sequence] = read(tmp_path / "a.csv", fps=1)
    assert sequence.values.tolist() == [[1, 1, 10, 1], [2, 1, 20, 0], [3, 1, 30, 1]]


def test_check_names_a_video_whose_duration_is_in_minutes(tmp_path):
    for name, rows in (("a", 120), ("b", 180), ("c", 240)):
        np.save(tmp_path / f"{name}.npy", np.zeros((rows, 2)))
    (tmp_path / "t.txt").write_text("video,start,end,duration\na,1,9,120\nb,1,9,180\nc,1,2,4")
    [error], notes = Dataset.open(tmp_path / "t.txt", tmp_path).check()
    assert "usually 1 snippets a second, but not in 1 videos: c (60)" in error
    assert "usually 1 s apart, but not in 1 videos: c (0.0167 s)" in " ".join(notes)


@pytest.mark.parametrize(("given", "is_said"), [(2.0, False), (1 / 60, True), (5.0, True)])
def test_a_resampling_by_more_than_a_few_times_is_said(caplog, given, is_said):
    assert known_stride(TrainingFacts(snippet_seconds=(1.0, 1.0)), Timeline(given, 9.0), "a") == 1
    assert ("of 'a' are" in caplog.text and "resampled" in caplog.text) == is_said
