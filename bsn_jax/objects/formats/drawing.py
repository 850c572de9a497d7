"""Writes a copy of a video or an image, with its boxes drawn."""

import cv2
import numpy as np

from bsn_jax.data.boxes import Boxes
from bsn_jax.data.files import AnyPath, replacing
from bsn_jax.data.ids import file_name
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import read_frames
from bsn_jax.media.images import Image
from bsn_jax.media.writing import video_writer

_COLOURS = [
    (230, 60, 50),
    (30, 120, 230),
    (20, 150, 80),
    (160, 80, 200),
    (220, 130, 0),
    (0, 150, 160),
]


def drawn_file(folder: AnyPath, name: str, clip: Clip) -> AnyPath:
    """Returns the path for the drawn copy of a video or an image."""
    return folder / f"{file_name(name)}.{'jpg' if len(clip.images()) == 1 else 'mp4'}"


def write_drawn(path: AnyPath, clip: Clip, boxes: Boxes) -> None:
    """Writes an image, or a video without sound."""
    by_frame, nothing = boxes.by(boxes.frames), Boxes.of([])
    frames = enumerate(read_frames(clip))
    pairs = ((frame, drawn(frame.rgb(None), by_frame.get(i, nothing))) for i, frame in frames)
    if path.suffix == ".jpg":
        with replacing(path) as scratch:
            scratch.write_bytes(cv2.imencode(".jpg", next(pairs)[1][..., ::-1])[1].tobytes())
        return
    with video_writer(path) as write:
        for frame, image in pairs:
            write(image, frame.start, frame.end, frame.pixel_aspect)


def drawn(image: Image, boxes: Boxes) -> Image:
    """Draws the boxes on a copy of the image. A track keeps its colour, and the best is on top."""
    image, line = image.copy(), max(round(max(image.shape[:2]) / 400), 1)
    for row in np.argsort(boxes.scores):
        x0, y0, x1, y1 = boxes.corners[row].round().astype(int).tolist()
        colour = _COLOURS[boxes.tracks[row] % len(_COLOURS)]
        text = f"{boxes.labels[row]} {boxes.scores[row]:.2f}".strip()
        font = (cv2.FONT_HERSHEY_SIMPLEX, 0.3 * line)
        (width, height), below = cv2.getTextSize(text, *font, 1)
        cv2.rectangle(image, (x0, y0), (x1 - 1, y1 - 1), colour, line)
        cv2.rectangle(image, (x0, y0), (x0 + width + 2 * line, y0 + height + below), colour, -1)
        cv2.putText(image, text, (x0 + line, y0 + height), *font, (255, 255, 255), 1, cv2.LINE_AA)
    return image
