"""Average recall (AR) of proposals, by the protocols of ActivityNet and THUMOS14."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.results.reading import Result
from bsn_jax.errors import InputError, some_of
from bsn_jax.metrics import recall

Protocol = Literal["activitynet", "thumos14"]
Budget = Literal["official", "fixed"]

RECALL_THRESHOLDS = {"activitynet": np.linspace(0.5, 0.95, 10), "thumos14": np.linspace(0.5, 1, 11)}
REPORTED_NUMBERS = {"activitynet": (1, 5, 10, 50, 100), "thumos14": (50, 100, 200, 500, 1000)}


@dataclasses.dataclass(frozen=True, eq=False)
class RecallScores:
    protocol: Protocol
    budget: Budget
    recall: Float[np.ndarray, "numbers thresholds"]
    """Row k is the recall at AN = k + 1."""
    videos: int
    instances: int
    missing: list[str]
    """Videos that have ground truth but are not in the results. They score zero."""
    longest_list: int

    def metrics(self) -> dict[str, float]:
        """The figures, in percent. AUC covers AN = 1…100, so a perfect result scores 99."""
        average = 100 * self.recall.mean(axis=1)
        figures = {f"AR@{n}": float(average[n - 1]) for n in REPORTED_NUMBERS[self.protocol]}
        return figures | {"AUC": float(np.trapezoid(average[:100]) / 100)}


def evaluate_proposals(
    videos: Sequence[Video],
    results: Mapping[str, Result],
    protocol: Protocol = "activitynet",
    budget: Budget = "official",
) -> RecallScores:
    """Scores the results on those of the videos that have ground truth."""
    annotated = [video for video in videos if len(video.segments)]
    check_scorable(annotated, protocol)
    missing = missing_videos(annotated, results)
    truths = [video.segments for video in annotated]
    ranked = [results[v.id].segments if v.id in results else np.empty((0, 2)) for v in annotated]
    if protocol == "thumos14":
        truths = [_to_frames(v, s) for v, s in zip(annotated, truths, strict=True)]
        ranked = [_to_frames(v, s) for v, s in zip(annotated, ranked, strict=True)]
    matches = recall.match(truths, ranked, RECALL_THRESHOLDS[protocol])
    most = REPORTED_NUMBERS[protocol][-1]
    if budget == "fixed":
        curve = recall.fixed_recall(matches, most)
    else:
        rule = recall.thumos14_recall if protocol == "thumos14" else recall.activitynet_recall
        curve = rule(matches, most, sum(len(result.scores) for result in results.values()))
    longest = int(matches.submitted.max())
    return RecallScores(
        protocol, budget, curve, len(annotated), len(matches.video), missing, longest
    )


def missing_videos(videos: Sequence[Video], results: Mapping[str, Result]) -> list[str]:
    """The videos with ground truth that the results lack. Lacking all is a mistake."""
    annotated = [video.id for video in videos if len(video.segments)]
    missing = [name for name in annotated if name not in results]
    if len(missing) == len(annotated):
        raise InputError(
            f"The results ({some_of(results, 3) or 'empty'}) are for none of the annotated videos "
            f"({some_of(missing, 3)}). Check the subset and the ids."
        )
    return missing


def lack_fps(videos: Sequence[Video], protocol: Protocol) -> list[str]:
    """The videos whose recall the protocol cannot count."""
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
    """THUMOS14 rounds to frames, and a segment includes its last frame."""
    return video.timing.to_frames(segments) + np.array([0, 1])
