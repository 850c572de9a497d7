"""Objects as events: the segments of time in which each class is in view."""

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.videos import Video
from bsn_jax.data.boxes import Boxes
from bsn_jax.data.timing import Timing


def in_view(
    name: str, boxes: Boxes, times: Float[np.ndarray, "frames 2"], longest_gap: float
) -> Video:
    """Turns one video's boxes into the segments in which each class is in view.

    A segment's score is the mean, over its frames, of the best box's score. A gap of up to
    `longest_gap` seconds is closed if a track goes on through it.
    """
    rows = []
    for label, of_class in boxes.by(boxes.labels).items():
        best = np.full(len(times), -np.inf)
        np.maximum.at(best, of_class.frames, of_class.scores)
        is_there = np.isfinite(best)
        for track in of_class.by(of_class.tracks).values():
            frames = np.unique(track.frames)
            for gap in np.flatnonzero(np.diff(frames) > 1):
                before, after = frames[gap : gap + 2]
                is_there[before:after] |= times[after, 0] - times[before, 1] <= longest_gap
        for first, end in np.flatnonzero(np.diff(is_there, prepend=0, append=0)).reshape(-1, 2):
            scores = best[first:end]
            score = scores[np.isfinite(scores)].mean()
            rows.append((times[first, 0], times[end - 1, 1], score, label))
    rows.sort()
    numbers = np.array([row[:3] for row in rows]).reshape(-1, 3)
    labels = tuple(row[3] for row in rows)
    return Video(name, None, Timing(float(times[-1, 1])), numbers[:, :2], labels, numbers[:, 2])
