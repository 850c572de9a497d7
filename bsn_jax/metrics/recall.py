"""Average recall against the average number of proposals (AR@AN), by both protocols."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.results.result import Result
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics.matching import overlapping

Protocol = Literal["activitynet", "thumos14"]
Budget = Literal["official", "fixed"]

RECALL_THRESHOLDS = {"activitynet": np.linspace(0.5, 0.95, 10), "thumos14": np.linspace(0.5, 1, 11)}
REPORTED_NUMBERS = {"activitynet": (1, 5, 10, 50, 100), "thumos14": (50, 100, 200, 500, 1000)}


@dataclasses.dataclass(frozen=True, eq=False)
class Matches:
    """Holds how many of its video's proposals it takes to find each instance at each tIoU."""

    needed: Float[np.ndarray, "instances thresholds"]
    """The count is infinite where no proposal reaches the threshold."""
    video: Int[np.ndarray, "instances"]
    submitted: Int[np.ndarray, "videos"]

    def recall(self, used: Int[np.ndarray, "videos points"]) -> Float[np.ndarray, "points t"]:
        """Returns the share of instances found by each video's best `used` proposals.

        `used` must rise along each row.
        """
        points, ceiling = used.shape[1], used.max() + 1
        # Shifting each video's row above the last makes one sorted list, for one search.
        shifted = used + ceiling * np.arange(len(used))[:, None]
        wanted = np.minimum(self.needed, ceiling) + ceiling * self.video[:, None]
        first = np.searchsorted(shifted.ravel(), wanted - 0.5) - points * self.video[:, None]
        found = [np.bincount(column, minlength=points + 1)[:points] for column in first.T]
        return np.cumsum(found, axis=1).T / len(self.video)


def match(
    truths: Sequence[Float[np.ndarray, "_ 2"]],
    proposals: Sequence[Float[np.ndarray, "_ 2"]],
    thresholds: Float[np.ndarray, "thresholds"],
) -> Matches:
    """Compares each video's instances with its proposals, which come best first."""
    pairs = [overlapping(*sides, thresholds.min()) for sides in zip(proposals, truths, strict=True)]
    counts = np.array([len(truth) for truth in truths])
    firsts = np.repeat(counts.cumsum() - counts, [len(in_video.rows) for in_video in pairs])
    rows, instances, overlaps = map(np.concatenate, zip(*pairs, strict=True))
    needed = np.full((len(thresholds), counts.sum()), np.inf)
    for ranks, threshold in zip(needed, thresholds, strict=True):
        reaches = overlaps >= threshold
        np.minimum.at(ranks, (firsts + instances)[reaches], rows[reaches] + 1.0)
    submitted = np.array([len(ranked) for ranked in proposals])
    return Matches(needed.T, np.repeat(np.arange(len(truths)), counts), submitted)


def fixed_recall(
    matches: Matches, max_proposals: int
) -> Float[np.ndarray, "{max_proposals} thresholds"]:
    """Returns recall at AN = 1…max_proposals, where every video uses its best AN proposals."""
    return matches.recall(np.tile(np.arange(1, max_proposals + 1), (len(matches.submitted), 1)))


def activitynet_recall(
    matches: Matches, max_proposals: int, total: int
) -> Float[np.ndarray, "{max_proposals} thresholds"]:
    """Returns recall at AN = 1…max_proposals by ActivityNet's rule.

    `total` counts all proposals in the file.

    The order of the operations is the official one: it decides which way the floors fall.
    """
    submitted = matches.submitted
    budget = max_proposals * float(len(submitted))
    kept = np.minimum(submitted, (submitted * (budget / max(total, 1))).astype(int))
    shares = np.arange(1, max_proposals + 1) / max_proposals * (budget / max(kept.sum(), 1))
    return matches.recall(np.minimum(kept[:, None], (kept[:, None] * shares).astype(int)))


