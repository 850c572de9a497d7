"""Ranks and labels boxes by their appearance or their trees, and moves them onto their objects."""

from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bsn_jax.objects.config import RankerConfig
from bsn_jax.objects.geometry import in_image, moved, sizes
from bsn_jax.objects.proposals.cells import CellBoxes, cell_boxes
from bsn_jax.objects.proposals.pool import Pool
from bsn_jax.ops.proposals import Proposals
from bsn_jax.ops.suppression import greedy_nms

_BINS = np.array([-0.4, -0.1, 0.1, 0.35, 0.65, 0.9, 1.1, 1.4], np.float32)
"""The edges of the bins, in shares of a box's side. Two of the bins straddle its sides."""
_MIDDLE = np.array([0.1, 0.9], np.float32)
_WIDTH, _POOLED_WIDTH, _DILATIONS = 96, 32, (1, 2)
_MOVE_SCALE = 0.2
_SHORTLIST, _SHORTLIST_IOU = 96, 0.7

Maps = Float[Array, "cells cells channels"]
Weights = dict[str, Any]
"""A network's parameters, as a tree of arrays."""


class RankerInput(NamedTuple):
    """What the ranker reads of an image. A recipe may leave either out."""

    appearance: Maps | None
    pool: Pool | None


class Scene(NamedTuple):
    """What all boxes of an image share."""

    maps: Maps | None
    class_maps: Maps | None
    cells: CellBoxes | None
    pool: Pool | None


class BoxPredictions(NamedTuple):
    objectness: Float[Array, "n"]
    """The logit of the box's IoU with an object."""
    moves: Float[Array, "n 4"]
    classes: Float[Array, "n classes"]
    """The logits of the classes, given that the box is on an object."""


