"""Joins the boxes of the key frames into tracks. Boxes are in pixels."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bsn_jax.media.decoding import Frame
from bsn_jax.media.images import Image
from bsn_jax.objects.config import TrackingConfig
from bsn_jax.objects.geometry import centres
from bsn_jax.objects.tracking.motion import Motion, kept
from bsn_jax.objects.tracking.tracker import Tracker
from bsn_jax.ops.overlap import iou

_LINK_IOU, _CLASS_LINK_IOU = 0.5, 0.2
"""A box can continue any track from the first overlap on, and one of its class from the second."""
_HIDDEN_WEIGHT = 0.5
"""A track that was seen at the last key frame has the better claim to a box."""
_POOLED_SHARE = 0.5


class KeyFrame(NamedTuple):
    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, "n classes"]
    refined: Float[np.ndarray, "followed 4"]
    """The boxes that the tracker brought here, as the detector's maps correct them."""


FrameDetector = Callable[[Image, Float[np.ndarray, "followed 4"]], KeyFrame]


@dataclasses.dataclass
class TrackedSpan:
    """The boxes of one key frame, in it and in the frames up to the next."""

    first: int
    tracks: Int[np.ndarray, "n"]
    scores: Float[np.ndarray, "n classes"]
    boxes: list[Float[np.ndarray, "n 4"]]
    motions: list[Motion] = dataclasses.field(default_factory=list)
    """Into each frame but the first, if the temporal filter is on."""


class _Sighting(NamedTuple):
    """The last key frame in which a track had a box."""

    seconds: float
    box: Float[np.ndarray, "4"]
    velocity: Float[np.ndarray, "2"]
    scores: Float[np.ndarray, "classes"]

    def expected(self, seconds: float) -> Float[np.ndarray, "4"]:
        return self.box + np.tile(self.velocity * (seconds - self.seconds), 2)


def follow(
    frames: Iterable[Frame],
    keys: set[int],
    cuts: set[int],
    detect_frame: FrameDetector,
    config: TrackingConfig,
) -> Iterator[list[TrackedSpan]]:
    """Yields each shot's spans. Track numbers run through the whole video."""
    shot: list[TrackedSpan] = []
    sightings: dict[int, _Sighting] = {}
    numbers, tracker = itertools.count(), None
    for index, frame in enumerate(frames):
        if index in cuts:
            yield shot
            shot, sightings, tracker = [], {}, None
        is_key = index in keys or not shot
        if not (tracker or is_key):
            continue  # With nothing to follow, the frame is not even converted.
        image, followed, motion = frame.rgb(None), np.empty((0, 4)), None
        if tracker and config.filter:
            followed, motion = tracker.update(image)
        elif tracker:
            followed = tracker.advance(image)
        if not is_key:
            shot[-1].boxes.append(followed)
            shot[-1].motions += [motion] if motion else []
            continue
        found = detect_frame(image, followed)
        columns: dict[int, int] = (
            {track: i for i, track in enumerate(shot[-1].tracks.tolist())} if tracker else {}
        )
        sightings = {
            track: seen
            for track, seen in sightings.items()
            if track in columns or frame.start - seen.seconds <= config.occlusion
        }
        tracks = _continued(found, sightings, columns, followed, frame.start)
        tracks[tracks < 0] = [next(numbers) for _ in tracks[tracks < 0]]
        for track, box, scores in zip(tracks.tolist(), found.boxes, found.scores, strict=True):
            if track in columns:
                _spread_correction(shot[-1], columns[track], box - followed[columns[track]], image)
            sightings[track] = _sighted(sightings.get(track), frame.start, box, scores)
        shot.append(TrackedSpan(index, tracks, found.scores, [found.boxes]))
        if not len(tracks) or index + 1 in cuts:
            tracker = None
        elif tracker:
            tracker.restart(found.boxes)
        else:
            tracker = Tracker(image, found.boxes, config.spring)
    yield shot


