"""`evaluate`: from a data set and its results to scores."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.points import USUAL_TOLERANCE
from bsn_jax.data.annotations.videos import ClassChoice, Video, classes_of, respelled
from bsn_jax.data.checks import likely_unit, wrong_unit
from bsn_jax.data.files import PathName, optional_path, write_json
from bsn_jax.data.outputs import check_outputs
from bsn_jax.data.regions import check_regions_agree
from bsn_jax.data.results.reading import read_results
from bsn_jax.data.results.result import Result
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.events import are_all_points
from bsn_jax.metrics.figures import (
    are_labelled,
    labels_of,
    protocol_for_segments,
    score_results,
)
from bsn_jax.metrics.plots import PLOT_FORM, write_plots
from bsn_jax.metrics.recall import check_scorable
from bsn_jax.metrics.scores import SCORES_FORM, Scores

_OTHER_UNIT = 8
"""Segments that end later and last longer by more than this factor are in another unit."""


def evaluate(
    data: Dataset,
    results: PathName | Mapping[str, Any],
    *,
    protocol: str = "activitynet",
    budget: str = "official",
    iou: Sequence[float] = (),
    tolerance: float = USUAL_TOLERANCE,
    output: PathName | None = None,
    plot: PathName | None = None,
    overwrite: bool = False,
) -> Scores:
    """Scores results as a list of events, and as a ranking.

    Args:
        data: The ground truth. Only the subsets that have any results are scored.
            A video without results scores zero. Results for other videos are left out, and so
            are rows in unlabelled stretches, unless they match an instance.
        results: A mapping from ids to `Result` or (segments, scores[, labels]), or a file.
        protocol: Whose rules to score by, "activitynet" or "thumos14". For the mAP of points, it
            may be "e2e_spot", "soccernet" or "soccernet_loose".
        budget: "official" shares the proposals among the videos, as the official evaluators do.
            "fixed" takes the same number from each.
        iou: Thresholds of temporal intersection over union (tIoU). They replace the protocol's for
            the mAP, and precision, recall and F1 are given at each of them as well as at 0.5.
        tolerance: A point is right within this many seconds of a true one, at any threshold.
        output: A JSON file for the figures.
        plot: A PNG file for the curves of recall.
        overwrite: Whether `output` and `plot` may replace an input, or a file of another form.

    Returns:
        The figures by name, such as "F1@0.5", "mAP" (the mean average precision), "AR@100" (the
        average recall with 100 proposals a video) and "AUC" (the area under that curve). All are
        in percent but "point_error", the mean seconds from a right point to its instance.
    """
    figures_file, plot_file = optional_path(output), optional_path(plot)
    outputs = (figures_file, SCORES_FORM), (plot_file, PLOT_FORM)
    check_outputs(outputs, [results, *data.files()] if output or plot else (), overwrite)
    data.require_annotations()
    # A video that isn't annotated is not scored, so any rate will do.
    found = read_results(results, {video.id: video.timing.fps for video in data.videos}, 1.0)
    videos, rows = truth_and_results(data, found)
    scores = score_results(videos, rows, protocol, budget, iou, tolerance=tolerance)
    notes = [*data.notes, *scores.notes, *on_unjudged(videos, found.unjudged)]
    scores = dataclasses.replace(scores, notes=notes)
    if plot_file:
        if are_all_points(videos):
            raise InputError("`plot=` draws the recall of segments, and these are all points.")
        check_scorable(videos, protocol_for_segments(protocol))
        write_plots(plot_file, scores.recall)
    if figures_file:
        write_json(figures_file, scores.figures)
    return scores


def truth_and_results(
    data: Dataset, found: Mapping[str, Result]
) -> tuple[list[Video], dict[str, Result]]:
    """Returns the videos of the subsets with any results, and the results in their spelling."""
    check_regions_agree(data.ids, found, "results")
    subsets = {video.subset for video in data.videos if video.id in found}
    videos = [video for video in data.videos if video.subset in subsets or not subsets]
    classes = classes_of(label for video in videos for label in video.labels)
    found = {
        name: result._replace(labels=result.labels and respelled(result.labels, classes))
        for name, result in found.items()
        if name not in data.left_out
    }
    _check_units(videos, found)
    return videos, chosen_rows(found, data.class_choice, videos)


def on_unjudged(videos: Sequence[Video], unjudged: Mapping[str, str]) -> list[str]:
    """Names the videos that count as without results, since they could not be judged."""
    names = [video.id for video in videos if video.id in unjudged]
    note = f"{len(names)} videos could not be judged, so their instances count as missed"
    return [f"{note}: {some_of(names)}."] if names else []


def chosen_rows(
    results: Mapping[str, Result], choice: ClassChoice, videos: Sequence[Video]
) -> dict[str, Result]:
    """Drops the rows of the classes that are left out. Proposals have no class, and stay."""
    labels = labels_of(results)
    if not choice.names or not (
        are_labelled(videos, results) or {k.casefold() for k in labels} & choice.names
    ):
        return dict(results)
    allowed = set(filter(choice.allows, labels))
    return {
        name: result.at(np.array([k in allowed for k in result.labels], bool))
        if result.labels
        else result
        for name, result in results.items()
    }


def _check_units(videos: list[Video], found: Mapping[str, Result]) -> None:
    """Refuses times that look like another unit, since they would score zero."""
    durations = {video.id: video.timing.duration for video in videos}
    truth = {video.id: video.segments for video in videos}
    rows = {name: result.segments for name, result in found.items()}
    for owner, segments in (("annotations", truth), ("results", rows)):
        for error in wrong_unit(segments, durations):
            raise InputError(f"In the {owner}: {error}")
    # Without durations, the two can only be compared with each other.
    pairs = [(rows[name], times) for name, times in truth.items() if times.any() and name in rows]
    sizes = np.array([[_size(a), _size(b)] for a, b in pairs if a.any()]).reshape(-1, 2, 2)
    if len(sizes := sizes[(sizes > 0).all(axis=(1, 2))]):
        ratios = np.median(sizes[:, 0] / sizes[:, 1], axis=0)
        for larger, smaller, factors in (
            ("results", "annotations", ratios),
            ("annotations", "results", 1 / ratios),
        ):
            if factors.min() > _OTHER_UNIT and not _mostly_found(pairs):
                raise InputError(
                    f"The times of the {larger} are about {factors[0]:.3g} times those of the "
                    f"{smaller}. If those are seconds, these look like {likely_unit(factors[0])}."
                )


def _size(segments: Float[np.ndarray, "n 2"]) -> tuple[float, float]:
    """Returns the median end, and the median length of segments or the mean gap of points."""
    length = np.median(np.diff(segments)) or np.ptp(segments) / len(segments)
    return float(np.median(segments[:, 1])), float(length)


def _mostly_found(pairs: list[tuple[Float[np.ndarray, "_ 2"], Float[np.ndarray, "_ 2"]]]) -> bool:
    """Tells whether most true segments have a row close by, which rows in another unit lack."""
    are_found = [
        (
            np.abs(rows - segment).sum(axis=1) < ((segment[1] - segment[0]) / 2 or USUAL_TOLERANCE)
        ).any()
        for rows, truth in pairs
        for segment in truth
    ]
    return 2 * are_found.count(True) > len(are_found)
