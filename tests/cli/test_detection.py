"""The default recipe from the command line: train, detect, evaluate."""

import csv
import json
import re
import shutil
from pathlib import Path

import jax
import matplotlib.image
import numpy as np
import pytest

import bsn_jax
from benchmarks.events import joined
from bsn_jax.cli.main import main
from tests.helpers import arrays_of, compiler_work

QUICK = ["tem.hidden=24", "tem.dilations=[1, 2]", "tem.window=64", "max_duration=32"]
QUICK += ["grid.steps=200", "grid.prior_steps=60", "max_candidates=800"]


@pytest.fixture(scope="module")
def flags(synthetic, tmp_path_factory):
    """Those of `detect`, for a trained model and the validation videos."""
    folder = tmp_path_factory.mktemp("default")
    data = [f"--annotations={synthetic}/annotations.json", f"--features={synthetic}/features"]
    main(["train", *data, f"--workdir={folder}", *(f"--set={change}" for change in QUICK)])
    return [f"--model={folder}", *data, "--subset=validation"]


def stored(flags, name):
    return json.loads(Path(flags[0].partition("=")[2], name).read_text())


def evaluated(bsn, flags, folder, *more):
    files = f"--results={folder}/d.json", f"--output={folder}/m.json"
    printed = bsn("evaluate", flags[1], flags[3], *files, *more).out
    return json.loads((folder / "m.json").read_text()), printed


def test_the_default_learns_and_stores_its_choices(flags):
    figures, run = stored(flags, "metrics.json"), stored(flags, "run.json")
    assert figures["AUC"] > max(80, figures["blind/AUC"] + 20)
    assert run["classes"] == ["jump", "throw", "wave"] and "auto" not in run["config"].values()
    assert figures["F1@0.5"] > 85 and 0.1 < run["calibration"]["cut"] <= 0.5


@pytest.fixture(scope="module")
def model(flags):
    return bsn_jax.load(flags[0].partition("=")[2])


def test_detect_gives_the_events_and_names_an_uneventful_video(flags, synthetic, bsn, tmp_path):
    data = shutil.copytree(synthetic, tmp_path / "data")
    quiet = data / "features/synthetic_003.npy"
    np.save(quiet, np.random.default_rng(0).normal(0, 0.5, np.load(quiet).shape))
    outputs = f"--output={tmp_path}/d.csv", f"--summary={tmp_path}/s.csv"
    bsn("detect", *flags[:2], f"--features={data}/features", flags[3], *outputs)
    rows, summary = (
        [*csv.DictReader((tmp_path / n).read_text("utf-8-sig").splitlines())]
        for n in ("d.csv", "s.csv")
    )
    assert [row["start"] for row in rows if row["video"] == "synthetic_003"] == [""]
    own = [row for row in rows if row["video"] == "synthetic_007"]
    times = [float(row[end]) for row in own for end in ("start", "end")]
    assert len(own) > 1 and times == sorted(times) and min(float(row["score"]) for row in own) > 0.4
    totals = [row for row in summary if row["video"] == "synthetic_007"]
    assert len(summary) == 6 * 3 and sum(int(row["count"]) for row in totals) == len(own)
    assert sum(float(row["seconds"]) for row in totals) == pytest.approx(
        np.diff(times)[::2].sum(), abs=0.01
    )
    assert (
        "0 videos missing" in bsn("evaluate", flags[1], flags[3], f"--results={tmp_path}/d.csv").out
    )


def test_a_long_recording_loses_no_event_and_another_rate_changes_none(model, synthetic):
    features, annotations, _ = arrays_of(synthetic)
    data = bsn_jax.Dataset.from_arrays(features, annotations, snippet_seconds=0.5)
    apart, long = bsn_jax.evaluate(data, model.detect_all(data))["F1@0.5"], joined(data)
    assert bsn_jax.evaluate(long, model.detect_all(long))["F1@0.5"] > apart - 8 > 80
    assert len(model.propose_all(long)["joined"].scores) > 2 * 100
    usual = model.detect(features["synthetic_003"], snippet_seconds=0.5)
    dense = model.detect(features["synthetic_003"].repeat(3, axis=0), snippet_seconds=0.5 / 3)
    np.testing.assert_allclose(dense.segments, usual.segments, atol=1e-3)


