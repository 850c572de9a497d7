"""What the classifier sees of a box, and which boxes it learns from."""

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from bsn_jax.data.boxes import Boxes
from bsn_jax.media.images import Image, resized
from bsn_jax.objects.config import ClassifierConfig
from bsn_jax.objects.geometry import around, centres, sizes
from bsn_jax.ops.overlap import iou

_CONTEXT = 1.2
_GREY = 124, 116, 104


def crop(image: Image, box: Float[np.ndarray, "4"], size: int) -> UInt8[np.ndarray, "size size 3"]:
    """The box and a margin, squashed to a square. Beyond the image, it is grey."""
    frame = np.tile(image.shape[1::-1], 2)
    box = box.clip(0, frame)
    wanted = around(centres(box), np.maximum(_CONTEXT * sizes(box), 4)).round().astype(int)
    x0, y0, x1, y1 = inside = wanted.clip(0, frame)
    left, top, right, bottom = abs(wanted - inside).tolist()
    part = image[y0:y1, x0:x1]
    padded = cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=_GREY)
    return resized(padded, (size, size))


def training_boxes(
    proposals: Float[np.ndarray, "n 4"],
    truth: Boxes,
    classes: tuple[str, ...],
    config: ClassifierConfig,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "m 4"], Int[np.ndarray, "m"]]:
    """Positives, the true boxes among them, and then negatives. The background is class 0."""
    easy = truth.at(~truth.difficult)
    boxes = np.concatenate([easy.corners, proposals])
    overlap = iou(boxes, easy.corners)
    positives = np.flatnonzero(overlap.max(axis=1, initial=0) > config.positive_iou)
    labels = [classes.index(easy.labels[overlap[row].argmax()]) + 1 for row in positives]
    nearest = iou(boxes, truth.corners).max(axis=1, initial=0)
    negatives = np.flatnonzero(nearest < min(config.negative_iou, config.positive_iou))
    negatives = negatives if config.hard_negatives else rng.permutation(negatives)
    negatives = negatives[: config.negatives]
    return boxes[[*positives, *negatives]], np.array(labels + [0] * len(negatives), int)
