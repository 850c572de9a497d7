"""The trained networks, and what they say about one image. Boxes are in pixels."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.data.files import PathName, as_path
from bsn_jax.encoders.backbones import resnet
from bsn_jax.encoders.backbones.backbone import normalise
from bsn_jax.media.images import Image, resized
from bsn_jax.objects.config import INFERENCE_KEYS, ObjectsConfig
from bsn_jax.objects.crops import crop
from bsn_jax.objects.geometry import in_image
from bsn_jax.objects.proposals.appearance import Shape, appearance, resnet_maps
from bsn_jax.objects.proposals.pool import Pool, describe, edge_boxes
from bsn_jax.objects.proposals.ranker import Ranker, RankerInput
from bsn_jax.ops.proposals import Proposals
from bsn_jax.platforms import jit_for_inference
from bsn_jax.training import run_files
from bsn_jax.training.calibration import DEFAULT_CALIBRATION, Calibration

_CLASSIFIER_WEIGHT = 0.1
NO_BOXES = np.empty((0, 4))


class RankedBoxes(NamedTuple):
    boxes: Float[np.ndarray, "n 4"]
    objectness: Float[np.ndarray, "n"]
    classes: Float[np.ndarray, "n classes"]
    """The ranker's guess, given that the box is on an object."""
    refined: Float[np.ndarray, "followed 4"]
    """The boxes that a tracker brought to this image, moved onto their objects."""


@dataclasses.dataclass(frozen=True, eq=False)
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
    params: dict[str, Any]
    calibration: Calibration = DEFAULT_CALIBRATION

    def with_settings(self, changes: Mapping[str, Any]) -> "Detector":
        """The same detector, with `changes` to the settings of shots, tracking and detection."""
        return dataclasses.replace(self, config=self.config.with_overrides(changes, INFERENCE_KEYS))

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Writes a run `folder`. With `overwrite`, that may replace the run that it holds."""
        from bsn_jax.objects.runs import write

        with run_files.emptied(path := as_path(folder), overwrite):
            write(self, path)

    @property
    def ranker(self) -> Ranker:
        return Ranker(self.config.ranker, len(self.classes))

    @property
    def input_side(self) -> int:
        return self.config.ranker.size // self.shape.patch * self.shape.patch

    def resnet_maps(self, image: Image) -> list[Array]:
        square = resized(image, (self.input_side,) * 2)
        return jit_for_inference(resnet_maps, (0,))(self.shape, self._backbone, square)

    def ranker_input(self, image: Image) -> RankerInput:
        config, maps, pool = self.config.ranker, None, None
        if config.appearance:
            square, program = (
                resized(image, (self.input_side,) * 2),
                jit_for_inference(appearance, (0,)),
            )
            maps = program(self.shape, self._backbone, self._projection, square)
        if config.source == "edges":
            boxes, scores = edge_boxes(image, config.pool)
            valid = np.arange(config.pool) < len(scores)
            pool = _describe(
                np.resize(boxes, (config.pool, 4)), np.resize(scores, config.pool), valid
            )
        return RankerInput(maps, pool)

    def propose(
        self,
        inputs: RankerInput,
        size: tuple[int, int],
        count: int,
        followed: Float[np.ndarray, "followed 4"] = NO_BOXES,
    ) -> RankedBoxes:
        """The best boxes of an image of this width and height, best first."""
        program, sides = jit_for_inference(_propose, (0,)), np.tile(size, 2)
        padded = np.resize(followed / sides, (count, 4)).astype(np.float32)
        outputs = program(self.ranker, self._ranker_params, inputs, padded)
        *found, valid, refined = jax.device_get(outputs)
        boxes, objectness, classes = (part[valid] for part in found)
        return RankedBoxes(boxes * sides, objectness, classes, refined[: len(followed)] * sides)

    def classify(self, image: Image, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n _"]:
        """The probability of each class. The rest is the background's."""
        crops = np.stack([crop(image, box, self.config.classifier.size) for box in boxes])
        batch = 4 if jax.default_backend() == "cpu" else 32
        batches = np.resize(crops, (-(-len(crops) // batch), batch, *crops.shape[1:]))
        program = jit_for_inference(_classify, (0,))
        parts = [program(self.shape, *self._classifier, some) for some in batches]
        return np.concatenate(parts)[: len(boxes), 1:]

    def class_scores(self, image: Image, ranked: RankedBoxes) -> Float[np.ndarray, "n classes"]:
        if not self.config.classifier.enabled:
            return ranked.objectness[:, None] * ranked.classes
        scores = self.classify(image, ranked.boxes)
        if not self.config.detection.use_ranker:
            return scores
        # The ranker tells objects from their parts and the background far better than a crop can.
        anything = scores.sum(axis=1, keepdims=True) + 1e-12
        presence = ranked.objectness[:, None] * anything**_CLASSIFIER_WEIGHT
        return presence * (scores / anything + ranked.classes) / 2

    @functools.cached_property
    def _backbone(self) -> Any:
        return jax.device_put(self.shape.for_inference(self.params["backbone"]))

    @functools.cached_property
    def _projection(self) -> Any:
        return jax.device_put(self.params.get("projection"))

    @functools.cached_property
    def _ranker_params(self) -> Any:
        return jax.device_put(self.params["ranker"])

    @functools.cached_property
    def _classifier(self) -> Any:
        own = self.params["classifier"]
        tuned = resnet.for_inference(own["body"])
        return jax.device_put(({k: v | tuned[k] for k, v in self._backbone.items()}, own["head"]))


@jax.jit
def _describe(boxes: Array, scores: Array, valid: Array) -> Pool:
    return describe(Proposals(boxes, scores, valid))


def _propose(
    ranker: Ranker, params: Any, inputs: RankerInput, followed: Float[Array, "count 4"]
) -> tuple[Array, ...]:
    scene = ranker.scene(params, inputs)
    boxes, objectness, valid = ranker.propose(params, scene, len(followed))
    classes = jax.nn.softmax(ranker.predict(params, scene, boxes).classes)
    return boxes, objectness, classes, valid, ranker.refine(params, scene, in_image(followed))


def _classify(
    shape: resnet.Shape, body: Any, head: Any, crops: UInt8[Array, "n size size 3"]
) -> Array:
    return jax.nn.softmax(resnet.class_logits(shape, body, head, normalise(crops)))
