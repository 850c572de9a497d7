import jax
import numpy as np
import pytest

from bsn_jax import Model, get_config
from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.temporal.train.classifier import classifier_task
from bsn_jax.temporal.train.corpus import Corpus, examples_in_steps
from bsn_jax.temporal.train.examples import make_examples
from bsn_jax.temporal.train.fitting import fit_model
from bsn_jax.temporal.train.paper import pem_task, tem_task
from bsn_jax.training.fitting import Trainer
from tests import reference
from tests.helpers import assert_same_step_on_1_and_4_devices, one_step, random_examples

SMALL = {"tem.hidden": 8, "pem.hidden": 8, "min_duration": 1, "max_duration": 40}


def small_model(recipe, changes=()):
    return Model.create(get_config(recipe).updated(SMALL | dict(changes)), "features", 4)


@pytest.mark.parametrize("batch_size", [8, 7])
@pytest.mark.parametrize("stage", ["tem", "pem"])
@pytest.mark.four_devices
def test_a_step_is_the_same_on_1_and_4_devices(stage, batch_size):
    model = small_model("hapt_paper", {f"{stage}.schedule.batch_size": batch_size})
    examples = random_examples([250, 90, 130, 40, 170])
    task = (
        tem_task(model, Corpus.of(examples))
        if stage == "tem"
        else pem_task(model, examples, Trainer())
    )
    assert_same_step_on_1_and_4_devices(task, model.params[stage])


@pytest.mark.four_devices
def test_a_step_of_the_classifier_is_the_same_on_1_and_4_devices():
    config = get_config("hapt_paper").updated(SMALL | {"classifier.hidden": 8})
    model = Model.create(config, "features", 4, 0, ("a", "b"))
    task = classifier_task(model, Corpus.of(random_examples([50, 20, 40, 30, 70])))
    assert_same_step_on_1_and_4_devices(task, model.params["classifier"])


def test_tem_trains_on_windows_that_tile_each_video():
    model, examples = small_model("hapt_paper"), random_examples([250, 3, 100])
    logits, labels = [], []
    for example in examples:
        for at in range(0, len(example.values), 100):
            logits.append(reference.tem(model.params["tem"]["params"], example.values[at:][:100]))
        labels.append(reference.tem_labels(example.instances, len(example.values)))
    loss, _ = one_step(tem_task(model, Corpus.of(examples)), model.params["tem"])
    expected = reference.tem_loss(np.vstack(logits), np.vstack(labels))
    assert loss == pytest.approx(expected, rel=1e-4)


def test_pem_gets_all_positives_and_twice_as_many_negatives():
    examples = random_examples([250, 90, 130])
    everything = pem_task(
        small_model("hapt_paper", {"pem.sampling": "all"}), examples, Trainer()
    ).table
    sampled = pem_task(small_model("hapt_paper"), examples, Trainer()).table[:, -1]
    positives = (everything[:, -1] > 0.7).sum()
    assert positives > 0 and len(sampled) == 3 * positives
    assert (sampled > 0.7).sum() == positives and (sampled < 0.3).sum() == 2 * positives


def test_curves_without_candidates_still_give_a_finite_model():
    examples = [e.in_steps(np.zeros((50, 3), np.float32), 1.0) for e in random_examples([50, 50])]
    model = fit_model(get_config("hapt_paper"), examples, "curves")
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model.params))


def test_rescaling_keeps_each_instance_at_its_time():
    examples = random_examples([250, 20, 3])
    rescaled = examples_in_steps(examples, get_config("charades_paper").updated({"rescale_to": 20}))
    for old, new in zip(examples, rescaled, strict=True):
        np.testing.assert_allclose(new.values[:], reference.rescale(old.values, 20), atol=1e-4)
        seconds = new.timeline.to_seconds(new.instances)
        np.testing.assert_allclose(seconds, old.timeline.to_seconds(old.instances))


def one_video(segments):
    video = Video("a", None, Timing(10.0), np.array(segments, float), ("x",) * len(segments))
    return [video], [FeatureSequence("a", np.zeros((20, 1), np.float32), Timeline(0.5, 10.0))]


def test_instances_outside_the_video_and_duplicates_are_left_out():
    [example] = make_examples(*one_video([[1, 2], [9, 12], [10, 11], [30, 40], [5, 5], [1, 2]]))
    assert example.instances.tolist() == [[2, 4], [18, 20]]
