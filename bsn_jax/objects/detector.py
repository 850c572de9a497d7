"""The trained networks, and what they say about one image. Boxes are in pixels."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.compiling import jit_for_inference
from bsn_jax.objects.appearance import project, raw_maps
from bsn_jax.objects.config import ObjectsConfig
from bsn_jax.objects.crops import crop
from bsn_jax.objects.edge_boxes import edge_boxes
from bsn_jax.objects.ranker import Ranker, Verdict
from bsn_jax.objects.trees import Pool, describe
from bsn_jax.ops.proposals import Proposals
from bsn_jax.video.decoding import Image, resized
from bsn_jax.video.resnet import Shape, class_logits, for_inference, normalise

_CLASSIFIER_WEIGHT = 0.1


class View(NamedTuple):
    """What the ranker reads of an image."""

    appearance: Float[Array, "cells cells channels"] | None
    pool: Pool


class Judged(NamedTuple):
    boxes: Float[np.ndarray, "n 4"]
    objectness: Float[np.ndarray, "n"]
    classes: Float[np.ndarray, "n classes"]
    """The ranker's guess, given that the box is on an object."""


@dataclasses.dataclass(frozen=True, eq=False)
class Detector:
    config: ObjectsConfig
    classes: tuple[str, ...]
    shape: Shape
    params: dict[str, Any]
    """`backbone`, `projection`, `ranker`, and the `classifier`'s own stages and head."""

    @property
    def ranker(self) -> Ranker:
        return Ranker(self.config.ranker, len(self.classes))

    def maps(self, image: Image) -> list[Array]:
        square = resized(image, (self.config.ranker.size,) * 2)
        return jit_for_inference(raw_maps, (0,))(self.shape, self._backbone, square[None])

    def view(self, image: Image) -> View:
        boxes, scores = edge_boxes(image, count := self.config.ranker.pool)
        valid = np.arange(count) < len(scores)
        pool = _describe(np.resize(boxes, (count, 4)), np.resize(scores, count), valid)
        if not self.config.ranker.appearance:
            return View(None, pool)
        return View(_project(self.params["projection"], self.maps(image))[0], pool)

    def propose(self, view: View, size: tuple[int, int], count: int) -> Judged:
        """The best boxes of an image of this width and height, best first."""
        program = jit_for_inference(_propose, (0, 1))
        *found, valid = jax.device_get(program(self.ranker, count, self._ranker_params, view))
        boxes, objectness, classes = (part[valid] for part in found)
        return Judged(boxes * np.tile(size, 2), objectness, classes)

    def classify(self, image: Image, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n _"]:
        """The probability of each class. The rest is the background's."""
        crops = np.stack([crop(image, box, self.config.classifier.size) for box in boxes])
        batch = 4 if jax.default_backend() == "cpu" else 32
        batches = np.resize(crops, (-(-len(crops) // batch), batch, *crops.shape[1:]))
        program = jit_for_inference(_classify, (0,))
        parts = [program(self.shape, *self._classifier, some) for some in batches]
        return np.concatenate(parts)[: len(boxes), 1:]

    def class_scores(self, image: Image, judged: Judged) -> Float[np.ndarray, "n classes"]:
        scores = self.classify(image, judged.boxes)
        if not self.config.detection.use_ranker:
            return scores
        # The ranker tells objects from their parts and the background far better than a crop can.
        anything = scores.sum(axis=1, keepdims=True) + 1e-12
        presence = judged.objectness[:, None] * anything**_CLASSIFIER_WEIGHT
        return presence * (scores / anything + judged.classes) / 2

    @functools.cached_property
    def _backbone(self) -> Any:
        return jax.device_put(for_inference(self.params["backbone"]))

    @functools.cached_property
    def _ranker_params(self) -> Any:
        return jax.device_put(self.params["ranker"])

    @functools.cached_property
    def _classifier(self) -> Any:
        own = self.params["classifier"]
        tuned = for_inference(own["body"])
        return jax.device_put(({k: v | tuned[k] for k, v in self._backbone.items()}, own["head"]))


_project = jax.jit(project)


@jax.jit
def _describe(boxes: Array, scores: Array, valid: Array) -> Pool:
    return describe(Proposals(boxes, scores, valid))


def _propose(ranker: Ranker, count: int, params: Any, view: View) -> tuple[Array, ...]:
    scene = ranker.scene(params, view.appearance)
    boxes, objectness, valid = ranker.propose(params, scene, view.pool, count)
    verdict: Verdict = ranker.judge(params, scene, boxes, view.pool.trees_near(boxes))
    return boxes, objectness, jax.nn.softmax(verdict.classes), valid


def _classify(shape: Shape, body: Any, head: Any, crops: UInt8[Array, "n size size 3"]) -> Array:
    return jax.nn.softmax(class_logits(shape, body, head, normalise(crops)))
