"""The report's page itself: its timeline, its layout, its address and its list."""

import numpy as np
import pytest

import bsn_jax
from bsn_jax.data.features.curves import write_curves
from bsn_jax.report import writing
from tests.report.driving import click, listed, place, view, wait_until
from tests.test_stored import STORED

MARKUP = "</script><img src=x onerror=document.title='ran'>$data"
TRUTH = {"a": [(2, 4, "run")], "b": [(5, 9, "sit")]}
FOUND = {"a": [(2, 4, "run", 0.9), (6, 7, "run", 0.3)], "b": [(0, 1, "sit", 0.8)]}
LEAST_CONTRAST = """() => {
    const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((v) => v / 255)
        .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4))
        .reduce((sum, v, at) => sum + v * [0.2126, 0.7152, 0.0722][at], 0.05);
    const behind = (node) => {
        const colour = getComputedStyle(node).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
    };
    const texts = [...document.body.querySelectorAll("*")].filter((node) =>
        node.checkVisibility() &&
        [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()));
    const ratios = texts.map((node) => light(getComputedStyle(node).color) / light(behind(node)));
    return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def test_zoom_keeps_its_anchor_resets_and_shows_the_curves_true_values(report, tmp_path):
    curves = np.full((36_000, 3), 0.2)
    curves[18_005, 1] = 1
    write_curves(tmp_path / "curves/a.csv", curves, np.linspace(0, 1, 36_001))
    found = {"a": [(3000, 3020, "run", 0.9)], "b": []}
    page = report(
        {"a": [(2000, 2020, "run")], "b": TRUTH["b"]},
        found,
        f"--curves={tmp_path}/curves",
        duration=3600,
    )
    page.mouse.move(*place(page, "curves", 1800.5))
    page.keyboard.down("Control")
    for _ in range(8):
        page.mouse.wheel(0, -200)
    page.keyboard.up("Control")
    wait_until(page, "zoom.valueAsNumber > 7.9")
    start, end = view(page)
    assert end - start == pytest.approx(3600 / 256, abs=0.02) and start < 1800.5 < end
    for seconds, value in ((1800.55, "1.00"), (1800.65, "0.20")):
        page.mouse.move(*place(page, "curves", seconds))
        assert page.inner_text("#curves .start") == f"start {value}"
    page.locator("#zoom").press("Home")
    click(page, "results", 3010)
    before = place(page, "results", 3010)
    page.locator("#zoom").fill("5")
    assert place(page, "results", 3010) == pytest.approx(before, abs=1)
    assert np.diff(view(page)) == pytest.approx(3600 / 32, abs=0.02)
    page.get_by_role("option", name="b 0").click()
    assert view(page) == [0, 3600]


def test_all_of_5000_results_can_be_reached(report):
    rows = [(i % 100, i % 100 + 0.9, "run", 1 - i / 5000) for i in range(5000)]
    page = report({}, {"a": rows}, "--min_score=0")
    assert page.inner_text("#results h3") == "5,000 results. Scroll down here for all 50 lanes"
    page.locator("#results > div").evaluate("track => track.scrollTop = track.scrollHeight")
    assert click(page, "results", 99.4, lane=5).endswith("1:39.90, score 0.00020")


@pytest.mark.parametrize("width", [1280, 420])
def test_controls_stay_put_and_text_is_readable(report, width):
    labels = {"c": [(i / 2, i / 2 + 3, f"class {i}", 0.05 * i) for i in range(1, 16)]}
    page = report(TRUTH | {"c": labels["c"]}, FOUND | labels)
    page.set_viewport_size({"width": width, "height": 800})
    page.get_by_title("c", exact=True).click()
    places = "() => [score, zoom, typedScore].map(e => [e.offsetLeft, e.offsetTop, e.offsetWidth])"
    before = page.evaluate(places)
    for name, value in (("score", "0"), ("score", "1"), ("zoom", "3"), ("score", "0.5")):
        page.locator(f"#{name}").fill(value)
        assert page.evaluate(places) == before
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert "at a tIoU of 0.5." in page.inner_text("#figures dt:text-is('F1@0.5') + dd")
    assert page.locator("#plots").evaluate("image => image.naturalWidth") > 0


def test_the_score_starts_at_the_cut_and_the_address_keeps_it(report):
    assert report(TRUTH, FOUND).input_value("#typedScore") == "0.3"
    page = report(TRUTH, FOUND, f"--model={STORED}/run_1_default")
    assert page.input_value("#typedScore") == "0.4"
    page.get_by_title("b", exact=True).click()
    page.fill("#typedScore", "0.85")
    page.wait_for_url("**/r.html#video=b&score=0.85")
    page.reload()
    assert (page.inner_text("#name"), page.input_value("#typedScore")) == ("b", "0.85")


def test_a_list_of_candidates_opens_with_as_many_as_there_are_instances(report):
    rows = [(2 + i / 100, 4, "run", 0.9 - i / 100) for i in range(50)]
    assert report(TRUTH, {"a": rows}).inner_text("#results h3").startswith("2 results")


def test_ids_and_labels_stay_text(report):
    page = report({MARKUP: [(2, 4, MARKUP)]}, {MARKUP: [(2, 4, MARKUP, 0.9)]})
    assert page.inner_text("#name") == page.text_content("#classFigures dt") == MARKUP
    assert MARKUP in click(page, "results", 3)
    assert (page.title(), page.locator("img").count()) == ("found.json", 1)


@pytest.mark.slow
def test_a_list_of_5000_videos_is_searched_and_left_by_tab(report):
    page = report({}, {f"v{index}": [(2, 4, "run", 0.5)] for index in range(5000)} | {"é": []})
    assert page.locator("*").count() < 400
    page.locator("#list").evaluate("list => list.scrollTop = list.scrollHeight")
    page.get_by_title("v4999").click()
    page.keyboard.press("ArrowUp")
    assert page.inner_text("#name") == "v4998"
    page.keyboard.press("Tab")
    assert page.locator("#video :focus").count() == 1
    page.fill("#search", " V123 ")
    assert page.inner_text("#count") == "11 videos"
    page.fill("#search", "e\u0301")
    assert listed(page) == ["é"]


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MAX_ROWS", 1)
    with pytest.raises(bsn_jax.InputError, match="up to 1 results and boxes, but there are 2"):
        bsn_jax.write_report(tmp_path / "r.html", {"a": ([[0, 1], [1, 2]], [1, 1])})
