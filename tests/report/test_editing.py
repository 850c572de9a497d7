"""Corrections in the browser, and the annotations that come of them."""

import numpy as np
import pytest

import bsn_jax
from bsn_jax.temporal.train import training
from tests.report.driving import click, counts, drag, listed, save
from tests.test_stored import STORED

FOUND = {"a": [(1, 2, "run", 0.9), (3, 4, "run", 0.8), (5, 6, "sit", 0.7), (8, 10, "sit", 0.6)]}


@pytest.mark.slow
def test_edits_by_mouse_are_what_training_reads(report, bsn, tmp_path, monkeypatch):
    old = {"old": [(2, 9, "run")]}
    page = report(old, FOUND | {"empty": [(0, 1, "run", 0.6)], "unseen": [], "old": []})
    click(page, "results", 3.5)
    page.click("#delete")
    click(page, "results", 5.5)
    page.fill("#label", " RUN ")
    page.keyboard.press("Enter")
    drag(page, "results", 1.5, 1.7)
    drag(page, "annotations", 5.99, 6.49)
    drag(page, "annotations", 7.5, 7)
    page.fill("#label", "jump")
    page.keyboard.press("Enter")
    assert page.is_disabled("#save") and "checked: a." in page.inner_text("#saving")
    assert page.inner_text("#checked") == "Accept 1 and go on"
    page.click("#checked")
    click(page, "results", 0.5)
    page.click("#delete")
    page.click("#checked")
    page.reload()
    saved = save(page, tmp_path / "corrected.json")
    assert saved.keys() == {"a", "empty"} and saved["empty"] == []
    assert [row[2] for row in saved["a"]] == ["run", "run", "jump", "sit"]
    expected = [[1.2, 2.2], [5, 6.5], [7, 7.5], [8, 10]]
    np.testing.assert_allclose([row[:2] for row in saved["a"]], expected, atol=0.02)

    (tmp_path / "features").mkdir()
    for name in ("a", "empty", "old", "unseen"):
        np.save(tmp_path / f"features/{name}.npy", np.random.default_rng(0).normal(size=(20, 3)))
    read, original = {}, training.fit_model

    def fit_model(config, examples, *more, **options):
        read.update({example.id: example.as_video().rows() for example in examples})
        return original(config, examples, *more, **options)

    monkeypatch.setattr(training, "fit_model", fit_model)
    flags = [f"--annotations={tmp_path}/{name}.json" for name in ("truth", "corrected")]
    flags += [f"--features={tmp_path}/features", "--snippet_seconds=0.5", "--eval_subset=none"]
    flags += [f"--set=grid.{key}" for key in ("steps=2", "prior_steps=2", "held_out=0.0")]
    bsn("train", *flags, f"--init={STORED}/run_2_default", f"--workdir={tmp_path}/run")
    assert read == saved | old
    assert bsn_jax.load(tmp_path / "run").classes == ("jump", "run", "sit")


def test_edits_by_keyboard_with_undo(report, tmp_path):
    page = report({}, FOUND)
    keys = "ArrowRight a Delete l w a l k Enter"
    for key in keys.split():
        page.keyboard.press(key)
    page.wait_for_selector("#timeline:focus")
    keys = "Shift+ArrowRight n Control+z Control+z Control+Shift+z Enter"
    for key in keys.split():
        page.keyboard.press(key)
    expected = [(1, 2, "run"), (5.05, 6.05, "walk"), (8, 10, "sit")]
    assert save(page, tmp_path / "saved.json") == {"a": expected}
    assert list(counts(page).values())[:4] == [2, 1, 1, 1]
    for _ in range(5):
        page.keyboard.press("Control+z")
    page.reload()
    assert page.is_disabled("#save") and page.inner_text("#annotations h3") == "0 annotations"


def test_a_result_replaces_its_partner_and_hidden_classes_are_kept(report, tmp_path):
    truth = {"a": [(1, 2.2, "run"), (3, 4, "sit"), (6, 7.12345, "lie")], "b": [(1, 2, "run")]}
    page = report(truth, FOUND, "--other_classes_than=lie")
    for seconds in (1.5, 3.5, 3.5):
        click(page, "results", seconds)
        page.click("#accept")
    expected = [(1, 2, "run"), (3, 4, "run"), (6, 7.12345, "lie")]
    assert save(page, tmp_path / "saved.json") == {"a": expected}


def test_saved_videos_keep_their_subsets_and_new_ones_are_for_training(page, tmp_path):
    rows, subsets = {"a": [(1, 2, "run")]}, {"a": "validation"}
    data = bsn_jax.Dataset.from_arrays({"a": np.zeros((9, 1))}, rows, subsets=subsets, duration=9)
    found = dict.fromkeys(("a", "__proto__"), ([[1, 2]], [0.5], ["run"]))
    bsn_jax.write_report(tmp_path / "r.html", found, data)
    page.goto((tmp_path / "r.html").as_uri())
    page.click("#checked")
    page.click("#checked")
    save(page, tmp_path / "saved.json")
    videos = bsn_jax.Dataset.open(tmp_path / "saved.json").videos
    assert {v.id: v.subset for v in videos} == {"a": "validation", "__proto__": "training"}


def test_edits_stay_with_their_report_until_they_are_reset(report):
    report({}, FOUND).click("#checked")
    assert report({}, {"a": FOUND["a"][:2]}).is_disabled("#save")
    page = report({}, FOUND)
    assert page.inner_text("#save") == "Save 1 video"
    page.click("#reset")
    assert report({}, FOUND).is_disabled("#save")


@pytest.mark.parametrize("scale", [1, 1e-4, 300])
def test_the_least_certain_videos_come_first_on_any_scale(report, scale):
    scores = {"a": [0.99, 0.01], "b": [0.5, 0.45], "c": [0.8]}
    page = report(
        {},
        {k: [(i, i + 1, "run", s * scale) for i, s in enumerate(own)] for k, own in scores.items()},
    )
    page.select_option("#order", "unsure")
    assert listed(page) == ["b", "c", "a"]
    page.locator("#score").press("End")
    assert float(page.input_value("#typedScore")) == pytest.approx(scale, rel=0.02)
    page.locator("#score").press("Home")
    assert page.inner_text("#results h3") == "2 results"
