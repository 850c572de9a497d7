"""Trains the object detector on annotated frames: the ranker, any classifier, and the cut."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from bsn_jax.data.boxes import Still, of_classes, selected_classes
from bsn_jax.data.files import MAX_IMAGE_BYTES, PathName, optional_path, read_bytes
from bsn_jax.encoders.backbones.backbone import normalise
from bsn_jax.encoders.backbones.pretrained import load_backbone
from bsn_jax.encoders.backbones.resnet import Shape, stage_of
from bsn_jax.encoders.backbones.tuning import LabelledImages, fine_tune
from bsn_jax.errors import InputError
from bsn_jax.media.images import Image, read_image
from bsn_jax.metrics.scores import Scores
from bsn_jax.objects import runs
from bsn_jax.objects.calibration import calibrated, held_out
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.objects.crops import crop, training_boxes
from bsn_jax.objects.detector import Detector
from bsn_jax.objects.evaluation import score_boxes
from bsn_jax.objects.formats.image_sets import ImageSet
from bsn_jax.objects.inference import find_all_objects
from bsn_jax.objects.proposals.appearance import fit_projection
from bsn_jax.objects.proposals.training import MOST_OBJECTS, Sample, train_ranker
from bsn_jax.progress import Progress
from bsn_jax.threads import map_ahead, usable_cores
from bsn_jax.training import hosts
from bsn_jax.training.fitting import Trainer
from bsn_jax.training.row_tables import SpilledRows
from bsn_jax.training.run import Run

log = logging.getLogger(__name__)

_R = TypeVar("_R")
_PROJECTION_IMAGES = 64
_PROPOSALS = 20


def train(
    images: ImageSet,
    config: str | ObjectsConfig = "default",
    *,
    seed: int = 0,
    workdir: PathName | None = None,
    **options: Any,
) -> Detector:
    """Trains an object detector.

    Args:
        images: The annotated frames.
        config: A recipe, or its name.
        seed: It decides all random choices.
        workdir: A run folder for the checkpoints, the logs and the detector. The same call then
            continues where it stopped.
        **options: The other keywords of `train_and_evaluate`, such as `classes`.
    """
    return train_and_evaluate(images, None, config, seed=seed, workdir=workdir, **options)[0]


def train_and_evaluate(
    images: ImageSet,
    scored: ImageSet | None,
    config: str | ObjectsConfig = "default",
    *,
    classes: Iterable[str] = (),
    seed: int = 0,
    workdir: PathName | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float = 60,
) -> tuple[Detector, Scores | None]:
    """Trains on some images and scores on others, as `bsn objects train` does.

    Args:
        images: The annotated frames to train on.
        scored: Those to score on, if any. `ImageSet.open_split` gives both.
        config: A recipe, or its name.
        classes: The classes to find. All else is background. By default, all that are annotated.
        seed: It decides all random choices.
        workdir: As in `train`.
        overwrite: Whether to replace another run in that folder. The same run always continues.
        checkpoint_seconds: The time from one checkpoint to the next.
    """
    recipe, names = get_config(config), selected_classes((s.truth for s in images.stills), classes)
    stills = [still._replace(truth=of_classes(still.truth, names)) for still in images.stills]
    truth = (
        {(s.video, s.frame): of_classes(s.truth, names) for s in scored.stills} if scored else {}
    )
    if scored and all(boxes.difficult.all() for boxes in truth.values()):
        log.info("The other subset has no objects of these classes, so there will be no score.")
        scored = None
    settings = {"takes": "images", "classes": names} | recipe.flat()
    trainer = Trainer(seed, checkpoint_seconds)
    with Run(optional_path(workdir), settings, trainer, overwrite) as run:
        digest = hashlib.sha256("".join(hosts.spread(_checked_digest, stills)).encode()).hexdigest()
        detector = run.trained(
            digest, lambda: _fit(recipe, stills, names, trainer), runs.write, runs.load_detector
        )
        if not scored:
            return detector, None
        likely, ranked = (
            score_boxes(
                truth, find_all_objects(detector, scored, ranked=ranked, skip_bad=True), names
            )
            for ranked in (False, True)
        )
        note = "precision, recall and F1 are of the likely boxes, and the rest of the ranked list"
        figures = ranked.figures | {key: likely[key] for key in ("precision", "recall", "F1")}
        run.record(scores := Scores(figures, [*ranked.notes, note]))
        return detector, scores


def _fit(
    config: ObjectsConfig, stills: Sequence[Still], classes: tuple[str, ...], trainer: Trainer
) -> Detector:
    stills, unseen = held_out(stills, trainer.seed)
    detector = untrained(config, stills, classes)
    table, form = ranker_table(detector, stills)
    detector = _with(detector, ranker=train_ranker(detector.ranker, table, form, trainer))
    if config.classifier.enabled:
        images = classifier_images(detector, stills, table, form, trainer.seed)
        del table
        detector = with_classifier(detector, images, trainer)
    return calibrated(detector, unseen)


def _checked_digest(still: Still) -> str:
    """Of an image and its truth, which have to fit each other."""
    image, truth = read_image(still.image), still.truth
    name = still.video if isinstance(still.image, np.ndarray) else still.image
    if still.size not in (None, size := _size(image)) or np.any(truth.corners[:, :2] >= size):
        raise InputError(
            f"{name} is {size[0]} × {size[1]} pixels, which does not fit its annotation. "
            "Was it scaled or turned after it was labelled?"
        )
    facts = truth.corners.tolist(), truth.labels.tolist(), truth.difficult.tolist()
    content = (
        image.tobytes()
        if isinstance(still.image, np.ndarray)
        else read_bytes(still.image, MAX_IMAGE_BYTES)
    )
    return hashlib.sha256(content + repr(facts).encode()).hexdigest()


def untrained(config: ObjectsConfig, stills: Sequence[Still], classes: tuple[str, ...]) -> Detector:
    shape, backbone = hosts.on_first(lambda: load_backbone(config.backbone))
    if config.classifier.enabled and not isinstance(shape, Shape):
        raise InputError("The classifier needs a ResNet. Add backbone=timm/resnet50.a1_in1k.")
    detector = Detector(config, classes, shape, {"backbone": backbone})
    if not (config.ranker.appearance and isinstance(shape, Shape)):
        return detector
    some = stills[:: -(-len(stills) // _PROJECTION_IMAGES)]
    maps = (jax.device_get(detector.resnet_maps(read_image(still.image))) for still in some)
    return _with(detector, projection=hosts.on_first(lambda: fit_projection(maps)))


def ranker_table(detector: Detector, stills: Sequence[Still]) -> tuple[SpilledRows, Sample]:
    """Two rows for each still, itself and its mirror image; and one of the samples."""

    def samples(index: int) -> list[Sample]:
        image, truth = read_image(stills[index].image), stills[index].truth
        truth = truth.at(np.argsort(truth.difficult, kind="stable")[:MOST_OBJECTS])
        boxes, labels = np.zeros((MOST_OBJECTS, 4), np.float32), np.full(MOST_OBJECTS, -1, np.int32)
        boxes[: len(truth.labels)] = (truth.corners / np.tile(_size(image), 2)).clip(0, 1)
        labels[: len(truth.labels)] = [*map(detector.classes.index, truth.labels)]
        mirrored = np.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], axis=1)
        pairs = (image, boxes), (np.ascontiguousarray(image[:, ::-1]), mirrored)
        return [Sample(detector.ranker_input(picture), own, labels) for picture, own in pairs]

    table = None
    for pair in _each("Describing", samples, len(stills)):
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
        image, rng = read_image(stills[index].image), np.random.default_rng([seed, index])
        sample = unpack(table[np.array([[2 * index]])][0, 0])
        found = detector.propose(sample.inputs, _size(image), _PROPOSALS)
        boxes, labels = training_boxes(
            found.boxes, stills[index].truth, detector.classes, config, rng
        )
        pairs = zip(boxes, labels.tolist(), rng.choice([1, -1], len(boxes)), strict=True)
        return [(crop(image, box, config.size)[:, ::way], label) for box, label, way in pairs]

    images = LabelledImages(config.size, 3, len(detector.classes) + 1)
    for some in _each("Cropping", crops, len(stills)):
        images.videos += 1
        for pair in some:
            images.add(*pair)
    return images


def with_classifier(detector: Detector, images: LabelledImages, trainer: Trainer) -> Detector:
    assert isinstance(detector.shape, Shape)
    config, backbone = detector.config.classifier.tuning, detector.params["backbone"]
    tuned = fine_tune("Classifier", detector.shape, backbone, images, normalise, config, trainer)
    own = {key: part for key, part in tuned["body"].items() if stage_of(key) >= config.first_stage}
    return _with(detector, classifier=tuned | {"body": own})


def _each(work: str, function: Callable[[int], _R], count: int) -> Iterator[_R]:
    with Progress(work, count, "images") as progress:
        for done, result in enumerate(map_ahead(function, range(count), usable_cores()), start=1):
            progress.update(done)
            yield result


def _with(detector: Detector, **params: Any) -> Detector:
    return dataclasses.replace(detector, params=detector.params | params)


def _size(image: Image) -> tuple[int, int]:
    return image.shape[1], image.shape[0]
