"""Reads and works the report's page as a person does: by its text, and by places on the screen."""

import json
import re
import time

import numpy as np

import bsn_jax


def view(page):
    """The seconds at the timeline's two ends."""
    clocks = re.findall(r"[\d:.]+", page.get_attribute("#axis", "aria-label"))
    return [sum(float(p) * 60**i for i, p in enumerate(text.split(":")[::-1])) for text in clocks]


def place(page, track, seconds, lane=0):
    box, (start, end) = page.locator(f"#{track} canvas").bounding_box(), view(page)
    return box["x"] + box["width"] * (seconds - start) / (end - start), box["y"] + 22 * lane + 10


def click(page, track, seconds, lane=0):
    page.mouse.click(*place(page, track, seconds, lane))
    return page.inner_text("#picked")


def drag(page, track, start, end, lane=0):
    page.mouse.move(*place(page, track, start, lane))
    page.mouse.down()
    page.mouse.move(*place(page, track, end, lane), steps=3)
    page.mouse.up()


def counts(page):
    names, values = (page.locator(f"#counts {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, map(float, values), strict=True))


def listed(page):
    return page.locator("#rows span").all_text_contents()


def save(page, path):
    """Each saved video's rows of start, end and label."""
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return {
        name: [(*row["segment"], row["label"]) for row in video["annotations"]]
        for name, video in json.loads(path.read_text(encoding="utf-8"))["database"].items()
    }


def picture_at(page, seconds):
    """The mean brightness that the player shows there, from a screenshot."""
    import cv2

    page.locator("#player").evaluate(
        """(player, seconds) => new Promise((done, fail) => {
            player.controls = false;
            player.onseeked = () => requestAnimationFrame(() => requestAnimationFrame(done));
            player.addEventListener("error", fail);
            if (player.error) fail(player.error.message);
            player.currentTime = seconds;
        })""",
        seconds,
    )
    image = cv2.imdecode(np.frombuffer(page.locator("#player").screenshot(), np.uint8), 0)
    height, width = image.shape
    return image[height // 3 : -height // 3, 2 * width // 5 : -2 * width // 5].mean()


def assert_counts_are_the_evaluators(page, data, results, score, **rules):
    page.fill("#typedScore", repr(score))
    kept = {name: result.at_least(score) for name, result in results.items()}
    scores, shown = bsn_jax.evaluate(data, kept, **rules), counts(page)
    for name in ("precision", "recall", "F1"):
        assert abs(shown[name.capitalize()] - scores[f"{name}@0.5"]) <= 0.0501
    rows = shown["Right"] + shown["Wrong label"] + shown["False"]
    assert abs(100 * shown["Right"] / (rows or 1) - scores["precision@0.5"]) < 1e-9
    instances = shown["Right"] + shown["Missed"]
    assert abs(100 * shown["Right"] / instances - scores["recall@0.5"]) < 1e-9


def wait_until(page, condition):
    """Playwright's own waiting needs `eval`, which the page forbids."""
    deadline = time.monotonic() + 10
    while not page.evaluate(condition):
        assert time.monotonic() < deadline, condition
        page.wait_for_timeout(20)
