"""Trains the object detector on annotated frames: the ranker, any classifier, and the cut."""

import dataclasses
import hashlib
import itertools
import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from bsn_jax.data.boxes import Boxes, Still, of_classes, selected_classes
from bsn_jax.data.files import MAX_IMAGE_BYTES, PathName, optional_path, read_bytes
from bsn_jax.encoders.backbones.pretrained import load_backbone
from bsn_jax.encoders.backbones.tuning import LabelledImages
from bsn_jax.errors import InputError
from bsn_jax.media.images import Image, read_image, resized
from bsn_jax.metrics.scores import Scores
from bsn_jax.objects import classifier
from bsn_jax.objects.calibration import calibrated, held_out
from bsn_jax.objects.config import ObjectsConfig, get_config
from bsn_jax.objects.detector import Detector, RankedBoxes, write_detector
from bsn_jax.objects.evaluation import score_boxes
from bsn_jax.objects.formats.image_sets import ImageSet
from bsn_jax.objects.geometry import corner_scale
from bsn_jax.objects.loading import load_detector
from bsn_jax.objects.many_videos import find_all_objects
from bsn_jax.objects.programs import images_per_batch
from bsn_jax.objects.proposals.appearance import Projection, fit_projection, needs_projection
from bsn_jax.objects.proposals.ranker import Weights
from bsn_jax.objects.proposals.training import MAX_OBJECTS, Sample, train_ranker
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
_MAX_THREADS = 16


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
        scored: The frames to score on, if any. `ImageSet.open_split` gives both.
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
            digest, lambda: _fit(recipe, stills, names, trainer), write_detector, load_detector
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
    """Trains the ranker and any classifier, and calibrates them on images that were held out."""
    stills, unseen = held_out(stills, trainer.seed)
    detector = _untrained(config, stills, classes)
    table, form = _ranker_table(detector, stills)
    detector = _with_params(detector, ranker=train_ranker(detector.ranker, table, form, trainer))
    if config.classifier.enabled:
        crops = _classifier_crops(detector, stills, table, form, trainer.seed)
        del table
        shape, backbone = detector.shape, detector.params["backbone"]
        tuned = classifier.train_classifier(shape, backbone, crops, config.classifier, trainer)
        detector = _with_params(detector, classifier=tuned)
    return calibrated(detector, unseen)


def _checked_digest(still: Still) -> str:
    """Checks that an image and its annotation fit each other, and returns a digest of both."""
    image, truth = read_image(still.image), still.truth
    name = still.video if isinstance(still.image, np.ndarray) else still.image
    if still.size not in (None, size := image.shape[1::-1]) or np.any(truth.corners[:, :2] >= size):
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


def _untrained(
    config: ObjectsConfig, stills: Sequence[Still], classes: tuple[str, ...]
) -> Detector:
    """Makes a detector that has only its pretrained backbone, and any projection of its maps."""
    shape, backbone = hosts.on_first(lambda: load_backbone(config.backbone))
    if config.classifier.enabled:
        classifier.as_resnet(shape)
    detector = Detector(config, classes, shape, {"backbone": backbone})
    if not (config.ranker.appearance and needs_projection(shape)):
        return detector
    spaced = stills[:: -(-len(stills) // _PROJECTION_IMAGES)]
    squares = (resized(read_image(still.image), (detector.input_side,) * 2) for still in spaced)
    projection = hosts.on_first(lambda: fit_projection(shape, backbone, squares))
    return _with_params(detector, projection=projection)


def _ranker_table(detector: Detector, stills: Sequence[Still]) -> tuple[SpilledRows, Sample]:
    """Describes each still and its mirror image, as two rows of a table.

    The second result is one of the samples, which tells how to unpack a row.
    """
    batch = images_per_batch()

    def samples(indices: range) -> list[tuple[Sample, Sample]]:
        images = [read_image(stills[index].image) for index in indices]
        mirrored = [np.ascontiguousarray(image[:, ::-1]) for image in images]
        inputs = jax.device_get(
            [detector.ranker_inputs(side, batch) for side in (images, mirrored)]
        )
        pairs = []
        for row, (index, image) in enumerate(zip(indices, images, strict=True)):
            boxes, labels = _padded_truth(stills[index].truth, image, detector.classes)
            flipped = np.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], axis=1)
            plain, mirror = jax.tree.map(operator.itemgetter(row), inputs)
            pairs.append((Sample(plain, boxes, labels), Sample(mirror, flipped, labels)))
        return pairs

    table = None
    for pair in _in_batches("Describing", samples, len(stills)):
        rows = np.concatenate([sample.as_row() for sample in pair])
        table = table or SpilledRows(rows.shape[1], np.float16)
        table.append(rows)
    assert table
    return table, pair[0]


def _padded_truth(
    truth: Boxes, image: Image, classes: tuple[str, ...]
) -> tuple[Float[np.ndarray, "objects 4"], Int[np.ndarray, "objects"]]:
    """Returns a fixed number of boxes, in fractions, and classes. Difficult ones are cut first."""
    truth = truth.at(np.argsort(truth.difficult, kind="stable")[:MAX_OBJECTS])
    boxes, labels = np.zeros((MAX_OBJECTS, 4), np.float32), np.full(MAX_OBJECTS, -1, np.int32)
    boxes[: len(truth.labels)] = (truth.corners / corner_scale(image)).clip(0, 1)
    labels[: len(truth.labels)] = [*map(classes.index, truth.labels)]
    return boxes, labels


def _classifier_crops(
    detector: Detector, stills: Sequence[Still], table: SpilledRows, form: Sample, seed: int
) -> LabelledImages:
    """Crops the true boxes and the trained ranker's proposals, and mirrors half of the crops."""
    config, unpack = detector.config.classifier, jax.jit(jax.vmap(form.like))

    def crops_of(index: int, image: Image, found: RankedBoxes) -> list[tuple[Image, int]]:
        rng = np.random.default_rng([seed, index])
        boxes, labels = classifier.training_boxes(
            found.boxes, stills[index].truth, detector.classes, config, rng
        )
        rows = zip(boxes, labels.tolist(), rng.choice([1, -1], len(boxes)), strict=True)
        return [
            (classifier.crop(image, box, config.size)[:, ::way], label) for box, label, way in rows
        ]

    def batch_crops(indices: range) -> list[list[tuple[Image, int]]]:
        images = [read_image(stills[index].image) for index in indices]
        samples = unpack(table[2 * np.resize(indices, (images_per_batch(), 1))][:, 0])
        found = detector.propose(samples.inputs, images, _PROPOSALS)
        return list(map(crops_of, indices, images, found))

    crops = LabelledImages(config.size, 3, len(detector.classes) + 1)
    for image_crops in _in_batches("Cropping", batch_crops, len(stills)):
        crops.videos += 1
        for pixels, label in image_crops:
            crops.add(pixels, label)
    return crops


def _in_batches(work: str, function: Callable[[range], list[_R]], count: int) -> Iterator[_R]:
    """Applies the function to batches of indices in threads, and yields each image's result."""
    size = images_per_batch()
    batches = (range(first, min(first + size, count)) for first in range(0, count, size))
    results = map_ahead(function, batches, usable_cores(_MAX_THREADS))
    with Progress(work, count, "images") as progress:
        for done, result in enumerate(itertools.chain.from_iterable(results), start=1):
            progress.update(done)
            yield result


def _with_params(detector: Detector, **params: Weights | Projection) -> Detector:
    return dataclasses.replace(detector, params=detector.params | params)
