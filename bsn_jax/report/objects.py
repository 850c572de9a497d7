"""Objects' boxes in seconds: their tracks for the timeline, and their places in the picture."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.boxes import Boxes
from bsn_jax.data.results.result import Result
from bsn_jax.data.timing import Timing
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip


class Objects(NamedTuple):
    tracks: Result
    boxes: Result
    """Each box has the span of time for which it is shown."""
    corners: Float[np.ndarray, "n 4"] | None
    """The corners are shares of the picture's sides, or None without a picture."""


def timed_objects(name: str, boxes: Boxes, clip: Clip | None, timing: Timing) -> Objects:
    corners = None
    if clip:
        from bsn_jax.media.decoding import read_frames, with_rate

        edges: list[tuple[float, float]] = []
        for frame in read_frames(with_rate(clip, timing)):
            if not edges:
                corners = boxes.corners / np.tile(frame.rgb(None).shape[1::-1], 2)
            edges.append((frame.start, frame.end))
        if boxes.frames.max() >= len(edges):
            raise InputError(f"{clip.path} has {len(edges)} frames, but its boxes go further.")
        times = np.array(edges)[boxes.frames]
    elif timing.fps:
        times = np.array([timing.frame_span(frame) for frame in boxes.frames.tolist()])
    else:
        raise InputError(f"Boxes count frames, so {name!r} needs its file in `videos=`, or `fps=`.")
    return Objects(_tracks(boxes, times), Result(times, boxes.scores, (*boxes.labels,)), corners)


def _tracks(boxes: Boxes, times: Float[np.ndarray, "n 2"]) -> Result:
    """Spans each track from its first frame to its last, under its best label.

    A box of track −1 belongs to no track.
    """
    numbered = boxes._replace(frames=np.arange(len(times)))
    is_alone = (boxes.tracks < 0) | (np.diff(np.sort(boxes.tracks)) > 0).all()
    parts = [Result(times[is_alone], boxes.scores[is_alone], (*boxes.labels[is_alone],))]
    joined = numbered.at(~is_alone)
    for track in joined.by(joined.tracks).values():
        label = max(track.by(track.labels).items(), key=lambda pair: pair[1].scores.sum())[0]
        span = [[times[track.frames].min(), times[track.frames].max()]]
        score = track.scores[track.labels == label].mean(keepdims=True)
        parts.append(Result(np.array(span), score, (label,)))
    return Result.joined(parts).best()
