import dataclasses
import gc
import weakref

import jax
import numpy as np
import pytest

from bsn_jax import Config, Dataset, Model, train_and_evaluate
from bsn_jax.data.timing import Timeline
from bsn_jax.temporal.train.blind import blind_results
from bsn_jax.temporal.train.corpus import Corpus
from bsn_jax.temporal.train.examples import Example, cut_by_time
from bsn_jax.temporal.train.fitting import fit_model
from bsn_jax.temporal.train.grid_tasks import GridTasks
from bsn_jax.temporal.train.preparation import continued
from bsn_jax.temporal.train.statistics import statistics
from bsn_jax.temporal.train.tiers import in_tiers
from bsn_jax.temporal.train.validation import best_weight
from tests import reference
from tests.helpers import assert_same_step_on_1_and_4_devices, perturbed, random_examples

SMALL = Config().updated({"tem.hidden": 8, "tem.dilations": [1], "pem.hidden": 8})


def videos_of(length, instances, count=6, channels=1):
    noise = np.random.default_rng(0).normal(size=(count, length, channels)).astype("f")
    parts = Timeline(1.0, float(length)), np.array(instances, float), ("",) * len(instances)
    return [Example(str(index), values, *parts) for index, values in enumerate(noise)]


def with_choices(examples, config=SMALL):
    return config.chosen_for(statistics(examples))


@pytest.mark.parametrize(
    ("length", "instances", "expected"),
    [
        (30, [[2, 12]], {"rescale_to": 64, "max_duration": 64, "grid.position": True}),
        (900, [[2, 12], [50, 70]], {"rescale_to": 0, "max_duration": 32, "grid.position": False}),
        (9000, [[0, 160], [500, 900]], {"downsample": 23, "grid.bands": 26, "max_duration": 32}),
        (9000, [[0, 9], [20, 29], [500, 4500]], {"max_duration": 8192, "tem.window": 256}),
        (900, [[2, 12], [12, 20]], {"detection.exclusive": True, "detection.longest": 0}),
        (900, [[2, 12], [40, 51]], {"grid.bands": 0, "detection.longest": 11}),
        (900, [[2, 12], [5, 9], [40, 50]], {"detection.exclusive": False}),
    ],
)
def test_choices_follow_the_data(length, instances, expected):
    values = with_choices(videos_of(length, instances)).flat()
    assert expected.items() <= values.items() and "auto" not in values.values()


def test_clips_keep_their_length_if_the_features_say_when_things_happen():
    clips = videos_of(30, [[2, 12]], channels=3)
    for clip in clips:
        clip.values[2:12, 0] += 2
    assert with_choices(clips).rescale_to == 0 and not with_choices(clips).grid.position


def test_a_rare_brief_class_keeps_a_fine_step():
    examples = videos_of(9000, [[300 * i, 300 * i + 200] for i in range(20)] + [[8000, 8005]])
    assert with_choices(examples).downsample == 16
    labelled = [dataclasses.replace(e, labels=("rest",) * 20 + ("jump",)) for e in examples]
    assert with_choices(labelled).downsample == 1


def test_a_value_that_the_user_set_stays():
    own = {"rescale_to": 0, "max_duration": 7, "tem.window": 20, "grid.position": True}
    assert own.items() <= with_choices(videos_of(30, [[2, 12]]), SMALL.updated(own)).flat().items()


@pytest.mark.parametrize("stage", ["prior", "evidence"])
@pytest.mark.four_devices
def test_a_step_is_the_same_on_1_and_4_devices(stage):
    examples = random_examples([50, 20, 40, 30, 70])
    examples[1] = dataclasses.replace(examples[1], unlabelled=((0.0, 12.0, "b"),))
    changes = {"rescale_to": 0, "max_duration": 16, "tem.window": 32, "grid.batch_size": 7}
    changes |= {"downsample": 1, "grid.durations": 4, "grid.levels": 2}
    model = Model.create(
        with_choices(examples, SMALL.updated(changes)), "features", 4, 0, ("a", "b")
    )
    params = jax.device_get(perturbed(model.params))
    tasks = GridTasks.create(model.scorer, Corpus.of(in_tiers(examples, model.scorer, params)))
    if stage == "evidence":
        task = tasks.evidence_task("", params["prior"])
        own = {k: params[k] for k in ("tem", "pem", "head")}
    else:
        task, own = tasks.prior_task(), params[stage]
    assert_same_step_on_1_and_4_devices(task, own)


@pytest.mark.parametrize("true_weight", [0.0, 0.5, 1.0])
def test_the_best_weight_says_how_much_of_the_evidence_is_true(true_weight):
    rng = np.random.default_rng(0)
    evidence = rng.normal(0, 1.5, (200, 500))
    counts = rng.poisson(0.02 * np.exp(true_weight * evidence)).astype(float)
    expected = 0.01 * np.exp(evidence[..., None] * np.linspace(0, 1, 11)).sum(axis=1)
    best = best_weight(1, counts.sum(axis=1), (counts * evidence).sum(axis=1), expected)
    assert (best.weight, best.bias) == pytest.approx((true_weight, np.log(2)), abs=0.06)


