"""What a notebook shows."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

import bsn_jax

LABELS = "<b>dig</b>", r"$\x$", "<b>dig</b>"
EVENTS = bsn_jax.Result(np.array([[1.0, 2], [3, 5], [8, 9.5]]), np.array([0.9, 0.5, 1]), LABELS)
NOTHING = bsn_jax.Result(np.empty((0, 2)), np.empty(0), ())


def cells(shown):
    page = ElementTree.fromstring(f"<div>{shown._repr_html_()}</div>")
    return [[cell.text for cell in row] for row in page.iter("tr")]


def test_a_model_has_a_short_description():
    model = bsn_jax.load(Path(__file__).with_name("stored") / "run_2_default")
    assert len(repr(model)) < 200 and len(repr(model.network)) < 200
    assert "features of 3 channels" in repr(model) and "held-out F1 100.0" in repr(model)
    assert ["classes", "jump, throw, wave"] in cells(model)


def test_a_result_is_a_table_in_which_labels_stay_text():
    assert repr(EVENTS) == r"<Result: 3 rows from 1.0 to 9.5 s; <b>dig</b> × 2, $\x$ × 1>"
    assert cells(EVENTS)[:2] == [
        ["start", "end", "score", "label"],
        ["1.000", "2.000", "0.900", "<b>dig</b>"],
    ]
    assert cells(bsn_jax.Result.joined([EVENTS] * 1000))[-1] == ["and 2,950 more"]
    assert repr(NOTHING) == "<Result: no rows>" and cells(NOTHING) == [["start", "end", "score"]]


def test_scores_have_a_short_description_and_tables():
    truth = bsn_jax.Dataset.from_arrays(None, {"a": [(1, 2, LABELS[0]), (3, 5, LABELS[1])]})
    scores = bsn_jax.evaluate(truth, {"a": EVENTS})
    assert repr(scores).startswith("<Scores: F1@0.5 80.0, mAP 75.0") and len(repr(scores)) < 100
    assert ["F1@0.5", "80.00"] in cells(scores)
    assert [LABELS[0], "50.00", "100.00", "66.67", "50.00"] in cells(scores)


@pytest.mark.parametrize(
    ("result", "lanes"),
    [
        (EVENTS, {LABELS[1]: [[3, 5]], LABELS[0]: [[1, 2], [8, 9.5]]}),
        (EVENTS._replace(labels=None), {"": [[1, 2], [3, 5], [8, 9.5]]}),
        (NOTHING, {}),
    ],
)
def test_a_plot_has_a_lane_for_each_class_and_a_bar_for_each_row(result, lanes):
    axes = result.plot((figure := Figure()).subplots())
    figure.savefig(io.BytesIO())
    assert lanes == {
        name.get_text(): [bar.get_extents().intervalx.tolist() for bar in bars.get_paths()]
        for name, bars in zip(axes.get_yticklabels(), axes.collections, strict=True)
    }


def test_points_are_counted_and_drawn_as_marks():
    points = EVENTS._replace(segments=EVENTS.segments[:, [0, 0]], labels=None)
    assert repr(points) == "<Result: 3 points from 1.0 to 8.0 s>"
    assert points.plot(Figure().subplots()).collections[-1].get_offsets()[:, 0].tolist() == [
        1,
        3,
        8,
    ]