def track_means(shot: Sequence[TrackedSpan]) -> list[Float[np.ndarray, "n classes"]]:
    """For each box of each span, the mean scores of its whole track."""
    numbers, rows = np.unique(np.concatenate([part.tracks for part in shot]), return_inverse=True)
    scores = np.concatenate([part.scores for part in shot])
    sums = np.zeros((len(numbers), scores.shape[1]))
    np.add.at(sums, rows, scores)
    means = sums[rows] / np.bincount(rows)[rows, None]
    return np.split(means, np.cumsum([len(part.tracks) for part in shot])[:-1])


def pooled_scores(shot: Sequence[TrackedSpan]) -> list[Float[np.ndarray, "n classes"]]:
    """For each span, halfway between its own scores and their mean over the whole track."""
    pairs = zip(shot, track_means(shot), strict=True)
    return [part.scores + _POOLED_SHARE * (means - part.scores) for part, means in pairs]


def surviving(shot: Sequence[TrackedSpan], config: TrackingConfig) -> list[Bool[np.ndarray, "_ n"]]:
    """For each span, the boxes that pass the temporal filter. Those of key frames all do."""
    masks = [np.ones((len(part.boxes), len(part.tracks)), bool) for part in shot]
    pieces: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for part, mask in zip(shot, masks, strict=True):
        if config.filter and part.motions:
            motions = np.array(part.motions)
            for column, track in enumerate(part.tracks.tolist()):
                pieces.setdefault(track, []).append((mask[1:, column], motions[..., column]))
    for own in pieces.values():
        objectness, is_still = np.concatenate([motions for _, motions in own]).T
        passes = kept(Motion(objectness, is_still > 0), config.deviations)
        for view, _ in own:
            view[:], passes = passes[: len(view)], passes[len(view) :]
    return masks


def _continued(
    found: KeyFrame,
    sightings: dict[int, _Sighting],
    columns: dict[int, int],
    followed: Float[np.ndarray, "followed 4"],
    seconds: float,
) -> Int[np.ndarray, "n"]:
    """The track that each box continues, or −1. `columns` says which tracks were followed."""
    tracks = np.full(len(found.boxes), -1)
    if not (sightings and len(tracks)):
        return tracks
    # A hidden object may have gone on as before, or stayed where it was.
    guesses = np.array(
        [
            (followed[columns[track]], found.refined[columns[track]])
            if track in columns
            else (seen.expected(seconds), seen.box)
            for track, seen in sightings.items()
        ]
    )
    overlap = np.maximum(iou(found.boxes, guesses[:, 0]), iou(found.boxes, guesses[:, 1]))
    scores = np.array([seen.scores for seen in sightings.values()])
    is_alike = found.scores.argmax(axis=1)[:, None] == scores.argmax(axis=1)[None]
    weights = np.where(np.isin([*sightings], [*columns]), 1, _HIDDEN_WEIGHT)
    claims = overlap * weights[None] * (np.sqrt(found.scores) @ np.sqrt(scores).T + 1e-9)
    claims[overlap < np.where(is_alike, _CLASS_LINK_IOU, _LINK_IOU)] = 0
    numbers = [*sightings]
    while claims.any():
        row, column = np.unravel_index(claims.argmax(), claims.shape)
        tracks[row], claims[row], claims[:, column] = numbers[column], 0, 0
    return tracks


def _sighted(
    last: _Sighting | None, seconds: float, box: np.ndarray, scores: np.ndarray
) -> _Sighting:
    if not last or seconds <= last.seconds:
        return _Sighting(seconds, box, np.zeros(2), scores)
    velocity = (centres(box) - centres(last.box)) / (seconds - last.seconds)
    # An object that is half hidden seems to slow down, so the earlier speed counts too.
    return _Sighting(
        seconds, box, (velocity + last.velocity) / 2 if last.velocity.any() else velocity, scores
    )


def _spread_correction(
    span: TrackedSpan, column: int, error: Float[np.ndarray, "4"], image: Image
) -> None:
    """The tracker's error at a key frame is taken to have grown evenly since the one before."""
    frame = np.tile(image.shape[1::-1], 2)
    for index, boxes in enumerate(span.boxes):
        box = (boxes[column] + error * index / len(span.boxes)).clip(0, frame)
        boxes[column] = *box[:2], *np.maximum(box[:2], box[2:])
