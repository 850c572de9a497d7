"""Trackers' files, and the description of poses."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

from bsn_jax import Config, Dataset, InputError, Model, Network
from bsn_jax.data.features.arrays import read_rows
from bsn_jax.data.features.pose_description import IN_PICTURE, OF_ANIMAL, described
from bsn_jax.data.features.poses import PoseColumns, Poses
from bsn_jax.data.features.sources import Expected
from bsn_jax.temporal.train.examples import make_examples
from bsn_jax.temporal.train.pose_channels import needed_channels

CASES = Path(__file__).parents[1] / "cases" / "features"
POINTS = "body", "nose", "tail"
LEVELS = "scorer", "individuals", "bodyparts", "coords"


def walking(frames=300, animals=2, points=3, seed=0):
    """Positions of animals that are about 40 pixels long."""
    rng = np.random.default_rng(seed)
    centres = 300 + rng.normal(0, 4, (frames, animals, 1, 2)).cumsum(axis=0)
    return centres + rng.normal(0, 15, (points, 2)) + rng.normal(size=(frames, animals, points, 2))


def channels_of(positions, frame_seconds=0.04):
    names = (
        tuple("abcdefgh"[: positions.shape[1]]),
        tuple(f"p{n:03}" for n in range(positions.shape[2])),
    )
    values, names = described(Poses(positions, *names, {}, frozenset()), frame_seconds)
    assert np.isfinite(values).all()
    return dict(zip(names, values.T, strict=True))


def write_deeplabcut(path, positions, animals="ab", likelihoods=0.9):
    columns = [(a, p, k) for a in animals for p in POINTS for k in ("x", "y", "likelihood")]
    levels = zip(("individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True)
    lines = [",".join(["scorer", *["DLC"] * len(columns)]), *(",".join([k, *v]) for k, v in levels)]
    scores = np.broadcast_to(likelihoods, positions.shape[:3])[..., None]
    rows = np.concatenate([positions, scores], axis=3).reshape(len(positions), -1).round(2)
    lines += [
        ",".join(map(str, [n, *row])).replace("nan", "") for n, row in enumerate(rows.tolist())
    ]
    path.write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("case", "ids", "animals"),
    [
        ("sleap_h5", ["pen_a", "pen_b"], ("a", "b")),
        ("sleap_csv_own_name", ["pen_a", "pen_b"], ("",)),
        ("sleap_csv_two_tracks", ["pen_a", "pen_b"], ("track_0", "track_1")),
        ("dlc_h5", ["pen", "yard"], ("",)),
        ("dlc_minus_one", ["pen"], ("",)),
    ],
)
def test_trackers_files_are_read_under_their_own_names(case, ids, animals):
    data = Dataset.open(features=CASES / case / "features", fps=10)
    summary = data.reader().scan()[1][ids[0]]
    assert data.ids == ids and summary.timeline.duration == 20
    assert tuple(dict(summary.missing)) == animals and "pose1 least speed nose" in summary.names


def test_sleaps_axes_are_sorted_out_whichever_way_they_are_stored(tmp_path):
    with h5py.File(path := CASES / "sleap_h5/features/pen_a.h5") as file:
        tracks, scores = file["tracks"][()], file["point_scores"][()]
        with h5py.File(tmp_path / "a.h5", "w") as other:
            other.update({k: file[k][()].T for k in file if not k.endswith("names")})
            other.update({k: file[k][()].astype("S") for k in ("node_names", "track_names")})
    for poses in (read_rows(path).poses, read_rows(tmp_path / "a.h5").poses):
        assert poses.points == ("ear", "nose", "tail")
        expected = np.where(scores[1, 0, :, None] < 0.25, np.nan, tracks[1, :, 0].T)
        np.testing.assert_allclose(poses.positions[:, 1, 1], expected, rtol=1e-6)


def test_deeplabcuts_hdf5_has_its_values_and_executes_nothing(tmp_path):
    [path] = (CASES / "dlc_h5/features").glob("pen*")
    rows = read_rows(path)
    assert rows.names == ("nose x", "nose y", "nose likelihood")
    np.testing.assert_allclose(rows.poses.positions[1, 0, 0], [0.30275325, 0.73369794])
    (copy := tmp_path / "a.h5").write_bytes(path.read_bytes())
    with h5py.File(copy, "a") as file:
        file["df_with_missing/table"].attrs["values_block_0_kind"] = np.bytes_(
            pickle.dumps(print, 0)
        )
    with pytest.raises(InputError, match="names hold a"):
        read_rows(copy)


def test_empty_marked_and_unsure_points_are_all_missing(tmp_path):
    positions, likelihoods, read = walking(60), np.full((60, 2, 3), 0.9), []
    for place, likelihood in ((np.nan, 1), (-1, -1), (5000, 0.01)):
        positions[20:25, 0, 1], likelihoods[20:25, 0, 1] = place, likelihood
        write_deeplabcut(tmp_path / "a.csv", positions, likelihoods=likelihoods)
        sequences, summaries = Dataset.open(features=tmp_path, fps=25).reader().scan()
        read.append(sequences["a"].values)
    np.testing.assert_array_equal(read[1:], [read[0]] * 2)
    missing = read[0][:, summaries["a"].names.index("pose1 most missing nose")]
    assert np.flatnonzero(missing).tolist() == [20, 21, 22, 23, 24]


@pytest.mark.parametrize(
    "titles", ["acc_x acc_y acc_z gyro_x gyro_y gyro_z", "gaze_x gaze_y gaze_confidence", "x y"]
)
def test_other_sensors_are_no_poses(titles):
    assert PoseColumns.of(titles.split()) is None


def test_measures_equal_their_definitions():
    """Two animals of 20 pixels walk along x, 60 apart, at 0 and 2 pixels a frame."""
    positions = np.zeros((50, 2, 2, 2))
    positions[:, :, 1, 0] = 20
    positions[:, 1] += np.array([0, 60]) + np.arange(-25, 25)[:, None, None] * [2, 0]
    found = {name.removeprefix("pose1 "): row[25] for name, row in channels_of(positions).items()}
    expected = {
        "least distance p000 to p001": np.log(1.05),
        "most distance to the other": np.log(3.05),
        "of a: speed p000": np.log(0.1),
        "of b: speed p001": np.log(2.6),
        "of b: advance p001": np.arcsinh(25 / 1.1),
        "most facing p001 to the other": 0,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("animals", [1, 2, 4])
def test_turning_moving_scaling_and_swapping_change_nothing(animals):
    positions, (cosine, sine) = walking(animals=animals), (np.cos(1), np.sin(1))
    positions[np.random.default_rng(0).random(positions.shape[:3]) < 0.3] = np.nan
    moved = 0.4 * positions[:, ::-1] @ np.array([[cosine, sine], [-sine, cosine]]) + [900, -70]
    before, after = channels_of(positions), channels_of(moved)
    for name in (k for k in before if not (k.startswith(OF_ANIMAL) or k.endswith(IN_PICTURE))):
        np.testing.assert_allclose(after[name], before[name], atol=1e-3, err_msg=name)


def test_an_absent_animal_changes_nothing_and_is_named(tmp_path):
    positions = walking(animals=3)
    positions[:, 2] = np.nan
    two, three = channels_of(positions[:, :2]), channels_of(positions)
    np.testing.assert_allclose([three[name] for name in two], [*two.values()], atol=1e-4)
    write_deeplabcut(tmp_path / "pen.csv", positions, "abc")
    write_deeplabcut(tmp_path / "yard.csv", positions[:, :2], "xy")
    (labels := tmp_path / "labels.txt").write_text("video,start,end,label\npen,1,2,a\nyard,1,2,a")
    errors, notes = Dataset.open(labels, tmp_path, fps=25).check()
    assert not errors and "Never found: c, in 1 videos: pen." in notes


def test_the_channels_grow_with_the_points_and_not_their_square():
    widths = [len(channels_of(walking(20, points=count))) for count in (50, 100)]
    assert widths[1] < 2 * widths[0]


def test_earlier_runs_and_those_that_ask_get_the_plain_columns():
    folder = CASES / "dlc_minus_one/features"
    plain = Dataset.open(features=folder, fps=10, poses=False).reader().scan()
    names = plain[1]["pen"].names
    assert names == ("nose x", "nose y", "nose likelihood")
    for expected in (Expected(channels=3), Expected(channels=3, names=names)):
        [sequence] = Dataset.open(features=folder, fps=10).reader(expected).stream(["pen"])
        np.testing.assert_array_equal(sequence.values, plain[0]["pen"].values)


class Table:
    """Has what is read of a DataFrame, whose levels of columns are DeepLabCut's."""

    def __init__(self, values, columns):
        self.values, self.columns = values, type("Columns", (list,), {"names": LEVELS})(columns)

    def __array__(self, dtype=None, copy=None):
        return self.values.astype(dtype)


