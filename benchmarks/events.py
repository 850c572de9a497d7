"""What `accuracy.py` measures of a model's events, beyond the figures of `bsn train`."""

import numpy as np

import bsn_jax
from bsn_jax import Dataset, Model
from bsn_jax.metrics.events import judged_rows

_BINS = np.linspace(0.1, 1, 6)


def event_figures(model: Model, data: Dataset) -> dict[str, float]:
    uncut, ranked = model.detect_all(data, min_score=0), model.detect_all(data, max_proposals=100)
    figures = {"cut": model.lowest_cut}
    for name, results in (("events", uncut), ("ranked", ranked)):
        scores, hits, instances = judged_rows(data.videos, results, len(model.classes) > 1)
        f1 = 200 * hits.cumsum() / (np.arange(1, len(hits) + 1) + instances)
        figures[f"best F1, {name}"] = float(f1.max())
        bins = np.digitize(scores, _BINS[:-1])
        counts = np.bincount(bins, minlength=len(_BINS))[1:]
        gaps = (
            100 * np.abs(np.bincount(bins, scores - hits, len(_BINS))[1:]) / np.maximum(counts, 1)
        )
        figures[f"mean gap, {name}"] = float(np.average(gaps, weights=counts))
        figures[f"worst gap, {name}"] = float(gaps.max())
    if model.classes:
        figures["mAP 0.3-0.7"] = bsn_jax.evaluate(data, ranked, iou=[0.3, 0.4, 0.5, 0.6, 0.7])[
            "mAP"
        ]
    if model.input_kind == "features" and not model.encoder.identity:
        long = joined(data)
        figures["F1, joined"] = bsn_jax.evaluate(long, model.detect_all(long))["F1@0.5"]
    return figures


def joined(data: Dataset) -> Dataset:
    """Joins all videos end to end, as one recording."""
    sequences, _ = data.reader().scan()
    rows, first = [], 0
    stride = float(np.median([part.timeline.snippet_seconds for part in sequences.values()]))
    for video in data.videos:
        times = stride * (first + sequences[video.id].timeline.to_snippets(video.segments))
        rows += [(*segment, label) for segment, label in zip(times, video.labels, strict=True)]
        first += len(sequences[video.id].values)
    features = np.concatenate([sequences[name].values[:] for name in data.ids])
    return Dataset.from_arrays({"joined": features}, {"joined": rows}, snippet_seconds=stride)
