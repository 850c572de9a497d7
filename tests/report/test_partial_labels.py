"""The report on recordings that are only partly labelled."""

import bsn_jax
from tests.report.driving import click, counts, save


def test_unlabelled_stretches_are_shaded_not_judged_and_saved(report, tmp_path):
    markers = [(6, 10, "unlabelled"), (3, 5, "unlabelled:sit")]
    found = [(0, 1, "run", 0.9), (3, 5, "sit", 0.8), (3, 4, "run", 0.7), (7, 9, "run", 0.6)]
    page = report({"a": [(0, 1, "run"), (1, 2, "sit"), *markers]}, {"a": found})
    assert list(counts(page).values()) == [1, 0, 1, 1, 50, 50, 50]
    assert click(page, "results", 8).startswith("Not judged")
    opacities = page.locator("#annotations canvas").evaluate(
        """(canvas) => [0.25, 0.4, 0.8].map((x) =>
            canvas.getContext("2d").getImageData(x * canvas.width, 5, 1, 1).data[3])"""
    )
    assert opacities == [0, 255, 255]
    page.click("#checked")
    save(page, tmp_path / "saved.json")
    [video] = bsn_jax.Dataset.open(tmp_path / "saved.json").videos
    assert video.labels == ("run", "sit")
    assert [stretch[::2] for stretch in video.unlabelled] == [(3, "sit"), (6, "")]
