"""Joins the boxes of the key frames into tracks. Boxes are in pixels."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.geometry import centres
from bsn_jax.objects.tracking.following import Arrival, FollowedSpan
from bsn_jax.objects.tracking.motion import Motion, kept
from bsn_jax.ops.overlap import iou

_LINK_IOU, _CLASS_LINK_IOU = 0.5, 0.2
"""A box can continue any track from the first overlap on, and one of its class from the second."""
_HIDDEN_WEIGHT = 0.5
"""A track that was seen at the last key frame has the better claim to a box."""
_POOLED_SHARE = 0.5


@dataclasses.dataclass
class TrackedSpan:
    """A `FollowedSpan` whose boxes have their track numbers."""

    first: int
    tracks: Int[np.ndarray, "n"]
    scores: Float[np.ndarray, "n classes"]
    boxes: list[Float[np.ndarray, "n 4"]]
    motions: list[Motion] = dataclasses.field(default_factory=list)


class _Sighting(NamedTuple):
    """The last key frame in which a track had a box."""

    seconds: float
    box: Float[np.ndarray, "4"]
    velocity: Float[np.ndarray, "2"]
    scores: Float[np.ndarray, "classes"]

    def expected(self, seconds: float) -> Float[np.ndarray, "4"]:
        return self.box + np.tile(self.velocity * (seconds - self.seconds), 2)


def link(spans: Iterable[FollowedSpan], config: TrackingConfig) -> Iterator[list[TrackedSpan]]:
    """Gives every box a track, and yields each shot's spans. No two shots share a track number."""
    shot: list[TrackedSpan] = []
    sightings: dict[int, _Sighting] = {}
    numbers = itertools.count()
    for span in spans:
        if span.starts_shot and shot:
            yield shot
            shot, sightings = [], {}
        followed = shot[-1].tracks.tolist() if span.arrival else []
        columns = {track: column for column, track in enumerate(followed)}
        sightings = {
            track: seen
            for track, seen in sightings.items()
            if track in columns or span.seconds - seen.seconds <= config.occlusion
        }
        tracks = _continued_tracks(span, sightings, columns)
        tracks[tracks < 0] = [next(numbers) for _ in tracks[tracks < 0]]
        for track, box, scores in zip(tracks.tolist(), span.boxes[0], span.scores, strict=True):
            if span.arrival and track in columns:
                _spread_correction(shot[-1], columns[track], box, span.arrival)
            sightings[track] = _sighted(sightings.get(track), span.seconds, box, scores)
        shot.append(TrackedSpan(span.first, tracks, span.scores, span.boxes, span.motions))
    yield shot


def track_means(shot: Sequence[TrackedSpan]) -> list[Float[np.ndarray, "n classes"]]:
    """Returns, for each box of each span, the mean scores of its whole track."""
    numbers, rows = np.unique(np.concatenate([span.tracks for span in shot]), return_inverse=True)
    scores = np.concatenate([span.scores for span in shot])
    sums = np.zeros((len(numbers), scores.shape[1]))
    np.add.at(sums, rows, scores)
    means = sums[rows] / np.bincount(rows)[rows, None]
    return np.split(means, np.cumsum([len(span.tracks) for span in shot])[:-1])


def pooled_scores(shot: Sequence[TrackedSpan]) -> list[Float[np.ndarray, "n classes"]]:
    """Returns each span's scores, moved halfway to their mean over the whole track."""
    pairs = zip(shot, track_means(shot), strict=True)
    return [span.scores + _POOLED_SHARE * (means - span.scores) for span, means in pairs]


def surviving(shot: Sequence[TrackedSpan], config: TrackingConfig) -> list[Bool[np.ndarray, "_ n"]]:
    """Marks the boxes of each span that pass the temporal filter. In a key frame, all do."""
    masks = [np.ones((len(span.boxes), len(span.tracks)), bool) for span in shot]
    pieces: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for span, mask in zip(shot, masks, strict=True):
        if config.filter and span.motions:
            motions = np.array(span.motions)
            for column, track in enumerate(span.tracks.tolist()):
                pieces.setdefault(track, []).append((mask[1:, column], motions[..., column]))
    for track_pieces in pieces.values():
        objectness, is_still = np.concatenate([motions for _, motions in track_pieces]).T
        passes = kept(Motion(objectness, is_still > 0), config.deviations)
        for view, _ in track_pieces:
            view[:], passes = passes[: len(view)], passes[len(view) :]
    return masks


def _continued_tracks(
    span: FollowedSpan, sightings: dict[int, _Sighting], columns: dict[int, int]
) -> Int[np.ndarray, "n"]:
    """Returns the track that each box of a key frame continues, or −1.

    `columns` has the place in the span's `arrival` of each track that the tracker followed here.
    """
    boxes, arrival, tracks = span.boxes[0], span.arrival, np.full(len(span.scores), -1)
    if not (sightings and len(tracks)):
        return tracks
    # A hidden object may have gone on as before, or stayed where it was.
    guesses = np.array(
        [
            (arrival.tracked[columns[track]], arrival.refined[columns[track]])
            if arrival and track in columns
            else (seen.expected(span.seconds), seen.box)
            for track, seen in sightings.items()
        ]
    )
    overlap = np.maximum(iou(boxes, guesses[:, 0]), iou(boxes, guesses[:, 1]))
    scores = np.array([seen.scores for seen in sightings.values()])
    is_alike = span.scores.argmax(axis=1)[:, None] == scores.argmax(axis=1)[None]
    weights = np.where(np.isin([*sightings], [*columns]), 1, _HIDDEN_WEIGHT)
    claims = overlap * weights[None] * (np.sqrt(span.scores) @ np.sqrt(scores).T + 1e-9)
    claims[overlap < np.where(is_alike, _CLASS_LINK_IOU, _LINK_IOU)] = 0
    numbers = [*sightings]
    while claims.any():
        row, column = np.unravel_index(claims.argmax(), claims.shape)
        tracks[row], claims[row], claims[:, column] = numbers[column], 0, 0
    return tracks


def _sighted(
    last: _Sighting | None,
    seconds: float,
    box: Float[np.ndarray, "4"],
    scores: Float[np.ndarray, "classes"],
) -> _Sighting:
    """Records where a track is now, and estimates its velocity from its last sighting."""
    if not last or seconds <= last.seconds:
        return _Sighting(seconds, box, np.zeros(2), scores)
    velocity = (centres(box) - centres(last.box)) / (seconds - last.seconds)
    # An object that is half hidden seems to slow down, so the earlier speed counts too.
    if last.velocity.any():
        velocity = (velocity + last.velocity) / 2
    return _Sighting(seconds, box, velocity, scores)


def _spread_correction(
    span: TrackedSpan, column: int, detected: Float[np.ndarray, "4"], arrival: Arrival
) -> None:
    """Corrects a span as if the tracker's error at the next key frame had grown evenly."""
    error = detected - arrival.tracked[column]
    for index, boxes in enumerate(span.boxes):
        box = (boxes[column] + error * index / len(span.boxes)).clip(0, arrival.scale)
        boxes[column] = *box[:2], *np.maximum(box[:2], box[2:])