class SceneNetwork(nn.Module):
    """Computes an image's `Scene`.

    Its convolutions are products of shifted copies, whose gradients stay quick inside a loop.
    """

    classes: int

    @nn.compact
    def __call__(self, appearance: Maps, pool: Pool | None) -> Scene:
        drop = nn.Dropout(0.2, deterministic=not self.has_rng("dropout"), broadcast_dims=(0, 1))
        appearance = drop(appearance)
        x, size = nn.Dense(_WIDTH)(appearance), len(appearance)
        for step in _DILATIONS:
            padded = jnp.pad(
                nn.Dense(_WIDTH // 2)(nn.relu(x)), ((step, step), (step, step), (0, 0))
            )
            shifts = range(0, 3 * step, step)
            taps = [padded[i : i + size, j : j + size] for i in shifts for j in shifts]
            x += nn.Dense(_WIDTH)(nn.relu(jnp.concatenate(taps, axis=-1)))
        maps = nn.Dense(_POOLED_WIDTH)(x := nn.relu(x))
        if pool is not None:
            return Scene(maps, None, None, pool)
        class_maps = nn.Dense(self.classes, kernel_init=nn.initializers.zeros)(appearance)
        cells = cell_boxes(nn.Dense(5, kernel_init=nn.initializers.zeros)(x))
        return Scene(maps, class_maps, cells, None)


class BoxNetwork(nn.Module):
    """Scores, moves and labels boxes, from the part of a `Scene` that each covers."""

    classes: int
    hidden: int

    @nn.compact
    def __call__(self, scene: Scene, boxes: Float[Array, "n 4"]) -> BoxPredictions:
        drop = nn.Dropout(0.1, deterministic=not self.has_rng("dropout"))
        trees = [] if scene.pool is None else [scene.pool.trees_near(boxes)]
        geometry = 4 * boxes - 2, jnp.log(sizes(boxes) + 1e-2) + 1
        x = nn.Dense(self.hidden)(jnp.concatenate([*trees, *geometry], axis=1))
        if scene.maps is not None:
            x += nn.Dense(self.hidden)(pool_bins(scene.maps, boxes, _BINS).reshape(len(boxes), -1))
        x = nn.relu(nn.Dense(self.hidden)(drop(nn.relu(x))))
        outputs = nn.Dense(5 + self.classes, kernel_init=nn.initializers.zeros)(x)
        classes = outputs[:, 5:]
        if scene.class_maps is not None:
            classes += pool_bins(scene.class_maps, boxes, _MIDDLE)[:, 0, 0]
        return BoxPredictions(outputs[:, 0], _MOVE_SCALE * outputs[:, 1:5], classes)


def pool_bins(
    maps: Maps, boxes: Float[Array, "n 4"], bins: Float[np.ndarray, "edges"]
) -> Float[Array, "n bins bins channels"]:
    """Averages the maps in a grid of bins over each box. Outside the image, they count as 0."""
    cells = len(maps)

    def weights(low: Float[Array, "n"], high: Float[Array, "n"]) -> Float[Array, "n bins cells"]:
        edges = cells * (low[:, None] + bins[None] * (high - low)[:, None])
        # A bin is at least a cell wide, which makes this linear interpolation for small boxes.
        middle = (edges[:, 1:, None] + edges[:, :-1, None]) / 2
        half = jnp.maximum(jnp.diff(edges)[..., None], 1) / 2
        first = jnp.arange(cells)[None, None]
        shared = jnp.minimum(middle + half, first + 1) - jnp.maximum(middle - half, first)
        return jnp.maximum(shared, 0) / (2 * half)

    rows = jnp.einsum("niy,yxc->nixc", weights(boxes[:, 1], boxes[:, 3]), maps)
    return jnp.einsum("njx,nixc->nijc", weights(boxes[:, 0], boxes[:, 2]), rows)


class Ranker(NamedTuple):
    """Both networks without their weights. Its methods take one image, and boxes in fractions."""

    config: RankerConfig
    classes: int

    def init(self, key: Array, inputs: RankerInput) -> Weights:
        scene_key, box_key = jax.random.split(key)
        params = {}
        if inputs.appearance is not None:
            params["scene"] = SceneNetwork(self.classes).init(scene_key, *inputs)
        scene = self.scene(params, inputs)
        return params | {"boxes": self._boxes.init(box_key, scene, jnp.ones((1, 4)))}

    def scene(self, params: Weights, inputs: RankerInput, **options: Any) -> Scene:
        if inputs.appearance is None:
            return Scene(None, None, None, inputs.pool)
        return cast(Scene, SceneNetwork(self.classes).apply(params["scene"], *inputs, **options))

    def predict(
        self, params: Weights, scene: Scene, boxes: Float[Array, "n 4"], **options: Any
    ) -> BoxPredictions:
        return cast(BoxPredictions, self._boxes.apply(params["boxes"], scene, boxes, **options))

    def refine(
        self, params: Weights, scene: Scene, boxes: Float[Array, "n 4"]
    ) -> Float[Array, "n 4"]:
        """Moves the boxes onto their objects, `refinements` times."""
        for _ in range(self.config.refinements):
            boxes = moved(boxes, self.predict(params, scene, boxes).moves)
        return boxes

    def propose(self, params: Weights, scene: Scene, count: int) -> Proposals:
        """Returns the `count` best boxes of the image, best first."""
        found = self._first_guesses(params, scene)
        if self.config.refinements:
            found = greedy_nms(found, max(_SHORTLIST, 2 * count), _SHORTLIST_IOU)
            boxes = self.refine(params, scene, found.segments)
            objectness = nn.sigmoid(self.predict(params, scene, boxes).objectness)
            found = Proposals(boxes, objectness, found.valid)
        return greedy_nms(found, count, self.config.overlap)

    def _first_guesses(self, params: Weights, scene: Scene) -> Proposals:
        if scene.cells is not None:
            boxes, logits = scene.cells
            return Proposals(in_image(boxes), nn.sigmoid(logits), jnp.ones(len(boxes), bool))
        assert scene.pool is not None
        predicted = self.predict(params, scene, boxes := scene.pool.boxes)
        boxes = moved(boxes, predicted.moves) if self.config.refinements else boxes
        return Proposals(boxes, nn.sigmoid(predicted.objectness), scene.pool.valid)

    @property
    def _boxes(self) -> BoxNetwork:
        return BoxNetwork(self.classes, self.config.hidden)
