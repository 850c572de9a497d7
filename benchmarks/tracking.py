"""SPOT beside OpenCV's KCF and CSRT, on the real clips."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import Row, seconds, warm
from benchmarks.workload import Workload
from bsn_jax.data.boxes import read_boxes
from bsn_jax.media.clips import Clip
from bsn_jax.ops.overlap import iou

_BOXES, _TIMED_FRAMES = 20, 11
Track = Callable[[list[np.ndarray], np.ndarray], np.ndarray]
"""Takes images and the boxes in the first, and returns the boxes in each later image."""


def tracking(work: Workload) -> list[Row]:
    if not work.data:
        return []
    import cv2

    from bsn_jax.objects.proposals.pool import edge_boxes

    trackers: dict[str, Track] = {
        "SPOT": _spot,
        "KCF": _opencv(cv2.TrackerKCF),
        "CSRT": _opencv(cv2.TrackerCSRT),
    }
    overlaps: dict[str, list[float]] = {name: [] for name in trackers}
    ours = other = 0.0
    for _, images, truth in annotated_clips(work.data):
        for name, track in trackers.items():
            overlaps[name].append(np.diag(iou(track(images, truth[:1])[:, 0], truth[1:])).mean())
        boxes = edge_boxes(images[0], _BOXES)[0] * np.tile(images[0].shape[1::-1], 2)
        ours += warm(lambda: _spot(images[:_TIMED_FRAMES], boxes))[0]  # noqa: B023 (called at once)
        other += seconds(lambda: trackers["CSRT"](images[:_TIMED_FRAMES], boxes))  # noqa: B023
    frames = _TIMED_FRAMES * len(overlaps["SPOT"])
    what = f"Tracking {_BOXES} boxes, a frame, against {_BOXES} CSRT trackers"
    rows = [Row(what, f"{other / ours:.0f}×", ours / frames, other / frames)]
    for name, by_clip in overlaps.items():
        each = " ".join(f"{value:.2f}" for value in by_clip)
        rows.append(
            Row(f"Mean IoU of {name}, from the true first box", f"{np.mean(by_clip):.3f}: {each}")
        )
    return rows


def annotated_clips(data: Path) -> Iterator[tuple[str, list[np.ndarray], np.ndarray]]:
    """Yields each clip's name, its frames, and the true box in each frame."""
    from bsn_jax.media.decoding import read_frames

    for name, truth in read_boxes(data / "clips/boxes.csv").items():
        images = [frame.rgb(None) for frame in read_frames(Clip(data / f"clips/{name}.mp4"))]
        yield name, images, truth.corners[np.argsort(truth.frames)]


def _spot(images: list[np.ndarray], boxes: np.ndarray) -> np.ndarray:
    from bsn_jax.objects.tracking.tracker import Tracker

    tracker = Tracker(images[0], boxes)
    for image in images[1:]:
        tracker.send(image)
    return np.array([frame.boxes for frame in tracker.receive()])


def _opencv(kind: Any) -> Track:
    """Wraps one of OpenCV's trackers. When it reports a loss, its last box is kept."""

    def track(images: list[np.ndarray], boxes: np.ndarray) -> np.ndarray:
        first, *others = (np.ascontiguousarray(image[..., ::-1]) for image in images)
        found = np.empty((len(others), len(boxes), 4))
        for column, box in enumerate(boxes):
            x0, y0, x1, y1 = box.round().astype(int).tolist()
            (tracker := kind.create()).init(first, (x0, y0, x1 - x0, y1 - y0))
            for row, image in enumerate(others):
                has_it, (x, y, width, height) = tracker.update(image)
                found[row, column] = box = (x, y, x + width, y + height) if has_it else box
        return found.clip(0, np.tile(first.shape[1::-1], 2))

    return track
