"""Random pieces of the training videos, stretched in time, with targets for the grid."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bsn_jax.ops.interpolation import sample_rows
from bsn_jax.temporal.grid.losses import Targets, grid_targets
from bsn_jax.temporal.grid.networks import Place
from bsn_jax.temporal.grid.segments import Grid, Tier, lasts_between, within
from bsn_jax.temporal.train.corpus import Corpus, Truth
from bsn_jax.temporal.train.crop_sampling import OVERSHOOT, Places

_ROUNDING = 1e-3


class Origin(NamedTuple):
    """Where a crop comes from. The host draws this, so that it can read just those rows."""

    video: Int[np.ndarray | Array, "*n"]
    first: Float[np.ndarray | Array, "*n"]
    total: Float[np.ndarray | Array, "*n"]
    """The crop's first step and the video's length, after stretching."""
    speed: Float[np.ndarray | Array, "*n"]
    """Rows of the video in a stretched step."""
    lead: Float[np.ndarray | Array, "*n"]
    """From the first row that is read to the crop's beginning."""
    weight: Float[np.ndarray | Array, "*n"]


class Crop(NamedTuple):
    length: Int[Array, ""]
    place: Place
    instances: Float[Array, "slots 2"]
    """In the crop's steps. Some reach beyond it."""
    valid: Bool[Array, "slots"]
    is_point: Bool[Array, "slots"]
    """The first marks the segments that touch the crop, and the second the points in it."""
    labels: Int[Array, "slots"]
    tier: Int[Array, ""]
    unlabelled: Float[Array, "stretches 2"]
    unlabelled_classes: Int[Array, "stretches"]


class CropShape(NamedTuple):
    """The sizes of a crop's arrays. Programs are cached by this, so it holds no data."""

    size: int
    slots: int
    """The most instances that a crop can touch."""

    def values(
        self, rows: Float[Array, "window channels"], origin: Origin
    ) -> Float[Array, "size channels"]:
        return sample_rows(
            rows, origin.lead + (jnp.arange(self.size) + 0.5) * origin.speed, len(rows)
        )

    def crop(self, truth: Truth, origin: Origin) -> Crop:
        def in_crop(segments: np.ndarray | Array) -> Array:
            # A batch's padding has a speed of 0.
            return (
                jnp.asarray(segments)[origin.video] / jnp.maximum(origin.speed, 1e-3) - origin.first
            )

        instances = in_crop(truth.instances)
        valid, (starts, ends) = truth.valid[origin.video], instances.T
        has_length = jnp.diff(jnp.asarray(truth.instances)[origin.video])[:, 0] > 0
        touches = valid & has_length & (ends > 0) & (starts < self.size)
        is_point = valid & ~has_length & (starts >= 0) & (starts <= self.size + _ROUNDING)
        _, kept = jax.lax.top_k((touches | is_point).astype("float32"), self.slots)
        place = Place(
            *map(jnp.asarray, (origin.first, origin.total, truth.snippets_per_step[origin.video]))
        )
        steps = jnp.minimum(origin.total, self.size).astype("int32")
        labelled = instances[kept], touches[kept], is_point[kept], truth.labels[origin.video][kept]
        unlabelled = in_crop(truth.unlabelled), truth.unlabelled_classes[origin.video]
        return Crop(steps, place, *labelled, truth.tiers[origin.video], *unlabelled)


@dataclasses.dataclass(frozen=True, eq=False)
class Cropper:
    """Takes `size` steps of a video whose speed is changed by a factor of up to exp(±stretch)."""

    corpus: Corpus
    size: int
    stretch: float
    slots: int

    @classmethod
    def create(cls, corpus: Corpus, size: int, stretch: float) -> "Cropper":
        slots = 1
        for example in corpus.examples:
            starts, ends = np.sort(example.instances, axis=0).T
            begun = starts.searchsorted(ends + size * math.exp(stretch), "right")
            slots = max(slots, int((begun - ends.searchsorted(ends)).max(initial=0)))
        return cls(corpus, size, stretch, slots)

    @property
    def shape(self) -> CropShape:
        return CropShape(self.size, self.slots)

    def origins(self, places: Places, speeds: Float[np.ndarray, "n"]) -> Origin:
        """Places crops, at `speeds` from 0 for the slowest to 1 for the fastest."""
        lengths = self.corpus.lengths[places.videos]
        total = np.ceil(lengths / np.exp(self.stretch * (2 * speeds - 1)))
        spare, speed = np.maximum(total - self.size, 0), lengths / total
        # Overshooting gives a video's two ends their share of the crops.
        beyond = OVERSHOOT * self.size
        first = np.round(places.positions * (spare + 2 * beyond) - beyond).clip(0, spare)
        return Origin(places.videos, first, total, speed, first * speed % 1 + 1, places.weights)

    def rows(self, origin: Origin) -> Int[np.ndarray, "n window"]:
        window = np.arange(math.ceil(self.size * math.exp(self.stretch)) + 3)
        firsts = np.round(origin.first * origin.speed - origin.lead).astype(int)
        return self.corpus.rows(np.asarray(origin.video), firsts[:, None] + window)


def crop_targets(grid: Grid, crop: Crop, tier: Tier, temperature: float) -> Targets:
    """Makes the targets for the tier's segments and instances that the crop has not cut."""
    # Where the crop cuts the video, an action may go on beyond it, so nothing is learned there.
    low = jnp.where(crop.place.first > 0, 0, -jnp.inf)
    high = jnp.where(crop.place.first + crop.length < crop.place.total, crop.length, jnp.inf)

    def uncut(segments: Array) -> Array:
        return (segments[:, 0] > low) & (segments[:, 1] < high)

    grid = within(grid._replace(valid=grid.valid & uncut(grid.segments)), tier.low, tier.high)
    valid = crop.valid & uncut(crop.instances) & lasts_between(crop.instances, tier.low, tier.high)
    return grid_targets(grid, crop.instances, valid, temperature)
