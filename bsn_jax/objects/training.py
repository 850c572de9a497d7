"""Trains the object detector on annotated frames: the ranker, then the classifier."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from bsn_jax.errors import InputError
from bsn_jax.objects.config import ObjectsConfig
from bsn_jax.objects.crops import crop, training_boxes
from bsn_jax.objects.detector import Detector, RankerInput
from bsn_jax.objects.formats.stills import Still
from bsn_jax.objects.proposals.appearance import fit_projection
from bsn_jax.objects.proposals.training import MOST_OBJECTS, Sample, train_ranker
from bsn_jax.threads import map_ahead, usable_cores
from bsn_jax.training import hosts
from bsn_jax.training.fitting import Trainer
from bsn_jax.training.row_tables import SpilledRows
from bsn_jax.video.backbones.pretrained import load_resnet
from bsn_jax.video.backbones.resnet import normalise, stage_of
from bsn_jax.video.backbones.tuning import LabelledImages, fine_tune
from bsn_jax.video.decoding import Image, read_image

log = logging.getLogger(__name__)

_R = TypeVar("_R")
_PROJECTION_IMAGES = 64
_PROPOSALS = 20


def train(
    config: ObjectsConfig, stills: Sequence[Still], classes: tuple[str, ...], trainer: Trainer
) -> Detector:
    """The stills' truth has only these classes. Anything else in them is background."""
    detector = untrained(config, stills, classes)
    table, form = ranker_table(detector, stills)
    params = train_ranker(detector.ranker, table, form, trainer)
    detector = _with(detector, ranker=params)
    images = classifier_images(detector, stills, table, form, trainer.seed)
    del table
    return with_classifier(detector, images, trainer)


def checked_digest(still: Still) -> str:
    """Of an image and its truth, which have to fit each other."""
    image, truth = read_image(still.path), still.truth
    if still.size not in (None, size := _size(image)) or np.any(truth.corners[:, :2] >= size):
        raise InputError(
            f"{still.path} is {size[0]} × {size[1]} pixels, which does not fit its annotation. "
            "Was it scaled or turned after it was labelled?"
        )
    facts = truth.corners.tolist(), truth.labels.tolist(), truth.difficult.tolist()
    return hashlib.sha256(still.path.read_bytes() + repr(facts).encode()).hexdigest()


def untrained(config: ObjectsConfig, stills: Sequence[Still], classes: tuple[str, ...]) -> Detector:
    shape, backbone = hosts.on_first(lambda: load_resnet(config.backbone))
    detector = Detector(config, classes, shape, {"backbone": backbone})
    if not config.ranker.appearance:
        return detector
    some = stills[:: -(-len(stills) // _PROJECTION_IMAGES)]
    maps = (jax.device_get(detector.maps(read_image(still.path))) for still in some)
    return _with(detector, projection=hosts.on_first(lambda: fit_projection(maps)))


def ranker_table(detector: Detector, stills: Sequence[Still]) -> tuple[SpilledRows, Sample]:
    """Two rows for each still, itself and its mirror image; and one of the samples."""

    def samples(index: int) -> list[Sample]:
        image, truth = read_image(stills[index].path), stills[index].truth
        truth = truth.at(np.argsort(truth.difficult, kind="stable")[:MOST_OBJECTS])
        boxes, labels = np.zeros((MOST_OBJECTS, 4), np.float32), np.full(MOST_OBJECTS, -1, np.int32)
        boxes[: len(truth.labels)] = (truth.corners / np.tile(_size(image), 2)).clip(0, 1)
        labels[: len(truth.labels)] = [*map(detector.classes.index, truth.labels)]
        mirrored = np.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], axis=1)
        pairs = (image, boxes), (np.ascontiguousarray(image[:, ::-1]), mirrored)
        return [Sample(*detector.ranker_input(picture), own, labels) for picture, own in pairs]

    table = None
    for pair in _each("Described", samples, len(stills)):
        rows = np.concatenate([sample.as_row() for sample in pair])
        table = table or SpilledRows(rows.shape[1], np.float16)
        table.append(rows)
    assert table
    return table, pair[0]


def classifier_images(
    detector: Detector, stills: Sequence[Still], table: SpilledRows, form: Sample, seed: int
) -> LabelledImages:
    config, unpack = detector.config.classifier, jax.jit(form.like)

    def crops(index: int) -> list[tuple[Image, int]]:
        image, rng = read_image(stills[index].path), np.random.default_rng([seed, index])
        sample = unpack(table[np.array([[2 * index]])][0, 0])
        found = detector.propose(
            RankerInput(sample.appearance, sample.pool), _size(image), _PROPOSALS
        )
        boxes, labels = training_boxes(
            found.boxes, stills[index].truth, detector.classes, config, rng
        )
        pairs = zip(boxes, labels.tolist(), rng.choice([1, -1], len(boxes)), strict=True)
        return [(crop(image, box, config.size)[:, ::way], label) for box, label, way in pairs]

    images = LabelledImages(config.size, 3, len(detector.classes) + 1)
    for some in _each("Cropped", crops, len(stills)):
        images.videos += 1
        for pair in some:
            images.add(*pair)
    return images


def with_classifier(detector: Detector, images: LabelledImages, trainer: Trainer) -> Detector:
    config, backbone = detector.config.classifier.tuning, detector.params["backbone"]
    tuned = fine_tune("Classifier", detector.shape, backbone, images, normalise, config, trainer)
    own = {key: part for key, part in tuned["body"].items() if stage_of(key) >= config.first_stage}
    return _with(detector, classifier=tuned | {"body": own})


def _each(done: str, function: Callable[[int], _R], count: int) -> Iterator[_R]:
    for index, result in enumerate(map_ahead(function, range(count), usable_cores()), start=1):
        if index % max(count // 5, 100) == 0 or index == count:
            log.info("%s %d of %d images.", done, index, count)
        yield result


def _with(detector: Detector, **params: Any) -> Detector:
    return dataclasses.replace(detector, params=detector.params | params)


def _size(image: Image) -> tuple[int, int]:
    return image.shape[1], image.shape[0]