def test_an_event_longer_than_any_in_training_is_one_event(model, synthetic):
    features, annotations, _ = arrays_of(synthetic)
    inside = [
        features[n][int(2 * a) + 1 : int(2 * b)]
        for n in features
        for a, b, k in annotations[n]
        if k == "wave"
    ]
    rest = np.random.default_rng(0).normal(0, 0.5, (2, 14, 8))
    found = model.detect(
        np.vstack([rest[0], np.vstack(inside)[:100], rest[1]]), snippet_seconds=0.5
    )
    assert found.labels == ("wave",)
    np.testing.assert_allclose(found.segments, [[7, 57]], atol=1.5)


def test_flat_input_holds_no_event(model, synthetic):
    features, annotations, _ = arrays_of(synthetic)
    real, (start, end, _) = features["synthetic_003"], annotations["synthetic_003"][0]
    for row in (np.zeros(8), np.ones(8), real[int(start + end)]):
        assert model.detect(np.tile(row, (100, 1)), snippet_seconds=0.5).labels == ()


def test_a_model_that_relies_on_position_takes_a_long_video_in_windows(model, synthetic):
    features, annotations, _ = arrays_of(synthetic)
    long = joined(bsn_jax.Dataset.from_arrays(features, annotations, snippet_seconds=0.5))
    model = model.with_facts(longest_video=90.0)
    found = model.detect_all(long)
    assert bsn_jax.evaluate(long, found)["F1@0.5"] > 80
    assert (np.diff(found["joined"].segments[:, 0]) > 0).all()


def test_detect_and_evaluate_agree_with_training_and_the_library(flags, synthetic, bsn, tmp_path):
    bsn("detect", *flags, f"--output={tmp_path}/d.json", "--ranked")
    figures, printed = evaluated(bsn, flags, tmp_path, f"--plot={tmp_path}/recall.png")
    assert 55 < figures["mAP"] == pytest.approx(stored(flags, "metrics.json")["mAP"])
    assert "mAP@0.75" in printed and "throw" in printed
    assert matplotlib.image.imread(tmp_path / "recall.png").std() > 0
    rows = json.loads((tmp_path / "d.json").read_text())["results"]["synthetic_003"]
    features = np.load(synthetic / "features/synthetic_003.npy")
    result = bsn_jax.load(flags[0].partition("=")[2]).detect(
        features, snippet_seconds=0.5, ranked=True
    )
    assert [row["label"] for row in rows[:9]] == list(result.labels[:9])


def test_class_scores_label_the_proposals(flags, bsn, tmp_path):
    rows = [{"label": name, "score": p} for name, p in (("wave", 0.1), ("=1", 0.3), ("jump", 0.6))]
    scores = {"results": {f"synthetic_{index:03}": rows for index in range(24)}}
    (tmp_path / "c.json").write_text(json.dumps(scores))
    files = f"--class_scores={tmp_path}/c.json", f"--output={tmp_path}/d.json"
    bsn("detect", *flags, *files, "--max_proposals=9", "--set=detection.rule=keep")
    for found in json.loads((tmp_path / "d.json").read_text())["results"].values():
        assert [row["label"] for row in found] == ["jump", "=1"] * 4 + ["jump"]
        assert found[0]["score"] == found[1]["score"] > found[2]["score"]
    figures, printed = evaluated(bsn, flags, tmp_path, "--protocol=thumos14")
    assert figures["AP/jump"] > figures["AP/wave"] == 0 and "mAP@0.3" in figures
    assert "No AR" in printed and "'=1'" in printed


