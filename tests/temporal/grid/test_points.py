"""Point events: their loss and their peaks, the settings, and one model of both kinds."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bsn_jax
from bsn_jax import Config, Dataset, InputError
from bsn_jax.data.annotations.points import are_points
from bsn_jax.data.results.result import Result
from bsn_jax.data.timing import Timeline
from bsn_jax.datasets.footage import Footage
from bsn_jax.temporal.grid.points import PointRates, best_of_each_step, log_densities, peaks
from bsn_jax.temporal.predict import windows
from bsn_jax.temporal.train.examples import Example, cut_by_time
from bsn_jax.temporal.train.preparation import continued
from bsn_jax.temporal.train.statistics import statistics
from tests.test_stored import STORED

SMALL = Config().updated({"tem.hidden": 16, "tem.dilations": [1, 3], "pem.hidden": 8})


def test_the_density_of_a_mark_equals_a_loop():
    rng, scatter = np.random.default_rng(0), np.array([0.5, 2.0], "f")
    log_rates, shifts = rng.normal(size=(2, 12, 2)).astype("f")
    times, labels = np.array([0.0, 4.3, 8.9], "f"), [0, 1, 0]

    def density(time, label):
        scale, total = scatter[label] * math.sqrt(3) / math.pi, 0
        for step in range(9):
            odds = math.exp((step + 0.5 + shifts[step, label] - time) / scale)
            total += math.exp(log_rates[step, label]) * odds / (1 + odds) ** 2 / scale
        return total

    rates, allowed = PointRates(*jax.device_put((log_rates, shifts))), jnp.eye(2, dtype=bool)
    found = jax.jit(log_densities)(rates, scatter, 9, times, allowed[np.array(labels)])
    np.testing.assert_allclose(np.exp(found), [*map(density, times, labels)], rtol=1e-4)


@pytest.mark.parametrize("exclusive", [False, True])
def test_peaks_are_finer_than_a_step_and_ignore_padding(exclusive):
    """A vague event is one row. Two classes at one instant are two, unless they are exclusive."""
    counts, shifts = np.full((2, 60, 2), 1e-9, "f")
    counts[[9, 10, 11], 0], shifts[[9, 10, 11], 0] = 0.3, [0.95, -0.05, -1.05]
    counts[30], shifts[30] = [0.2, 0.7], 0.25
    counts[50:] = shifts[50:] = np.nan

    @jax.jit
    def run(rates):
        found = peaks(rates, jnp.ones(2), 50, 12.0, exclusive)
        return best_of_each_step(found, 2) if exclusive else found

    found = jax.device_get(run(PointRates(jnp.log(counts), jnp.asarray(shifts))))
    rows = np.column_stack([found.segments, found.scores, found.labels])[found.valid]
    expected = [[10.45, 10.45, 0.86, 0], [30.75, 30.75, 0.2, 0], [30.75, 30.75, 0.7, 1]]
    np.testing.assert_allclose(rows, expected[:: 1 + exclusive], atol=0.02)


def example_of(times, labels, length=9000, stride=0.002):
    instances = np.repeat(np.array(times, float)[:, None], 2, axis=1)
    timeline = Timeline(stride, stride * length)
    return Example("a", np.zeros((length, 1), "f"), timeline, instances, tuple(labels))


@pytest.mark.parametrize(
    ("times", "labels", "expected"),
    [
        (range(0, 8000, 240), "a" * 34, {"downsample": 10, "points.exclusive": True}),
        ([4000], "a", {"downsample": 31, "points.gap": 24, "rescale_to": 0}),
        ([0, 0, 4000, 4000], "abab", {"points.exclusive": False}),
        (range(0, 8000, 10), "a" * 800, {"downsample": 1, "points.gap": 10}),
        ([0, 0, 4000, 4001], "abab", {"downsample": 31, "points.exclusive": False}),
    ],
)
def test_steps_follow_the_gaps_and_the_tolerance(times, labels, expected):
    config = Config().chosen_for(statistics([example_of(times, labels)]))
    assert expected.items() <= config.flat().items()


@pytest.mark.parametrize(
    ("lengths", "gap", "stride"),
    [
        ([], 1.5, 0.125),
        ([], 60.0, 0.125),
        ([], 0.1, 0.0333),
        ([], math.inf, 0.0667),
        ([0.1], 9.0, 0.0333),
    ],
)
def test_the_stride_follows_the_gaps_and_the_frame_rate(lengths, gap, stride):
    assert Footage(lengths, [], [30.0], gap).snippet_seconds() == stride


def test_each_point_is_in_one_piece_of_a_recording():
    example = example_of([0, 10, 20, 30, 40, 50], "abcdef", length=50)
    assert [piece.labels for piece in example.blocks(20)] == [(*"ab",), (*"cd",), (*"ef",)]
    assert sum((piece.labels for piece in cut_by_time(example, 3)), ()) == example.labels


def pulses(count, snippets, jitter=0.0, seed=0):
    """Recordings with bumps in two channels, whose tops are points, and plateaus in a third."""
    rng, features, rows, index = np.random.default_rng(seed), {}, {}, np.arange(snippets) + 0.5
    for name in map(str, range(count)):
        features[name], rows[name] = rng.normal(0, 0.1, (snippets, 3)).astype("f"), []
        for time in np.arange(20, snippets - 20, 40) + rng.uniform(-5, 5):
            channel, mark = rng.integers(2), 0.1 * (time + rng.normal(0, jitter))
            features[name][:, channel] += np.exp(-0.5 * ((index - time) / 1.5) ** 2)
            rows[name].append((mark, mark, ("hit", "peck")[channel]))
        for start in range(10, snippets - 40, 70):
            features[name][start : (end := start + rng.integers(12, 30)), 2] += 1
            rows[name].append((0.1 * start, 0.1 * end, "run"))
    return features, rows


@pytest.mark.slow
def test_loose_marks_are_measured_and_still_give_sharp_points():
    features, rows = pulses(12, 800, jitter=3.0)
    data = Dataset.from_arrays(features, rows, snippet_seconds=0.1).of_classes(["hit", "peck"])
    model = bsn_jax.train(data, SMALL)
    assert "pem" not in model.params and model.config.tolerance > 0.4
    np.testing.assert_allclose(model.params["prior"]["points"]["scatter"], 3, rtol=0.4)
    exact = Dataset.from_arrays(*pulses(3, 800, seed=1), snippet_seconds=0.1)
    scores = bsn_jax.evaluate(exact.of_classes(["hit", "peck"]), model.detect_all(exact))
    assert scores["F1@0.5"] > 95 and scores["point_error"] < 0.08


def test_the_papers_recipes_refuse_points():
    data = Dataset.from_arrays(*pulses(2, 100), snippet_seconds=0.1)
    with pytest.raises(InputError, match="cannot learn point events"):
        bsn_jax.train(data, "hapt_paper")


@pytest.fixture(scope="module")
def model():
    """It was trained on `pulses`, and has both kinds."""
    return bsn_jax.load(STORED / "run_5_points")


def assert_same_events(found, expected):
    assert found.labels == expected.labels
    np.testing.assert_array_equal(are_points(found.segments), are_points(expected.segments))
    np.testing.assert_allclose(found.segments, expected.segments, atol=0.02)


def test_one_model_finds_both_kinds(model):
    features, rows = pulses(1, 400, seed=2)
    data = Dataset.from_arrays(features, rows, snippet_seconds=0.1)
    assert (model.classes, model.point_classes) == (("run", "hit", "peck"), ("hit", "peck"))
    scores = bsn_jax.evaluate(data, found := model.detect_all(data), tolerance=0.05)
    assert scores["F1@0.5"] == 100 and scores["point_error"] < 0.025
    assert (np.diff(found["0"].segments[:, 0]) >= 0).all()
    assert not len(model.detect(features["0"], min_score=1).scores)


@pytest.mark.slow
def test_windows_and_streams_give_each_point_once(model, monkeypatch):
    rows = pulses(1, 1500, seed=3)[0]["0"]
    whole, stream = model.detect(rows), model.stream()
    parts = [stream.push(part) for part in np.array_split(rows, 60)]
    assert_same_events(Result.joined([*parts, stream.close()]).in_order_of_time(), whole)
    monkeypatch.setattr(windows, "WINDOW_STEPS", 512)
    assert_same_events(model.detect(rows), whole)


@pytest.mark.slow
def test_ranked_lists_and_the_export_have_the_points(model, tmp_path):
    rows = pulses(1, 400, seed=2)[0]["0"]
    events = model.detect(rows)
    best = model.detect(rows, ranked=True).best(len(events.scores)).in_order_of_time()
    assert best.labels == events.labels
    segments, _ = model.propose(rows)
    assert {*events.segments[are_points(events.segments), 0]} <= {
        *segments[are_points(segments), 0]
    }
    bsn_jax.export_model(model, tmp_path / "model", events=True, max_snippets=512)
    program = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    segments, scores, valid, labels, _ = jax.device_get(program.call(rows, np.float32(0.1)))
    names = tuple(model.classes[label] for label in labels[valid])
    assert_same_events(Result(segments[valid], scores[valid], names), events)


def test_training_on_keeps_the_weights_of_each_point_class(model):
    kinds = model.network.kinds._replace(point_classes=3)
    new = model.replace(classes=("run", "drop", "hit", "peck"), kinds=kinds)
    new = continued(dataclasses.replace(new, network=new.network.initialised(1)), model)
    before, after = (m.params["point_head"]["params"]["rates"]["kernel"] for m in (model, new))
    np.testing.assert_array_equal(after[:, 1:], before)