def thumos14_recall(
    matches: Matches, max_proposals: int, total: int
) -> Float[np.ndarray, "{max_proposals} thresholds"]:
    """Returns recall at AN = 1…max_proposals by THUMOS14's rule.

    It takes equal shares of each video's list, and interpolates between them.
    """
    shares = np.arange(201) / 200
    recall = matches.recall((matches.submitted[:, None] * shares).astype(int))
    average_numbers = shares * (total / len(matches.submitted))
    wanted = np.arange(1, max_proposals + 1)
    return np.stack([np.interp(wanted, average_numbers, column) for column in recall.T], axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class RecallScores:
    protocol: Protocol
    budget: Budget
    recall: Float[np.ndarray, "numbers thresholds"]
    """Row k is the recall at AN = k + 1."""
    videos: int
    instances: int
    missing: list[str]
    """These videos have ground truth but are not in the results. They score zero."""
    longest_list: int

    def metrics(self) -> dict[str, float]:
        """Returns the figures in percent. AUC covers AN = 1…100, so a perfect result scores 99."""
        average = 100 * self.recall.mean(axis=1)
        figures = {f"AR@{n}": float(average[n - 1]) for n in REPORTED_NUMBERS[self.protocol]}
        return figures | {"AUC": float(np.trapezoid(average[:100]) / 100)}


def evaluate_proposals(
    videos: Sequence[Video],
    results: Mapping[str, Result],
    protocol: Protocol = "activitynet",
    budget: Budget = "official",
) -> RecallScores:
    """Scores the results on the videos that have ground truth."""
    annotated = [video for video in videos if len(video.segments)]
    check_scorable(annotated, protocol)
    missing = missing_videos(annotated, results)
    truths = [video.segments for video in annotated]
    ranked = [results[v.id].segments if v.id in results else np.empty((0, 2)) for v in annotated]
    if protocol == "thumos14":
        truths = [_to_frames(v, s) for v, s in zip(annotated, truths, strict=True)]
        ranked = [_to_frames(v, s) for v, s in zip(annotated, ranked, strict=True)]
    matches = match(truths, ranked, RECALL_THRESHOLDS[protocol])
    max_proposals = REPORTED_NUMBERS[protocol][-1]
    if budget == "fixed":
        curve = fixed_recall(matches, max_proposals)
    else:
        rule = thumos14_recall if protocol == "thumos14" else activitynet_recall
        curve = rule(matches, max_proposals, sum(len(result.scores) for result in results.values()))
    longest = int(matches.submitted.max())
    return RecallScores(
        protocol, budget, curve, len(annotated), len(matches.video), missing, longest
    )


def missing_videos(videos: Sequence[Video], results: Mapping[str, Result]) -> list[str]:
    """Lists the annotated videos that the results lack, and raises if they lack all."""
    annotated = [video.id for video in videos if len(video.segments)]
    missing = [name for name in annotated if name not in results]
    if len(missing) == len(annotated):
        raise InputError(
            f"The results ({some_of(results, 3) or 'empty'}) are for none of the annotated videos "
            f"({some_of(missing, 3)}). Check the subset and the ids."
        )
    return missing


def lack_fps(videos: Sequence[Video], protocol: Protocol) -> list[str]:
    """Lists the videos whose recall the protocol cannot count."""
    return [v.id for v in videos if protocol == "thumos14" and len(v.segments) and not v.timing.fps]


def check_scorable(videos: Sequence[Video], protocol: Protocol) -> None:
    """Refuses annotations that lack what the protocol needs."""
    annotated = [video for video in videos if len(video.segments)]
    if not annotated:
        raise InputError("The subset has no annotated segments to score on. Choose another.")
    if unknown := lack_fps(annotated, protocol):
        raise InputError(
            f'The thumos14 protocol counts frames, but these videos have no "fps": '
            f"{some_of(unknown)}. Add it to the annotations, or use the activitynet protocol."
        )


def _to_frames(video: Video, segments: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
    """Converts to frames as THUMOS14 does: rounded, with a segment including its last frame."""
    return video.timing.to_frames(segments) + np.array([0, 1])
