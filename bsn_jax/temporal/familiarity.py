"""Tells footage that is unlike all of a training's, in which a model's events mean nothing."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.features.sources import FeatureSequence
from bsn_jax.data.results.result import Result

log = logging.getLogger(__name__)

_USUAL_QUANTILE, _MARGIN = 0.95, 1.5
_MAX_VIDEOS, _ROWS_PER_VIDEO = 64, 512
_UNFAMILIAR_SHARE = 0.1
"""The share of its score that such an event keeps. It is below any cut, but keeps the order."""


class Footage(NamedTuple):
    """What the pictures of the training videos look like to the encoder."""

    mean: tuple[float, ...]
    """The mean square of the first channels, which describe the picture and not its motion."""
    limit: float
    """The cosine distance from that mean beyond which a picture is unfamiliar."""

    @classmethod
    def of(cls, videos: Sequence[FeatureSequence], channels: int) -> "Footage":
        some = (video.values[:] for video in videos[:: len(videos) // _MAX_VIDEOS + 1])
        rows = np.concatenate(
            [part[:: len(part) // _ROWS_PER_VIDEO + 1, :channels] for part in some]
        )
        mean = np.square(rows).mean(axis=0)
        limit = _MARGIN * np.quantile(_distances(rows, mean), _USUAL_QUANTILE)
        return cls(tuple(mean.tolist()), float(limit))

    def doubted(self, video: FeatureSequence, events: Result, cut: float) -> Result:
        """Lowers the scores of the events whose pictures are unfamiliar, and applies the cut."""
        mean, is_unfamiliar = np.array(self.mean), np.zeros(len(events.scores), bool)
        for row, (start, end) in enumerate(video.timeline.to_snippets(events.segments)):
            first = int(np.clip(start, 0, len(video.values) - 1))
            rows = video.values[first : int(end) + 1][:, : len(mean)]
            is_unfamiliar[row] = _distances(rows, mean).mean() > self.limit
        scores = np.where(is_unfamiliar, _UNFAMILIAR_SHARE * events.scores, events.scores)
        if lost := int((scores < cut).sum()):
            log.warning(
                "%s looks unlike the training videos, so %d doubtful events in it are left out. "
                "`min_score=0` lists them. To find events in such footage, label some and train "
                "again.",
                video.id or "The video",
                lost,
            )
        return events._replace(scores=scores).at_least(cut)


def _distances(
    rows: Float[np.ndarray, "n channels"], mean: Float[np.ndarray, "channels"]
) -> Float[np.ndarray, "n"]:
    """Measures cosine distances between squares, which stress the channels of what is in view."""
    squares = np.square(rows)
    return 1 - squares @ mean / (np.linalg.norm(squares, axis=1) * np.linalg.norm(mean) + 1e-12)
