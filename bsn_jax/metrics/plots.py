"""The paper's two recall plots, and mAP against tIoU."""

import io
from typing import Any

import numpy as np

from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.outputs import begins_like
from bsn_jax.metrics.detection import DetectionScores
from bsn_jax.metrics.recall import RECALL_THRESHOLDS, REPORTED_NUMBERS, RecallScores

PLOT_FORM = begins_like(rb"(?s)\x89PNG.{8}IHDR\0\0\x05\xdc\0\0\x02\x58.{,64}Matplotlib")
"""This matches a PNG of 1500 × 600 pixels from Matplotlib, as `write_plots` makes it."""


def write_plots(path: AnyPath, recall: RecallScores | None) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(plots(recall, None, "png", (5, 4)))


def plots(
    recall: RecallScores | None,
    precision: DetectionScores | None,
    form: str,
    inches: tuple[float, float],
) -> bytes:
    """Draws the plots side by side in one image, each of the size `inches`."""
    from matplotlib.figure import Figure

    count = 2 * bool(recall) + bool(precision)
    figure = Figure(figsize=(count * inches[0], inches[1]), dpi=150, layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    if recall:
        figure.suptitle(f"{recall.protocol} protocol, {recall.budget} budget", size="medium")
        _draw_recall(panels[0], panels[1], recall)
    if precision:
        panels[-1].plot(precision.thresholds, 100 * precision.precision.mean(axis=0), marker=".")
        panels[-1].set(xlabel="tIoU", ylabel="mAP (%)")
    for axes in panels:
        axes.set_ylim(0, 101)
        axes.grid(alpha=0.3)
    figure.savefig(image := io.BytesIO(), format=form)
    return image.getvalue()


def _draw_recall(by_number: Any, by_threshold: Any, evaluation: RecallScores) -> None:
    recall = 100 * evaluation.recall
    by_number.semilogx(np.arange(1, len(recall) + 1), recall.mean(axis=1))
    by_number.set(xlabel="Average number of proposals (AN)", ylabel="Average recall (%)")
    for number in reversed(REPORTED_NUMBERS[evaluation.protocol]):
        thresholds = RECALL_THRESHOLDS[evaluation.protocol]
        by_threshold.plot(thresholds, recall[number - 1], marker=".", label=f"AN = {number}")
    by_threshold.set(xlabel="tIoU", ylabel="Recall (%)")
    by_threshold.legend(fontsize="small")
