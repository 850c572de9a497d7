"""The report's player."""

import shutil

import numpy as np
import pytest

import bsn_jax
from tests.media import write_image, write_video
from tests.report.driving import (
    assert_counts_are_the_evaluators,
    click,
    listed,
    picture_at,
    view,
    wait_until,
)

RAMP = [np.full((48, 64, 3), 20 + 4 * index, np.uint8) for index in range(50)]
TIMES = np.arange(50) / 10
ROW = [(3, 3.4, "run", 0.9)]


def test_every_video_plays_on_our_clock_and_a_damaged_one_says_why(report, bsn, tmp_path):
    (folder := tmp_path / "videos").mkdir()
    write_video(folder / "plain #1%.mp4", RAMP, TIMES)
    write_video(folder / "divx.avi", RAMP, TIMES, "mpeg4")
    write_video(folder / "hevc.mp4", RAMP, TIMES, "libx265")
    write_video(folder / "full colour.mp4", RAMP, TIMES, pixels="yuv444p")
    write_video(folder / "late.mp4", RAMP, TIMES + 2)
    write_video(folder / "stream.ts", RAMP, TIMES + 600)
    (folder / "frames").mkdir()
    for index, image in enumerate(RAMP):
        write_image(folder / f"frames/{index}.png", image)
    names = [path.stem for path in folder.iterdir()]
    (folder / "damaged.avi").write_bytes((folder / "divx.avi").read_bytes()[:300])
    found = dict.fromkeys([*names, "damaged", "absent"], ROW)
    page = report({}, found, f"--videos={folder}", "--fps=10")
    for name in names:
        page.get_by_title(name).first.click()
        assert picture_at(page, 3.05) == pytest.approx(140, abs=3), name
        assert page.is_hidden("#trouble")
    copies = {path: path.stat().st_mtime_ns for path in (tmp_path / "r_videos").iterdir()}
    assert len(copies) == len(names) - 1
    for name, words in (("damaged", "Cannot decode damaged.avi"), ("absent", "not among")):
        page.get_by_title(name).first.click()
        assert words in page.inner_text("#trouble")
    report({}, found, f"--videos={folder}", "--fps=10")
    assert copies == {path: path.stat().st_mtime_ns for path in (tmp_path / "r_videos").iterdir()}


def test_a_bundle_plays_elsewhere_and_a_lost_video_says_so(report, tmp_path):
    video = write_video(tmp_path / "a.mp4", RAMP, TIMES)
    page = report({}, {"a": ROW}, f"--videos={video}")
    found = tmp_path / "found.json"
    bsn_jax.write_report(tmp_path / "share", found, videos=video, bundle=True)
    video.unlink()
    page.reload()
    page.wait_for_selector("#trouble:has-text('Cannot play a.mp4')")
    page.goto(shutil.move(tmp_path / "share", tmp_path / "sent").as_uri() + "/report.html")
    assert picture_at(page, 1.05) == pytest.approx(60, abs=3)


def test_a_player_that_cannot_jump_says_why(report, tmp_path):
    page = report({}, {"a": ROW}, f"--videos={write_video(tmp_path / 'a.mp4', RAMP, TIMES)}")
    picture_at(page, 0.05)
    # Browsers report this for a server that ignores ranges.
    page.locator("#player").evaluate(
        "p => Object.defineProperty(p, 'seekable', {value: {length: 1, end: () => 0}})"
    )
    click(page, "results", 3.2)
    assert "cannot jump" in page.inner_text("#trouble")


def test_a_click_plays_its_event_and_the_view_follows_the_player(report, tmp_path):
    page = report({}, {"a": ROW}, f"--videos={write_video(tmp_path / 'a.mp4', RAMP, TIMES)}")
    click(page, "results", 3.2)
    wait_until(page, "player.paused && player.currentTime >= 3.4")
    assert page.evaluate("player.currentTime") < 4.5
    for _ in range(3):
        page.keyboard.press("+")
    picture_at(page, 1)
    start, end = view(page)
    assert start <= 1 <= end < 2


def test_boxes_follow_the_player_and_those_without_a_track_stay_apart(report, tmp_path):
    video = write_video(tmp_path / "a.mp4", RAMP, TIMES)
    rows = [f"a,{frame},0,cat,0.7,{frame},12,{frame + 16},36" for frame in range(10, 33)]
    rows += [f"a,{frame},-1,dog,0.8,0,0,8,8" for frame in (2, 45)]
    (tmp_path / "b.csv").write_text("video,frame,track,label,score,x0,y0,x1,y1\n" + "\n".join(rows))
    page = report({}, {"a": ROW}, f"--videos={video}", f"--boxes={tmp_path}/b.csv")
    assert page.inner_text("#tracks h3") == "3 objects"
    drawn = """canvas => {
        const { width, height } = canvas;
        const pixels = canvas.getContext("2d").getImageData(0, height / 2, width, 1).data;
        const xs = [...Array(width).keys()].filter((x) => pixels[4 * x + 3]);
        return xs.length ? [xs[0], xs.at(-1)].map((x) => ((x - width / 2) * 48) / height + 32) : [];
    }"""
    for seconds, edges in ((1.25, [12, 28]), (3.25, [32, 48]), (4, [])):
        picture_at(page, seconds)
        assert page.locator("#boxes").evaluate(drawn) == pytest.approx(edges, abs=0.5)
    assert click(page, "tracks", 2) == "Object: cat, 0:01.00 to 0:03.30, score 0.70"
    page.fill("#typedTrackScore", "0.75")
    assert page.inner_text("#tracks h3").startswith("2 objects, and 1 below")


def test_falls_with_its_videos(page, real_data, tmp_path):
    data = bsn_jax.Dataset.open(
        real_data / "falls/annotations.json", videos=real_data / "falls/videos"
    )
    rng = np.random.default_rng(0)
    found = {
        v.id: bsn_jax.Result(
            np.sort(v.segments + rng.normal(0, 1, v.segments.shape)).clip(0),
            rng.random(len(v.labels)),
            tuple(k if rng.random() < 0.8 else "walk" for k in v.labels),
        )
        for v in data.videos
    }
    bsn_jax.write_report(tmp_path / "r.html", found, data)
    page.goto((tmp_path / "r.html").as_uri())
    assert len(listed(page)) == 17 and picture_at(page, 30) > 50
    for part in ("#player", "#timeline"):
        box = page.locator(part).bounding_box()
        assert 0 < box["y"] < box["y"] + box["height"] < 800
    for score in (0.0, 0.4, 0.8):
        assert_counts_are_the_evaluators(page, data, found, score)


def test_the_player_shows_just_the_region_and_an_unjudged_one_says_why(page, tmp_path):
    images = [np.hstack([image, 0 * image]) for image in RAMP]
    video = write_video(tmp_path / "a.mp4", images, TIMES)
    found = bsn_jax.Results(
        {"a@lit": bsn_jax.Result(np.array([[3, 3.4]]), np.ones(1))}, {"a@off": "<b>Dark."}
    )
    regions = {"lit": (0, 0, 64, 48), "off": (64, 0, 128, 48)}
    bsn_jax.write_report(tmp_path / "r.html", found, videos=video, regions=regions)
    page.goto((tmp_path / "r.html").as_uri())
    assert picture_at(page, 3.05) == pytest.approx(140, abs=3)
    assert page.locator("#player").evaluate("player => player.videoWidth") == 64
    page.get_by_text("not judged").first.click()
    assert page.inner_text("#results h3") == "Not judged. <b>Dark."
