"""The trained networks, and what they say about a batch of images. Boxes are in pixels."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bsn_jax.data.files import AnyPath, PathName, as_path
from bsn_jax.encoders.backbones.descriptions import describe_backbone
from bsn_jax.errors import some_of
from bsn_jax.media.images import Image, resized
from bsn_jax.objects import classifier
from bsn_jax.objects.config import INFERENCE_KEYS, ObjectsConfig
from bsn_jax.objects.geometry import corner_scale, in_image
from bsn_jax.objects.programs import Program, row_of, stacked
from bsn_jax.objects.proposals.appearance import Shape, appearance
from bsn_jax.objects.proposals.pool import Pool, describe, padded_edge_boxes
from bsn_jax.objects.proposals.ranker import Ranker, RankerInput, Scene, Weights
from bsn_jax.ops.loops import map_rows
from bsn_jax.ops.proposals import Proposals
from bsn_jax.training import run_files
from bsn_jax.training.calibration import DEFAULT_CALIBRATION, Calibration

FORMAT_VERSION = 2
_CLASSIFIER_WEIGHT = 0.1

Refiner = Callable[[Float[Array, "n 4"]], Float[Array, "n 4"]]
"""Moves boxes, in fractions of an image, onto the objects there. It waits for no device."""


class RankedBoxes(NamedTuple):
    """The best boxes of one image, best first."""

    boxes: Float[np.ndarray, "n 4"]
    objectness: Float[np.ndarray, "n"]
    classes: Float[np.ndarray, "n classes"]
    """The ranker's probability of each class, given that the box is on an object."""
    refine: Refiner


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """The trained networks that find and label objects. `train` and `load_detector` give one.

    Attributes:
        config: Its recipe.
        classes: The labels that it can give.
        shape: The sizes of its backbone.
        params: The weights of `backbone` and `ranker`, and of any `projection` and `classifier`.
        calibration: It turns a score into the chance that the box is right, and has the `cut`.
    """

    config: ObjectsConfig
    classes: tuple[str, ...]
    shape: Shape
    params: Weights
    calibration: Calibration = DEFAULT_CALIBRATION

    def __repr__(self) -> str:
        return (
            f"Detector(classes=[{some_of(map(repr, self.classes))}], "
            f"backbone={self.config.backbone!r}, cut={self.calibration.cut:.2f})"
        )

    def with_settings(self, changes: Mapping[str, Any]) -> "Detector":
        """Returns a copy with `changes` to the settings of shots, tracking and detection."""
        return dataclasses.replace(self, config=self.config.with_overrides(changes, INFERENCE_KEYS))

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Writes a run `folder`. With `overwrite`, that may replace the run that it holds."""
        with run_files.replacing_run(as_path(folder), overwrite) as stage:
            write_detector(self, stage)

    @property
    def ranker(self) -> Ranker:
        return Ranker(self.config.ranker, len(self.classes))

    @property
    def input_side(self) -> int:
        """The side in pixels of the square that the backbone reads."""
        return self.config.ranker.size // self.shape.patch * self.shape.patch

    def ranker_inputs(self, images: Sequence[Image], batch: int) -> RankerInput:
        """Describes the images for the ranker, as a batch that is padded to the size `batch`."""
        config, maps, pools = self.config.ranker, None, None
        if config.appearance:
            squares = stacked([resized(image, (self.input_side,) * 2) for image in images], batch)
            maps = _appearance(self.shape, self._backbone, self._projection, squares)
        if config.source == "edges":
            pools = _pools(stacked([padded_edge_boxes(i, config.pool) for i in images], batch))
        return RankerInput(maps, pools)

    def propose(
        self, inputs: RankerInput, images: Sequence[Image], count: int
    ) -> list[RankedBoxes]:
        """Finds up to `count` boxes in each image of a batch, and waits for the device once."""
        *outputs, scenes = _propose(self.ranker, count, self._ranker_params, inputs)
        (boxes, objectness, valid), classes = jax.device_get(outputs)
        return [
            RankedBoxes(
                boxes[row, valid[row]] * corner_scale(image),
                objectness[row, valid[row]],
                classes[row, valid[row]],
                functools.partial(_refine, self.ranker, self._ranker_params, scenes, row),
            )
            for row, image in enumerate(images)
        ]

    def class_scores(
        self, images: Sequence[Image], ranked: Sequence[RankedBoxes]
    ) -> list[Float[np.ndarray, "_ classes"]]:
        """Returns, for each image, the raw score of each of its boxes for each class."""
        if not self.config.classifier.enabled:
            return [found.objectness[:, None] * found.classes for found in ranked]
        boxes, size = [found.boxes for found in ranked], self.config.classifier.size
        scores = classifier.classify(self.shape, self._classifier, images, boxes, size)
        if not self.config.detection.use_ranker:
            return scores
        return [_combined_scores(*pair) for pair in zip(scores, ranked, strict=True)]

    def chances(self, scores: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
        """Turns raw scores into the chances that their boxes are right."""
        return self.calibration.of_logs(np.log(np.maximum(scores, 1e-30)))

    @functools.cached_property
    def _backbone(self) -> Weights:
        return jax.device_put(
            self.shape.for_inference(self.params["backbone"], self.config.precision)
        )

    @functools.cached_property
    def _projection(self) -> list[Weights] | None:
        return jax.device_put(self.params.get("projection"))

    @functools.cached_property
    def _ranker_params(self) -> Weights:
        return jax.device_put(self.params["ranker"])

    @functools.cached_property
    def _classifier(self) -> Weights:
        parts = self._backbone, self.params["classifier"], self.config.precision
        return jax.device_put(classifier.for_inference(*parts))


def write_detector(detector: Detector, folder: AnyPath) -> None:
    """Writes `run.json` and `weights/` into a folder that the caller has checked and locked."""
    description = {
        "format_version": FORMAT_VERSION,
        "pipeline": "objects",
        "classes": detector.classes,
        "calibration": detector.calibration._asdict(),
        **describe_backbone(detector.shape),
        # Format 2 has no precision, and a reader takes a missing one for float32.
        "config": {
            k: v for k, v in detector.config.flat().items() if (k, v) != ("precision", "float32")
        },
    }
    run_files.write_model(folder, detector.params, description)


def _combined_scores(
    crop_scores: Float[np.ndarray, "n classes"], ranked: RankedBoxes
) -> Float[np.ndarray, "n classes"]:
    """Averages both networks' classes, and mostly trusts the ranker on whether there is an object.

    The ranker tells objects from their parts and from the background far better than a crop can.
    """
    any_class = crop_scores.sum(axis=1, keepdims=True) + 1e-12
    presence = ranked.objectness[:, None] * any_class**_CLASSIFIER_WEIGHT
    return presence * (crop_scores / any_class + ranked.classes) / 2


def _described_pools(edge_boxes: Proposals) -> Pool:
    return map_rows(describe, edge_boxes)


def _best_boxes(
    ranker: Ranker, count: int, params: Weights, inputs: RankerInput
) -> tuple[Proposals, Float[Array, "images count classes"], Scene]:
    def of_image(image: RankerInput) -> tuple[Proposals, Array, Scene]:
        scene = ranker.scene(params, image)
        found = ranker.propose(params, scene, count)
        return found, jax.nn.softmax(ranker.predict(params, scene, found.segments).classes), scene

    return map_rows(of_image, inputs)


def _refined_boxes(
    ranker: Ranker,
    params: Weights,
    scenes: Scene,
    row: int | Int[Array, ""],
    boxes: Float[Array, "n 4"],
) -> Float[Array, "n 4"]:
    return ranker.refine(params, row_of(scenes, row), in_image(jnp.clip(boxes, 0, 1)))


_appearance = Program(appearance, (0,), runs_long=True)
_pools = Program(_described_pools)
_propose = Program(_best_boxes, (0, 1))
_refine = Program(_refined_boxes, (0,))
