"""What users stored with each released format opens whole. The files are never regenerated.

They hold synthetic data, and tiny models trained on it.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from bsn_jax import Dataset, InputError, load, load_encoder, train
from bsn_jax.data.boxes import read_boxes
from bsn_jax.data.results.reading import read_results
from tests.helpers import compiler_work

STORED = Path(__file__).with_name("stored")
DATASET = f"--dataset={STORED}/dataset_1", "--subset=validation", "--max_proposals=5"
VIDEO = f"--videos={STORED}/clip.mkv", "--max_proposals=2"


@pytest.mark.parametrize(
    ("run", "inputs"),
    [
        ("run_1_default", DATASET),
        ("run_1_release", DATASET),
        ("run_1_video", VIDEO),
        ("run_2_default", DATASET[:2]),
        ("run_2_video", VIDEO),
        ("run_3_default", (*DATASET[:2], "--set=detection.longest=16")),
        ("run_4_default", DATASET[:2]),
        ("run_5_points", (f"--features={STORED}/pulses.npy",)),
    ],
)
def test_stored_runs_give_the_same_detections(bsn, tmp_path, run, inputs):
    pytest.importorskip("av" if inputs is VIDEO else "tensorflow_datasets")
    bsn("detect", f"--model={STORED / run}", *inputs, f"--output={tmp_path}/found.json")
    [found] = read_results(tmp_path / "found.json", {}).values()
    [expected] = read_results(STORED / run / "expected.json", {}).values()
    assert len(expected.scores)
    np.testing.assert_allclose(
        found.segments, expected.segments, atol=0.02 if inputs is VIDEO else 1e-3
    )
    np.testing.assert_allclose(
        found.scores, expected.scores, rtol=0.05 if inputs is VIDEO else 1e-3
    )
    assert found.labels == expected.labels


@pytest.mark.parametrize("name", ["features_1", "features_2", "features_3", "features_4"])
def test_stored_features_are_kept_and_their_encoder_makes_them_again(bsn, tmp_path, name):
    pytest.importorskip("av")
    folder = shutil.copytree(STORED / name, tmp_path / "features")
    assert "Encoded" not in bsn("extract", VIDEO[0], f"--model={folder}", f"--output={folder}").err
    features, _ = load_encoder(folder).encode(STORED / "clip.mkv")
    # Decoders and optical flow round differently from one build to the next.
    np.testing.assert_allclose(features, np.load(folder / "clip.npy"), rtol=0.05, atol=0.05)


def test_stored_features_of_sound_are_kept_and_made_again(bsn, tmp_path):
    pytest.importorskip("av")
    folder, sound = shutil.copytree(STORED / "features_5", tmp_path / "f"), STORED / "chirps.flac"
    flags = f"--audio={sound}", f"--model={folder}", f"--output={folder}"
    assert "Encoded" not in bsn("extract", *flags).err
    features, _ = load_encoder(folder).encode(sound)
    np.testing.assert_allclose(features, np.load(folder / "chirps.npy"), atol=0.01)


@pytest.mark.parametrize(
    ("run", "more"), [("run_1_objects", ["--max_proposals=1"]), ("run_2_objects", [])]
)
def test_a_stored_object_detector_finds_the_same_box(bsn, tmp_path, run, more):
    pytest.importorskip("av")
    flags = f"--model={STORED / run}", f"--videos={STORED}/image.png", *more
    bsn("objects", "detect", *flags, f"--output={tmp_path}/found.csv")
    found = read_boxes(tmp_path / "found.csv")["image"]
    expected = read_boxes(STORED / run / "expected.csv")["image"]
    np.testing.assert_allclose(found.corners, expected.corners, atol=2)
    assert (*found.labels, *found.scores) == pytest.approx(
        (*expected.labels, *expected.scores), abs=0.05
    )


@pytest.mark.parametrize("run", ["run_2_default", "run_3_default"])
def test_runs_that_never_saw_blanks_give_no_long_events(run):
    assert load(STORED / run).config.detection.longest == 0


def stored_features():
    """Strong enough that the tiny models score some rows above the cut, and some below."""
    return 5 * np.random.default_rng(0).normal(size=(60, 3))


def test_a_default_run_of_format_1_gives_its_events_by_the_fixed_cut():
    model = load(STORED / "run_1_default")
    events, uncut = (model.detect(stored_features(), 30, min_score=cut) for cut in (None, 0))
    expected = [[1.289, 8.32], [4.102, 11.836], [7.617, 15.117]]
    np.testing.assert_allclose(events.segments, expected, atol=1e-3)
    np.testing.assert_allclose(uncut.scores, [0.6184, 0.3332, 0.9134, 0.2442, 0.588], atol=1e-3)
    assert model.calibration.cut == 0.4 and events.labels == ("wave",) * 3


def test_a_release_run_of_format_1_gives_its_events_by_the_fixed_cut():
    model = load(STORED / "run_1_release")
    events = model.detect(stored_features(), 30, min_score=0.3)
    np.testing.assert_allclose(events.segments[:2], [[3.45, 13.95], [6.45, 29.25]], atol=1e-3)
    np.testing.assert_allclose(events.scores[:2], [0.3758, 0.3374], atol=1e-3)
    assert model.calibration.cut == 0.4


def test_a_run_with_a_separate_classifier_is_saved_again_but_its_config_is_not_trained(tmp_path):
    model, features = load(STORED / "run_1_default"), stored_features()
    model.save(tmp_path)
    again, expected = (m.detect(features, 30, min_score=0) for m in (load(tmp_path), model))
    np.testing.assert_array_equal(again.scores, expected.scores)
    with pytest.raises(InputError, match="only read from stored runs"):
        train(Dataset.from_arrays({"a": features}, {"a": [(1, 2)]}, duration=30), model.config)


def test_a_prepared_set_of_format_2_keeps_its_names_gaps_and_details():
    data = Dataset.open(dataset=STORED / "dataset_2")
    sequences, summaries = data.reader().scan()
    assert data.videos[0].rows() == [(101, 104, "dig")] * 2
    assert (data.videos[0].details, summaries["a"].names) == (("Rex", "Max"), ("x", "y"))
    assert sequences["a"].timeline.span(16) == (0, 108)
    assert sequences["a"].values[:][8].tolist() == [100, -100]


def test_a_warm_model_takes_a_videos_path_as_the_command_does(tmp_path):
    pytest.importorskip("av")
    model, clip = load(STORED / "run_2_video"), STORED / "clip.mkv"
    [expected] = model.detect_all(Dataset.open(videos=clip), max_proposals=2).values()
    with compiler_work() as events:
        found = model.detect(str(clip), max_proposals=2)
    assert not events and found.labels == expected.labels and len(found.scores) == 2
    np.testing.assert_array_equal(found.segments, expected.segments)
    for name in ("a.mkv", "b.mkv"):
        shutil.copy(clip, tmp_path / name)
    with pytest.raises(InputError, match="holds 2 videos"):
        model.detect(tmp_path)
    with pytest.raises(InputError, match="There is no file"):
        model.propose(tmp_path / "c.mkv")
    with pytest.raises(InputError, match="cannot read videos"):
        load(STORED / "run_2_default").detect(clip)


def test_an_object_detector_finds_nearly_the_same_box_in_bfloat16(bsn, tmp_path):
    pytest.importorskip("av")
    flags = f"--model={STORED}/run_2_objects", f"--videos={STORED}/image.png"
    bsn("objects", "detect", *flags, "--set=precision=bfloat16", f"--output={tmp_path}/found.csv")
    found = read_boxes(tmp_path / "found.csv")["image"]
    expected = read_boxes(STORED / "run_2_objects/expected.csv")["image"]
    np.testing.assert_allclose(found.corners, expected.corners, atol=2)
    assert 1e-6 < abs(found.scores - expected.scores).max() < 0.05
