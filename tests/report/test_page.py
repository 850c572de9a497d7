"""The report, in headless Chromium."""

import json
import shutil

import numpy as np
import pytest

from bsn_jax.data.features.curves import write_curves
from tests.media import texture, write_video

MARKUP = "</script><img src=x onerror=document.title='ran'>$data"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("There is no Chromium")
    with playwright.sync_playwright() as driver:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def report(browser, bsn, tmp_path):
    """Opens the report on rows of start, end, label and score, by video."""
    page, troubles = browser.new_page(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url))

    def open_it(truth, found, *flags):
        database = {
            name: {"duration": 10, "annotations": [{"segment": r[:2], "label": r[2]} for r in rows]}
            for name, rows in truth.items()
        }
        results = {
            name: [{"segment": r[:2], "label": r[2], "score": r[3]} for r in rows]
            for name, rows in found.items()
        }
        (tmp_path / "truth.json").write_text(json.dumps({"database": database}))
        (tmp_path / "found.json").write_text(json.dumps({"results": results}))
        flags += (f"--annotations={tmp_path}/truth.json",) * bool(truth)
        bsn("report", f"--results={tmp_path}/found.json", f"--output={tmp_path}/r.html", *flags)
        page.goto((tmp_path / "r.html").as_uri())
        return page

    yield open_it
    page.close()
    assert not troubles


def test_metrics_curves_slider_and_order(report, tmp_path):
    truth = {"a": [(2, 4, "run")], "b": [(5, 9, "sit")]}
    found = {"a": [(2, 4, "run", 0.9), (6, 7, "run", 0.3)], "b": [(0, 1, "sit", 0.8)]}
    write_curves(tmp_path / "curves/a.csv", np.full((5, 3), 0.5), np.linspace(0, 1, 6))
    page = report(truth, found, f"--curves={tmp_path}/curves")
    assert page.inner_text("#figures dt:text-is('mAP') + dd") == "50.0"
    assert page.locator("#plots img").evaluate("image => image.naturalWidth") > 0
    assert page.locator("polyline").count() == 3
    line, bar = (page.locator(part).bounding_box() for part in ("#axis", "#truth button"))
    assert (bar["x"] - line["x"]) / line["width"] == pytest.approx(0.2, abs=0.01)
    assert page.locator("#proposals button").count() == 2
    page.locator("#score").fill("0.5")
    assert page.locator("#proposals button").all_inner_texts() == ["run 0.90"]
    page.select_option("#order", "worst")
    assert page.locator("#rows span").all_inner_texts() == ["b", "a"]
    assert (page.inner_text("#name"), page.locator("polyline").count()) == ("b", 0)


def test_a_click_plays_the_segment_and_tracks_are_beside_it(report, tmp_path):
    video = write_video(tmp_path / "a #1%.mp4", [texture(0)] * 50, np.arange(50) / 5)
    rows = "".join(f"a #1%,{frame},0,cat,0.7,1,1,9,9\n" for frame in range(10, 20))
    (tmp_path / "boxes.csv").write_text(f"video,frame,track,label,score,x0,y0,x1,y1\n{rows}")
    flags = f"--videos={video}", f"--boxes={tmp_path}/boxes.csv"
    page = report({}, {"a #1%": [(6, 6.4, "run", 0.9)]}, *flags)
    assert page.get_attribute("#tracks button", "title") == "0:02.0 to 0:04.0  cat 0.70"
    page.locator("#trackScore").fill("0.95")
    assert page.locator("#tracks button").count() == 0
    page.click("#proposals button")
    time = page.locator("#player").evaluate(
        "p => new Promise(done => p.paused ? done() : p.onpause = done).then(() => p.currentTime)"
    )
    assert 6.4 <= time < 7.5


def test_ids_and_labels_stay_text(report):
    page = report({MARKUP: [(2, 4, MARKUP)]}, {MARKUP: [(2, 4, MARKUP, 0.9)]})
    assert page.inner_text("#name") == page.text_content("#truth button") == MARKUP
    assert page.text_content("#classes dt") == MARKUP
    assert (page.title(), page.locator("img").count()) == ("found.json", 1)


def test_of_5000_videos_only_those_in_view_are_drawn(report):
    page = report({}, {f"v{index}": [(2, 4, "run", 0.5)] for index in range(5000)})
    assert page.locator("*").count() < 300
    page.locator("#list").evaluate("list => list.scrollTop = list.scrollHeight")
    page.get_by_title("v4999").click()
    assert page.inner_text("#name") == "v4999"
    page.fill("#search", "v123")
    assert page.inner_text("#count") == "11 videos"
