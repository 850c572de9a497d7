"""Which parts of the recordings are trained on, held out, overwritten and drawn as crops."""

import dataclasses
import math

import numpy as np
import pytest

from bsn_jax import Config, Model, Network
from bsn_jax.data.annotations.videos import Unlabelled, video_of
from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.temporal.metadata import Metadata, TrainingFacts
from bsn_jax.temporal.train.blanks import blanks
from bsn_jax.temporal.train.corpus import Corpus
from bsn_jax.temporal.train.crop_sampling import CropSampler
from bsn_jax.temporal.train.crops import Cropper
from bsn_jax.temporal.train.examples import make_examples
from bsn_jax.temporal.train.expectation import expectation
from bsn_jax.temporal.train.holding_out import hold_out
from tests.helpers import PLAIN
from tests.temporal.grid.test_training import videos_of


def examples_of(rows, **declared):
    """Of a recording of 100 s, whose one channel is its clock."""
    video = dataclasses.replace(video_of("a", rows, None, Timing(100.0)), **declared)
    other = video_of("b", [(10, 20, "dig"), (80, 90, "rear")], None, Timing(100.0))
    clock = np.arange(200, dtype="f")[:, None] / 2
    sequences = [FeatureSequence(name, clock, Timeline(0.5, 100.0)) for name in "ab"]
    return make_examples([video, other], sequences)[:-1]


def test_unlabelled_stretches_are_cut_out_but_no_instance_is():
    stretches = Unlabelled(20, 40), Unlabelled(70, math.inf)
    parts = examples_of([(15, 25, "dig"), (50, 60, "dig")], unlabelled=stretches)
    assert [(p.values[:][0, 0], len(p.values)) for p in parts] == [(0, 50), (40, 60)]
    assert [p.instances.tolist() for p in parts] == [[[30, 50]], [[20, 40]]]
    assert {p.recording for p in parts} == {"a"} and not any(p.unlabelled for p in parts)


def test_a_class_that_was_not_looked_for_is_marked_and_nothing_is_cut():
    [whole] = examples_of([(15, 25, "dig")], labelled_classes=("dig",))
    assert len(whole.values) == 200 and whole.unlabelled == ((0, 200, "rear"),)
    assert whole.as_video().unlabelled == (Unlabelled(0, 100, "rear"),)


def test_the_held_out_part_has_its_share_of_empty_recordings_and_splits_none():
    wholes = videos_of(40, [[2, 12], [22, 30]], count=60)
    wholes[10:] = [whole.with_rows(np.arange(0)) for whole in wholes[10:]]
    split = hold_out([part for whole in wholes for part in whole.blocks(20)], 0.2, 0)
    assert [len(split.held_out), sum(bool(e.labels) for e in split.held_out)] == [24, 4]
    assert not {e.recording for e in split.training} & {e.recording for e in split.held_out}


def test_three_events_in_ten_hours_are_in_many_crops_and_count_as_in_even_ones():
    [example] = videos_of(360_000, [[9000, 9012], [31_000, 31_015], [359_000, 359_010]], count=1)
    corpus = Corpus.of([example])
    sampler = CropSampler.of(corpus, 256, corpus.truth.valid, range(1))
    places = sampler.places((np.arange(20_000) + 0.5) / 20_000)
    firsts = Cropper.create(corpus, 256, 0).origins(places, np.full(20_000, 0.5)).first[:, None]
    centres = example.instances.mean(axis=1)[None]
    counts = ((firsts < centres) & (centres < firsts + 256)).sum(axis=1)
    assert counts.mean() > 0.2 and places.weights.mean() == pytest.approx(1, rel=0.01)
    assert (places.weights * counts).mean() == pytest.approx(3 * 256 / 360_000, rel=0.02)


def test_a_blank_is_labelled_as_empty_exactly_where_it_is_overwritten():
    [example] = videos_of(900, [[50 * i, 50 * i + 30] for i in range(18)], count=1)
    example.values[:, 0] = np.arange(900) + 1
    shares = []
    for piece in blanks([example], PLAIN.updated({"tem.window": 256}), "features", 0):
        is_kept, first = np.zeros(len(piece.values), bool), int(piece.id.split()[-1])
        for start, end, _ in piece.unlabelled:
            is_kept[start:end] = True
        is_real = piece.values[:][:, 0] == first + 1 + np.arange(len(is_kept))
        assert not piece.labels and is_real[is_kept].all() and is_real[~is_kept].sum() < 10
        shares.append(is_kept.mean())
    assert min(shares) == 0 and 0.3 < np.mean(shares) < 0.6


def test_the_expectation_has_ranges_and_names_the_classes_that_failed():
    figures = {"precision@0.5": 80.0, "recall@0.5": 40.0, "F1/dig": 70.0, "F1/jump": 0.0}
    facts = TrainingFacts(held_out=figures, held_out_instances=20)
    metadata = Metadata(("dig", "jump", "rear"), facts=facts)
    text = expectation(Model(Network({}, Config(), "features", 1, 3), metadata))
    assert "precision of 80% (49% to 94%) and a recall of 40% (22% to 61%)" in text
    assert "hardly learned: jump." in text and "no held-out instance to check: rear." in text


@pytest.mark.parametrize(("stopped", "rows"), [(1, 200), (3, 8)])
def test_a_recording_with_few_labels_stops_early_only_if_many_others_do(stopped, rows):
    counts = {"few": 1, **dict.fromkeys("abc"[:stopped], 8), "whole": 25}
    videos = [
        video_of(name, [(4 * i, 4 * i + 4, "dig") for i in range(count)], None, Timing(100.0))
        for name, count in counts.items()
    ]
    sequences = [FeatureSequence(name, np.zeros((200, 1)), Timeline(0.5, 100.0)) for name in counts]
    lengths = {e.recording: len(e.values) for e in make_examples(videos, sequences)}
    assert (lengths["a"], lengths["few"], lengths["whole"]) == (64, rows, 200)
