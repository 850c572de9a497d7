"""Points in the report: how they are judged, and corrected."""

import numpy as np
import pytest

import bsn_jax
from tests.report.driving import assert_counts_are_the_evaluators, click, drag, save


def test_points_are_judged_as_by_the_evaluator_and_stay_points(report, tmp_path):
    rng = np.random.default_rng(0)

    def crowd():
        """Points that tie and lie a tolerance apart, and a few segments among them."""
        starts, lengths = rng.integers(0, 90, 60) / 10, rng.choice([0, 0, 0, 0.4], 60)
        labels = rng.choice(["hit", "peck"], 60).tolist()
        return zip(starts.tolist(), (starts + lengths).tolist(), labels, strict=True)

    truth = {"a": [(1, 3, "dig"), (3, 3, "hit"), (6, 6, "hit")], "crowd": list(crowd())}
    found = {
        "a": [(1, 3, "dig", 0.9), (3.1, 3.1, "hit", 0.8), (8, 8, "hit", 0.7)],
        "crowd": [(*row, rng.random()) for row in crowd()],
    }
    page = report(truth, found, "--tolerance=0.2")
    data, results = bsn_jax.Dataset.open(tmp_path / "truth.json"), tmp_path / "found.json"
    for score in (0.0, 0.5):
        assert_counts_are_the_evaluators(
            page, data, bsn_jax.read_results(results), score, tolerance=0.2
        )
    assert click(page, "results", 3.1, lane=1) == (
        "Right: hit, at 0:03.10, score 0.80\nPartner: hit, at 0:03.00; 0.100 s apart"
    )
    page.keyboard.press("a")
    drag(page, "annotations", 6.05, 7.05, lane=1)
    assert page.is_hidden("#end")
    click(page, "results", 9.5)
    page.keyboard.press("p")
    page.fill("#start", "9")
    click(page, "annotations", 2)
    page.fill("#label", "peck")
    page.keyboard.press("Enter")
    rows = save(page, tmp_path / "saved.json")["a"]
    assert [label for start, end, label in rows if start == end] == ["peck", "hit", "hit", "hit"]
    assert [row[0] for row in rows] == pytest.approx([2, 3.1, 7, 9], abs=0.02)
