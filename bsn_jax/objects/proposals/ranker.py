"""Ranks boxes by their trees and their appearance, and moves them onto their objects."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bsn_jax.objects.config import RankerConfig
from bsn_jax.objects.geometry import moved, sizes
from bsn_jax.objects.proposals.pool import Pool
from bsn_jax.ops.proposals import Proposals
from bsn_jax.ops.suppression import greedy_nms

_BINS = np.array([-0.4, -0.1, 0.1, 0.35, 0.65, 0.9, 1.1, 1.4], np.float32)
"""Their edges, in shares of a box's side. Two of them straddle its sides."""
_WIDTH, _POOLED_WIDTH, _DILATIONS = 96, 32, (1, 2)
_MOVE_SCALE = 0.2
_SHORTLIST, _SHORTLIST_IOU = 96, 0.7

Scene = Float[Array, "cells cells channels"] | None


class BoxPredictions(NamedTuple):
    objectness: Float[Array, "n"]
    """The logit of the box's IoU with an object."""
    moves: Float[Array, "n 4"]
    classes: Float[Array, "n classes"]
    """Logits, given that the box is on an object."""


class SceneNetwork(nn.Module):
    """Runs once for an image. Convolutions are products of shifted copies, for speed in loops."""

    @nn.compact
    def __call__(self, x: Float[Array, "cells cells channels"]) -> Float[Array, "cells cells _"]:
        drop = nn.Dropout(0.2, deterministic=not self.has_rng("dropout"), broadcast_dims=(0, 1))
        x, size = nn.Dense(_WIDTH)(drop(x)), len(x)
        for step in _DILATIONS:
            padded = jnp.pad(
                nn.Dense(_WIDTH // 2)(nn.relu(x)), ((step, step), (step, step), (0, 0))
            )
            shifts = range(0, 3 * step, step)
            taps = [padded[i : i + size, j : j + size] for i in shifts for j in shifts]
            x += nn.Dense(_WIDTH)(nn.relu(jnp.concatenate(taps, axis=-1)))
        return nn.Dense(_POOLED_WIDTH)(nn.relu(x))


class BoxNetwork(nn.Module):
    classes: int
    hidden: int

    @nn.compact
    def __call__(
        self, scene: Scene, boxes: Float[Array, "n 4"], trees: Float[Array, "n features"]
    ) -> BoxPredictions:
        drop = nn.Dropout(0.1, deterministic=not self.has_rng("dropout"))
        geometry = jnp.concatenate([4 * boxes - 2, jnp.log(sizes(boxes) + 1e-2) + 1], axis=1)
        x = nn.Dense(self.hidden)(jnp.concatenate([trees, geometry], axis=1))
        if scene is not None:
            x += nn.Dense(self.hidden)(pool_bins(scene, boxes).reshape(len(boxes), -1))
        x = nn.relu(nn.Dense(self.hidden)(drop(nn.relu(x))))
        outputs = nn.Dense(5 + self.classes, kernel_init=nn.initializers.zeros)(x)
        return BoxPredictions(outputs[:, 0], _MOVE_SCALE * outputs[:, 1:5], outputs[:, 5:])


def pool_bins(
    scene: Float[Array, "cells cells channels"], boxes: Float[Array, "n 4"]
) -> Float[Array, "n bins bins channels"]:
    """The mean of the scene in a grid over each box and its surroundings. Outside, it is 0."""
    cells = len(scene)

    def weights(low: Array, high: Array) -> Array:
        edges = cells * (low[:, None] + _BINS[None] * (high - low)[:, None])
        # A bin is at least a cell wide, which makes this linear interpolation for small boxes.
        middle = (edges[:, 1:, None] + edges[:, :-1, None]) / 2
        half = jnp.maximum(jnp.diff(edges)[..., None], 1) / 2
        first = jnp.arange(cells)[None, None]
        shared = jnp.minimum(middle + half, first + 1) - jnp.maximum(middle - half, first)
        return jnp.maximum(shared, 0) / (2 * half)

    rows = jnp.einsum("niy,yxc->nixc", weights(boxes[:, 1], boxes[:, 3]), scene)
    return jnp.einsum("njx,nixc->nijc", weights(boxes[:, 0], boxes[:, 2]), rows)


class Ranker(NamedTuple):
    config: RankerConfig
    classes: int

    def init(self, key: Array, appearance: Scene, pool: Pool) -> dict[str, Any]:
        scene_key, box_key = jax.random.split(key)
        params = {} if appearance is None else {"scene": SceneNetwork().init(scene_key, appearance)}
        scene = self.scene(params, appearance)
        return params | {"boxes": self._boxes.init(box_key, scene, pool.boxes, pool.trees)}

    def scene(self, params: Any, appearance: Scene, **options: Any) -> Any:
        if appearance is None:
            return None
        return SceneNetwork().apply(params["scene"], appearance, **options)

    def predict(self, params: Any, scene: Scene, boxes: Array, trees: Array, **options: Any) -> Any:
        return self._boxes.apply(params["boxes"], scene, boxes, trees, **options)

    def refine(
        self, params: Any, scene: Scene, pool: Pool, boxes: Float[Array, "n 4"]
    ) -> tuple[Float[Array, "n 4"], BoxPredictions]:
        """Moves the boxes `refinements` times, and scores them where they end up."""
        predicted = self.predict(params, scene, boxes, pool.trees_near(boxes))
        for _ in range(self.config.refinements):
            boxes = moved(boxes, predicted.moves)
            predicted = self.predict(params, scene, boxes, pool.trees_near(boxes))
        return boxes, predicted

    def propose(self, params: Any, scene: Scene, pool: Pool, count: int) -> Proposals:
        """The best boxes of the image, in fractions of it."""
        predicted = self.predict(params, scene, pool.boxes, pool.trees)
        found = Proposals(pool.boxes, nn.sigmoid(predicted.objectness), pool.valid)
        if self.config.refinements:
            found = found._replace(segments=moved(pool.boxes, predicted.moves))
            found = greedy_nms(found, max(_SHORTLIST, 2 * count), _SHORTLIST_IOU)
            boxes, predicted = self.refine(params, scene, pool, found.segments)
            found = Proposals(boxes, nn.sigmoid(predicted.objectness), found.valid)
        return greedy_nms(found, count, self.config.overlap)

    @property
    def _boxes(self) -> BoxNetwork:
        return BoxNetwork(self.classes, self.config.hidden)
