"""The second network of the `paper` recipe: a ResNet, tuned to label a crop of each box."""

from collections.abc import Sequence

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from bsn_jax.data.boxes import Boxes
from bsn_jax.encoders.backbones import resnet
from bsn_jax.encoders.backbones.backbone import normalise
from bsn_jax.encoders.backbones.tuning import LabelledImages, fine_tune
from bsn_jax.encoders.config import Precision
from bsn_jax.errors import InputError
from bsn_jax.media.images import Image, resized
from bsn_jax.objects.config import ClassifierConfig
from bsn_jax.objects.geometry import around, centres, corner_scale, sizes
from bsn_jax.objects.programs import Program, crops_per_batch, stacked
from bsn_jax.objects.proposals.appearance import Shape
from bsn_jax.objects.proposals.ranker import Weights
from bsn_jax.ops.overlap import iou
from bsn_jax.training.fitting import Trainer

_CONTEXT = 1.2
_GREY = 124, 116, 104


def crop(image: Image, box: Float[np.ndarray, "4"], size: int) -> UInt8[np.ndarray, "size size 3"]:
    """Cuts out the box with a margin, and squashes it to a square. Beyond the image it is grey."""
    frame = corner_scale(image)
    box = box.clip(0, frame)
    wanted = around(centres(box), np.maximum(_CONTEXT * sizes(box), 4)).round().astype(int)
    x0, y0, x1, y1 = inside = wanted.clip(0, frame)
    left, top, right, bottom = abs(wanted - inside).tolist()
    part = image[y0:y1, x0:x1]
    padded = cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=_GREY)
    return resized(padded, (size, size))


def classify(
    shape: Shape,
    variables: Weights,
    images: Sequence[Image],
    boxes: Sequence[Float[np.ndarray, "_ 4"]],
    size: int,
) -> list[Float[np.ndarray, "_ classes"]]:
    """Returns each image's class probabilities for its boxes. The background has the remainder."""
    places = [(image, box) for image, rows in zip(images, boxes, strict=True) for box in rows]
    batch, outputs = crops_per_batch(), []
    for first in range(0, len(places), batch):
        crops = [crop(image, box, size) for image, box in places[first : first + batch]]
        outputs.append(_probabilities(as_resnet(shape), variables, stacked(crops, batch)))
    probabilities = np.concatenate(jax.device_get(outputs))[:, 1:]
    return np.split(probabilities, np.cumsum([len(rows) for rows in boxes]))[:-1]


def for_inference(backbone: Weights, params: Weights, precision: Precision) -> Weights:
    """Lays the tuned stages over the frozen backbone's variables, for `classify`."""
    tuned = resnet.for_inference(params["body"], precision)
    return params | {"body": {kind: layers | tuned[kind] for kind, layers in backbone.items()}}


def as_resnet(shape: Shape) -> resnet.Shape:
    """Refuses a backbone that cannot be tuned into a classifier."""
    if not isinstance(shape, resnet.Shape):
        raise InputError("The classifier needs a ResNet. Add backbone=timm/resnet50.a1_in1k.")
    return shape


def untrained_params(
    shape: Shape, backbone: Weights, classes: int, config: ClassifierConfig
) -> Weights:
    """Returns weights in the shapes that `train_classifier` gives."""
    head = resnet.new_head(as_resnet(shape), classes + 1)
    return {"body": _tuned_stages(backbone, config), "head": head}


def train_classifier(
    shape: Shape,
    backbone: Weights,
    crops: LabelledImages,
    config: ClassifierConfig,
    trainer: Trainer,
) -> Weights:
    """Fine-tunes the backbone on the crops, and returns only the weights that changed."""
    network = as_resnet(shape)
    tuned = fine_tune("Classifier", network, backbone, crops, normalise, config.tuning, trainer)
    return tuned | {"body": _tuned_stages(tuned["body"], config)}


def training_boxes(
    proposals: Float[np.ndarray, "n 4"],
    truth: Boxes,
    classes: tuple[str, ...],
    config: ClassifierConfig,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "m 4"], Int[np.ndarray, "m"]]:
    """Chooses the boxes to learn from, and their classes. The background is class 0.

    The positives come first and include the true boxes, and the negatives follow.
    """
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


def _tuned_stages(body: Weights, config: ClassifierConfig) -> Weights:
    first = config.tuning.first_stage
    return {key: layer for key, layer in body.items() if resnet.stage_of(key) >= first}


def _class_probabilities(
    shape: resnet.Shape, variables: Weights, crops: UInt8[Array | np.ndarray, "n size size 3"]
) -> Float[Array, "n classes"]:
    x = normalise(jnp.asarray(crops))
    return jax.nn.softmax(resnet.class_logits(shape, variables["body"], variables["head"], x))


_probabilities = Program(_class_probabilities, (0,), runs_long=True)
