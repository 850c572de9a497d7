"""The paper's two recall plots."""

import numpy as np
from matplotlib.figure import Figure

from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.metrics.evaluation import RECALL_THRESHOLDS, REPORTED_NUMBERS, Evaluation


def write_recall_plots(path: AnyPath, evaluation: Evaluation) -> None:
    """AR against the number of proposals, beside recall against tIoU, as one PNG."""
    recall = 100 * evaluation.recall
    figure = Figure(figsize=(10, 4), dpi=150, layout="constrained")
    figure.suptitle(f"{evaluation.protocol} protocol, {evaluation.budget} budget")
    by_number, by_threshold = figure.subplots(1, 2)
    by_number.semilogx(np.arange(1, len(recall) + 1), recall.mean(axis=1))
    by_number.set(xlabel="Average number of proposals (AN)", ylabel="Average recall (%)")
    for number in reversed(REPORTED_NUMBERS[evaluation.protocol]):
        thresholds = RECALL_THRESHOLDS[evaluation.protocol]
        by_threshold.plot(thresholds, recall[number - 1], marker=".", label=f"AN = {number}")
    by_threshold.set(xlabel="tIoU", ylabel="Recall (%)")
    by_threshold.legend()
    for axes in (by_number, by_threshold):
        axes.set_ylim(0, 101)
        axes.grid(alpha=0.3)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png")
