"""Random pieces of the training videos, stretched in time, with targets for the grid."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from bsn_jax.ops.interpolation import sample_rows
from bsn_jax.ops.overlap import iou
from bsn_jax.temporal.corpus import Corpus, Example
from bsn_jax.temporal.grid import Grid
from bsn_jax.temporal.grid_networks import Place


class Crop(NamedTuple):
    values: Float[Array, "size channels"]
    length: Int[Array, ""]
    place: Place
    instances: Float[Array, "most 2"]
    """In the crop's cells. Some reach beyond it."""
    valid: Bool[Array, "most"]


class Targets(NamedTuple):
    """For each segment of the grid."""

    mass: Float[Array, "n"]
    """Each instance spreads one unit over the segments most like it."""
    shifts: Float[Array, "n 2"]
    valid: Bool[Array, "n"]


def most_instances(examples: list[Example], size: int, stretch: float) -> int:
    """The most instances that one crop can touch."""
    most = 1
    for example in examples:
        starts, ends = np.sort(example.instances, axis=0).T
        begun = starts.searchsorted(ends + size * math.exp(stretch), "right")
        most = max(most, int((begun - ends.searchsorted(ends)).max(initial=0)))
    return most


def random_crop(
    corpus: Corpus, video: Int[Array, ""], key: Key[Array, ""], size: int, most: int, stretch: float
) -> Crop:
    """`size` cells of a video whose speed is changed by a factor of up to exp(±stretch)."""
    speed, where = jax.random.uniform(key, (2,))
    step, length = jnp.exp(stretch * (2 * speed - 1)), corpus.lengths[video]
    total = jnp.maximum(jnp.round(length / step), 1)
    step, spare = length / total, jnp.maximum(total - size, 0)
    # Overshooting gives a video's two ends their share of the crops.
    first = jnp.round(where * (spare + size / 2) - size / 4).clip(0, spare)
    positions = (first + jnp.arange(size) + 0.5) * step
    values = sample_rows(corpus.rows, positions, length, corpus.firsts[video])
    instances = corpus.instances[video] / step - first
    touches = corpus.valid[video] & (instances[:, 1] > 0) & (instances[:, 0] < size)
    _, kept = jax.lax.top_k(touches.astype("float32"), most)
    place = Place(first, total, corpus.snippets_per_cell[video])
    cells = jnp.minimum(total, size).astype("int32")
    return Crop(values, cells, place, instances[kept], touches[kept])


def grid_targets(grid: Grid, crop: Crop, temperature: float) -> Targets:
    """Spreads each whole instance over the grid in proportion to exp(IoU / temperature)."""
    # Where the crop cuts the video, an action may go on beyond it, so nothing is learned there.
    low = jnp.where(crop.place.first > 0, 0, -jnp.inf)
    high = jnp.where(crop.place.first + crop.length < crop.place.total, crop.length, jnp.inf)

    def uncut(segments: Array) -> Array:
        return (segments[:, 0] > low) & (segments[:, 1] < high)

    valid = grid.valid & uncut(grid.segments)
    likeness = iou(crop.instances, grid.segments) / temperature
    whole = crop.valid & uncut(crop.instances)
    shares = jax.nn.softmax(likeness, where=whole[:, None] & valid[None])
    mass = shares.sum(axis=0)
    moved = [
        (shares * (crop.instances[:, end, None] - grid.segments[None, :, end])).sum(axis=0)
        for end in (0, 1)
    ]
    shifts = jnp.stack(moved, axis=1) / (jnp.maximum(mass, 1e-12) * grid.strides)[:, None]
    return Targets(mass, shifts.clip(-0.5, 0.5), valid)
