"""No metric counts a row as wrong where nobody labelled."""

import dataclasses

import numpy as np
import pytest

from bsn_jax import Dataset, Result, evaluate
from bsn_jax.metrics.events import judged_rows

TRUTH = {"a": [(0, 10, "dig"), (20, 30, "rear")], "b": [(0, 10, "dig")]}
RIGHT = {"a": [(0, 10, "dig", 0.5), (20, 30, "rear", 0.4)], "b": [(0, 10, "dig", 0.3)]}


def data_with(**markers):
    rows = {name: [*TRUTH[name], *markers.get(name, ())] for name in TRUTH}
    return Dataset.from_arrays(None, rows, durations=dict.fromkeys(TRUTH, 100))


def results_with(has_labels=True, **more):
    columns = {k: zip(*RIGHT[k], *more.get(k, ()), strict=True) for k in RIGHT}
    return {
        name: Result(np.array([a, b], float).T, np.array(scores), labels if has_labels else None)
        for name, (a, b, labels, scores) in columns.items()
    }


@pytest.mark.parametrize("has_labels", [True, False])
def test_rows_in_unlabelled_stretches_change_no_figure(has_labels):
    data = data_with(a=[(0, 50, "labelled")], b=[(0, 100, "unlabelled:REAR")])
    more = results_with(has_labels, a=[(60, 70, "dig", 0.9)], b=[(40, 50, "rear", 0.8)])
    scores = evaluate(data, more)
    assert scores.figures == evaluate(data_with(), results_with(has_labels)).figures
    assert any(note.startswith("Left out 2 rows") for note in scores.notes)
    kept, hits, instances = judged_rows(data.videos, more, has_labels)
    assert (kept.tolist(), hits.all(), instances) == ([0.5, 0.4, 0.3], True, 3)


@pytest.mark.parametrize(
    ("row", "precision"),
    [((44, 54, "dig"), 75), ((46, 56, "dig"), 100), ((32, 38, "dig"), 75), ((32, 38, "rear"), 100)],
)
def test_a_row_is_excused_if_most_of_it_is_unlabelled_for_its_class(row, precision):
    data = data_with(
        a=[(50, 60, "unlabelled"), (50, 54, "unlabelled"), (31, 40, "unlabelled:rear")]
    )
    assert evaluate(data, results_with(a=[(*row, 0.9)]))["precision@0.5"] == precision


def test_a_row_that_matches_counts_wherever_it_lies():
    scores = evaluate(data_with(a=[(0, 100, "unlabelled")]), results_with())
    assert [scores[name] for name in ("F1@0.5", "mAP", "AR@100", "accuracy")] == [100] * 4


def test_accuracy_is_a_share_of_the_labelled_time():
    scores = evaluate(data_with(b=[(0, 25, "labelled")]), results_with(b=[(15, 30, "dig", 0.1)]))
    assert scores["accuracy"] == pytest.approx(100 * 115 / 125)


def test_a_class_that_nobody_looked_for_is_not_judged():
    data = data_with().select(["b"])
    videos = [dataclasses.replace(data.videos[0], labelled_classes=("dig",))]
    found = results_with(b=[(40, 50, "rear", 0.8)])
    assert evaluate(dataclasses.replace(data, videos=videos), found)["precision@0.5"] == 100
    assert evaluate(data, found)["precision@0.5"] == 50