@pytest.mark.slow
def test_clips_with_useless_features_fall_back_on_where_instances_usually_are():
    examples = videos_of(200, [[120, 162]], count=20, channels=32)
    model = fit_model(
        SMALL.updated({"grid.steps": 40, "grid.prior_steps": 300}), examples, "features"
    )
    assert model.config.rescale_to and model.config.grid.position
    segments, _ = model.propose(np.random.default_rng(1).normal(size=(200, 32)), 200.0)
    assert max(reference.iou(segment, (120, 162)) for segment in segments[:3]) > 0.7


@pytest.mark.slow
def test_training_keeps_none_of_its_data_alive(monkeypatch):
    tables, make = [], Corpus.of

    def watched(*arguments):
        tables.append(weakref.ref((corpus := make(*arguments)).table))
        return corpus

    monkeypatch.setattr(Corpus, "of", watched)
    quick = SMALL.updated({"grid.steps": 2, "grid.prior_steps": 2, "grid.position": False})
    model = fit_model(quick, videos_of(200, [[120, 132]]), "features")
    gc.collect()
    assert model.facts.held_out and tables and not any(table() is not None for table in tables)


def test_one_short_video_is_enough_to_train_on():
    quick = SMALL.updated({"grid.steps": 3, "grid.prior_steps": 3})
    model = fit_model(quick, videos_of(1, [[0, 1]], count=1), "features")
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model.params))


def test_the_blind_baseline_gives_every_video_the_commonest_shares():
    training = videos_of(100, [[13, 27]], count=3) + videos_of(10, [[5, 9]], count=2)
    video = dataclasses.replace(training[0], timeline=Timeline(2.0, 200.0))
    result = blind_results(training, [video], 100)["0"]
    assert reference.iou(result.segments[0], (26, 54)) > 0.97
    assert reference.iou(result.segments[1], (100, 180)) > 0.97
    np.testing.assert_allclose(result.scores[:2], [0.6, 0.4], atol=1e-6)


def test_a_recording_is_cut_between_its_instances():
    instances = [[5 + 10 * i, 12 + 10 * i] for i in range(9)] + [[6, 30]]
    [example] = videos_of(100, sorted(instances), count=1)
    pieces = cut_by_time(example, 3)
    np.testing.assert_array_equal(
        np.concatenate([piece.values[:] for piece in pieces]), example.values
    )
    firsts = np.cumsum([0, *(len(piece.values) for piece in pieces)])
    moved = [piece.instances + first for piece, first in zip(pieces, firsts, strict=False)]
    assert len(pieces) == 3 and np.concatenate(moved).tolist() == sorted(instances)


def test_training_on_keeps_each_old_classs_weights_under_its_name():
    config = with_choices(videos_of(200, [[2, 12]]))
    old, new = (Model.create(config, "features", 1, 0, tuple(k)) for k in ("bd", "abcd"))
    old = old.replace(params=perturbed(old.params))
    new, inputs = continued(new, old), (np.ones((9, 8), "f"), np.array([[1.0, 5]], "f"), 9)
    before, after = (
        m.scorer.head.apply(m.params["head"], *jax.device_put(inputs)) for m in (old, new)
    )
    np.testing.assert_allclose(after[0][:, [1, 3]], before[0], atol=1e-5)
    np.testing.assert_allclose(after[1][:, [1, 3, 4]], before[1], atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, new.params["tem"], old.params["tem"])


@pytest.mark.slow
def test_a_rare_brief_oscillation_is_found_beside_states_beyond_the_finest_tier():
    rng, features, rows = np.random.default_rng(0), {}, {}
    for name in "abcdef":
        features[name], rows[name] = rng.normal(size=(12_000, 2)).astype("f"), []
        for start in range(100, 11_000, 1300):
            features[name][start : (end := start + rng.integers(700, 1000)), 0] += 3
            rows[name].append((start, end, "rest"))
        features[name][1200:1220, 1] += 6 * np.sin(np.pi / 2 * np.arange(20) + 1)
        rows[name].append((1200, 1220, "burst"))
    subsets = {name: "validation" if name > "d" else "training" for name in features}
    data = Dataset.from_arrays(features, rows, subsets=subsets, snippet_seconds=1)
    model, scores = train_and_evaluate(data, Config().updated({"tem.hidden": 24, "pem.hidden": 16}))
    assert model.config.band_count and len(model.scorer.tiers) == 2
    assert scores["recall/burst"] == 100 and scores["F1@0.5"] > 90