def test_seen_and_unseen_classes_split_the_instances(flags, bsn, tmp_path):
    bsn("propose", *flags, f"--output={tmp_path}/d.json")

    def instances(*choice):
        return int(evaluated(bsn, flags, tmp_path, *choice)[1].split(" instances")[0].split()[-1])

    seen, unseen = instances("--classes=jump,wave"), instances("--other_classes_than=jump,wave")
    assert seen > 0 < unseen and seen + unseen == instances()


@pytest.mark.parametrize(
    ("command", "flag", "message"),
    [
        (
            "propose",
            "--set=suppression.threshold=0.5",
            "no effect with suppression.method=coverage",
        ),
        (
            "detect",
            "--set=suppression.method=soft",
            "Here these may change: max_candidates, precision",
        ),
        ("detect", "--clips=nowhere", "needs --videos"),
        ("detect", "--class_scores=nowhere.json", "Cannot read nowhere.json"),
    ],
)
def test_bad_flags(flags, refusal, tmp_path, command, flag, message):
    assert message in refusal(command, *flags, f"--output={tmp_path}/d.json", flag)


@pytest.mark.slow
def test_the_examples_in_the_library_docs_run(flags, synthetic, bsn, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/library.md").read_text(encoding="utf-8")
    shutil.copytree(flags[0].partition("=")[2], tmp_path / "runs/mine")
    monkeypatch.chdir(tmp_path)
    bsn("export", "--model=runs/mine", "--output=mine.jax", "--max_snippets=128")
    bsn("export", "--model=runs/mine", "--events", "--output=events.jax", "--max_snippets=1024")
    names = {"features": np.load(synthetic / "features/synthetic_003.npy")}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    expected, _ = names["model"].propose(names["features"], snippet_seconds=0.5)
    np.testing.assert_allclose(names["segments"][:5], expected[:5], atol=1e-3)
    events = names["model"].detect(names["features"], snippet_seconds=0.5)
    assert events.labels and tuple(label for *_, label in names["events"]) == events.labels


@pytest.mark.slow
def test_an_export_of_events_gives_what_detect_gives_for_any_length_and_rate(
    flags, model, synthetic, bsn, refusal, tmp_path
):
    export = "export", flags[0], "--events", f"--output={tmp_path}/f", "--max_snippets=512"
    bsn(*export, "--dtype=float16", "--offset_seconds=1")
    program = jax.jit(jax.export.deserialize(bytearray((tmp_path / "f").read_bytes())).call)
    arrays = [*arrays_of(synthetic)[0].values()]
    inputs = (arrays[3], 0.5), (np.vstack(arrays[4:7]), 0.5), (arrays[7].repeat(2, axis=0), 0.25)
    for rows, stride in (*inputs, (arrays[3][::2], 1.0)):
        padded = np.full((512, 8), np.nan, np.float16)
        padded[: len(rows)] = rows
        segments, scores, valid, labels, classes = program(padded, np.float32(stride))
        expected = model.detect(padded[: len(rows)], snippet_seconds=stride, offset_seconds=1)
        assert expected.labels
        assert labels[valid].tolist() == [classes[name] for name in expected.labels]
        np.testing.assert_allclose(segments[valid], expected.segments, atol=1e-2)
        np.testing.assert_allclose(scores[valid], expected.scores, atol=1e-3)
    assert "not for --events" in refusal(*export, "--labels")
    assert "--dtype must be one of" in refusal(*export, "--dtype=int8")


def test_detect_reuses_the_programs_of_training(model, synthetic):
    features = arrays_of(synthetic)[0]["synthetic_003"]
    with compiler_work() as events:
        assert model.detect(features[:50].repeat(3, axis=0), snippet_seconds=0.5).labels
        model.propose(features, snippet_seconds=0.5)
    assert not events


@pytest.fixture(scope="module")
def long_recording(synthetic):
    """All the videos end to end, with one action drawn out beyond any window of these tests."""
    features, annotations, _ = arrays_of(synthetic)
    name = next(name for name, rows in annotations.items() if rows)
    start, end, _ = annotations[name][0]
    action = features[name][int(2 * start) + 2 : int(2 * end) - 1]
    parts = [*features.values()]
    return np.concatenate([*parts[:12], np.resize(action, (1300, 8)), *parts[12:]])


def agreement(found, expected, iou):
    truth = bsn_jax.Dataset.from_arrays(
        None, {"a": zip(*expected.segments.T, expected.labels, strict=True)}
    )
    return bsn_jax.evaluate(truth, {"a": found}, iou=[iou])[f"F1@{iou}"]


def test_windows_give_the_results_of_one_piece(model, long_recording, monkeypatch):
    timed = long_recording, len(long_recording) / 2
    # Scores agree only closely, so the cut goes where none is near.
    scores = np.sort([0.3, *model.detect(*timed, min_score=0.3).scores])
    cut = float(scores[np.diff(scores).argmax()] + np.diff(scores).max() / 2)

    def results():
        return model.detect(*timed, min_score=cut), model.detect(*timed, max_proposals=50)

    whole = results()
    monkeypatch.setattr("bsn_jax.temporal.predict.windows.WINDOW_STEPS", 512)
    events, ranked = results()
    assert np.diff(whole[0].segments).max() > 600 and events.labels == whole[0].labels
    assert len(events.labels) > 40
    # The long action takes the places of faint candidates: in the whole, but not in most windows.
    errors = np.abs(events.segments - whole[0].segments)
    assert np.mean(errors < 1e-2) > 0.8 and errors.max() < 1
    assert agreement(events, whole[0], 0.8) > 98
    np.testing.assert_allclose(events.scores, whole[0].scores, atol=1e-2)
    np.testing.assert_allclose(ranked.scores, whole[1].scores, atol=1e-2)


@pytest.mark.parametrize(
    ("count", "repeats"), [(23, 1), (5000, 1), pytest.param(70, 3, marks=pytest.mark.slow)]
)
def test_a_stream_gives_each_event_once_and_in_time(model, long_recording, count, repeats):
    rows, stride = long_recording.repeat(repeats, axis=0), 0.5 / repeats
    stream, parts = model.stream(snippet_seconds=stride), []
    for first in range(0, len(rows), count):
        parts.append(stream.push(rows[first : first + count]))
        delays = stride * first - parts[-1].segments[:, 1]
        assert (delays < 2 * stream.delay_seconds).all()
    found = bsn_jax.Result.joined([*parts, stream.close()])
    if count < len(long_recording):
        # In one piece, the long action would take the places of the others' faint candidates.
        model = model.replace(config=model.config.updated({"max_candidates": 2**17}))
    expected = model.detect(long_recording, snippet_seconds=0.5)
    assert agreement(found, expected, 0.9) > 98 and np.diff(found.segments).max() > 600
    assert len(stream._given) < 5000 and not len(stream.close().scores)
    with pytest.raises(bsn_jax.InputError, match="closed"):
        stream.push(rows[:1])


def test_a_stream_is_as_precise_after_years(model, long_recording):
    def events(rows_before):
        stream = model.stream(snippet_seconds=0.5)
        stream._first = stream._seen = rows_before
        stream._settled = rows_before and rows_before + stream._margins.before
        found = bsn_jax.Result.joined([stream.push(long_recording[:1000]), stream.close()])
        segments = found.segments - rows_before / 2
        return segments[segments[:, 0] > 100]

    expected = events(0)
    assert len(expected) > 5
    np.testing.assert_allclose(events(2**28), expected, atol=1e-4)


def test_a_large_file_is_read_in_parts_to_the_same_events(
    model, long_recording, tmp_path, monkeypatch
):
    monkeypatch.setattr("bsn_jax.data.features.folders._LARGE_BYTES", 2**14)
    np.save(tmp_path / "a.npy", long_recording)
    data = bsn_jax.Dataset.open(features=tmp_path, snippet_seconds=0.5)
    [video] = data.reader(model.metadata.expected_input(8)).stream(["a"])
    assert not isinstance(video.values, np.ndarray)
    expected = model.detect(long_recording, snippet_seconds=0.5)
    np.testing.assert_array_equal(model.detect_all(data)["a"].segments, expected.segments)