def test_a_model_describes_a_data_frame_as_it_does_the_file(tmp_path):
    positions = walking(80).round(2)
    positions[10:20, 1, 2] = np.nan
    write_deeplabcut(tmp_path / "a.csv", positions)
    sequences, summaries = Dataset.open(features=tmp_path, fps=25).reader().scan()
    names = summaries["a"].names[5:40]
    model = Model(Network({}, Config(), "features", len(names))).with_facts(channel_names=names)
    columns = [("DLC", a, point, axis) for a in "ab" for point in POINTS for axis in "xy"]
    rows = model.features_of(Table(positions.reshape(80, -1), columns), fps=25)
    np.testing.assert_allclose(rows, sequences["a"].values[:, 5:40], atol=1e-5)


def test_rows_that_stay_on_disk_are_those_of_the_whole():
    data = Dataset.open(features=CASES / "sleap_h5/features", fps=10)
    held, stored = (data.reader().scan(memory)[0]["pen_b"].values for memory in (np.inf, 0))
    np.testing.assert_array_equal(stored[50:60], held[50:60])


@pytest.mark.parametrize("labels", ["alike", "by animal", "by zone"])
def test_a_model_knows_the_animals_or_the_places_only_if_a_class_needs_that(tmp_path, labels):
    """In turn, one animal jumps about. It does so in one of two zones."""
    rng, rows = np.random.default_rng(0), {}
    for name in "0123":
        positions, rows[name] = walking(800, seed=int(name)) / 4, []
        for first in range(20, 780, 50):
            animal, zone = rng.integers(2, size=2)
            positions[first - 20 : first + 30] += 400 * zone
            positions[first : first + 20, animal] += rng.normal(0, 9, (20, 3, 2))
            label = {"alike": "jump", "by animal": f"a{animal}", "by zone": f"z{zone}"}[labels]
            rows[name].append((first / 25, (first + 20) / 25, label))
        write_deeplabcut(tmp_path / f"{name}.csv", positions)
    sequences, summaries = Dataset.open(features=tmp_path, fps=25).reader().scan()
    examples = make_examples(Dataset.from_arrays(None, rows).videos, sequences.values())
    names = summaries["0"].names
    kept = [names[channel] for channel in needed_channels(examples, names, False, 0)]
    assert any(name.startswith(OF_ANIMAL) for name in kept) == (labels == "by animal")
    assert any(name.endswith(IN_PICTURE) for name in kept) == (labels == "by zone")
