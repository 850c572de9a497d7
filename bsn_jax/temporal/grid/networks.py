"""The default recipe's networks: a dilated TEM, a PEM over the whole grid, and the prior."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bsn_jax.ops.interpolation import Length, downsample, mean_inside, sample_rows
from bsn_jax.ops.loops import sharded_like
from bsn_jax.ops.spans import span_ends, span_means
from bsn_jax.temporal.grid.segments import Level, flatten
from bsn_jax.temporal.layers import Residual


class DilatedTEM(nn.Module):
    """The default's temporal evaluation module (TEM), of residual dilated convolutions.

    It takes one video's standardised features, how fast they change, and its length. It gives the
    logits of action, start and end, and the hidden features that they come from.

    Attributes:
        hidden: The width of every layer.
        dilations: There is one residual block for each.
        dropout: The share of each block's channels that is dropped, given a `dropout` key.
    """

    hidden: int
    dilations: tuple[int, ...]
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "time channels"],
        change: Float[Array, "time scales"],
        length: Length,
    ) -> tuple[Float[Array, "time 3"], Float[Array, "time hidden"]]:
        valid = jnp.arange(len(features)) < length
        # A few videos teach that actions begin where the picture changes, but not what each of
        # 2,048 channels means. At full weight, those would be learned by heart first.
        weight = min(2 / math.sqrt(features.shape[1]), 1)
        x = weight * nn.Dense(self.hidden, name="content")(features)
        x += nn.Dense(self.hidden, use_bias=False, name="change")(change) / 2
        x = jnp.where(valid[:, None], x, 0)
        for index, dilation in enumerate(self.dilations):
            x = Residual(dilation, self.dropout, name=f"block{index}")(x, valid)
        x = nn.LayerNorm(name="norm")(x)
        return nn.Dense(3, name="curves")(x), x


class ClassHead(nn.Module):
    """Rates each class at each step as starting, going on and ending. A segment adds those up.

    It also gives logits for each step, with the background last. They teach TEM the classes
    from every step, where the segments give only one example for each instance.

    Attributes:
        classes: How many there are.
    """

    classes: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "time width"],
        segments: Float[Array, "n 2"],
        length: Length,
        zoom: Float[Array, ""] | int = 1,
    ) -> tuple[Float[Array, "n classes"], Float[Array, "time classes+1"]]:
        zeros, (starts, ends) = nn.initializers.zeros, segments.T
        roles = nn.Dense(3 * self.classes, kernel_init=zeros, name="roles")(x)
        starting, going_on, ending = jnp.split(roles, 3, axis=1)
        # With its square, this gives each class a log-normal duration.
        duration = jnp.log(jnp.maximum(ends - starts, 0.1) * zoom / 12)
        powers = jnp.stack([duration, duration**2], axis=1)
        logits = (
            sample_rows(starting, starts, length)
            + mean_inside(going_on, segments, length)
            + sample_rows(ending, ends, length)
            + nn.Dense(self.classes, use_bias=False, kernel_init=zeros, name="duration")(powers)
        )
        return logits, nn.Dense(self.classes + 1, name="own")(x)


class Evidence(NamedTuple):
    """What the features say about each segment of the grid."""

    log_ratio: Float[Array, "n"]
    """How much likelier the segment is to be an instance than the prior says, as a logarithm."""
    shifts: Float[Array, "n 2"]
    """How far to move its start and its end, in strides."""


class GridPEM(nn.Module):
    """The default's proposal evaluation module (PEM), which rates every segment of the grid.

    It takes TEM's hidden features and the video's length, and gives the `Evidence`. A segment is
    described by the features at both its ends, and by their mean between.

    Attributes:
        levels: The grid's strides and durations, as `model.scorer.levels` gives them.
        hidden: The width of a segment's description.
        dropout: As in `DilatedTEM`.
    """

    levels: tuple[Level, ...]
    hidden: int
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "time width"], length: Length) -> Evidence:
        # The levels share these, so rare durations learn from the common ones.
        opening = nn.Dense(self.hidden, name="start")
        closing = nn.Dense(self.hidden, use_bias=False, name="end")
        content = nn.Dense(self.hidden, use_bias=False, name="centre")
        output = nn.Dense(3, kernel_init=nn.initializers.zeros, name="output")
        outputs = []
        for index, level in enumerate(self.levels):
            if index:
                x, length = downsample(x, length, 2)
            valid = jnp.arange(len(x)) < length
            if index:
                x = Residual(1, self.dropout, name=f"block{index}")(x, valid)
            size, spans = len(x), (level.shortest, level.longest)
            padded = jnp.pad(jnp.where(valid[:, None], x, 0), ((1, level.longest), (0, 0)))
            edges = jnp.concatenate([padded[:-1], padded[1:]], axis=1)
            ends = span_ends(closing(edges), *spans)
            inside = span_means(content(padded[1:]), *spans)
            by_duration = self.param(
                f"durations{index}", nn.initializers.zeros, (len(ends), self.hidden)
            )
            # The slice follows the product, or its gradient's padding would be fused with that.
            # XLA's kernel for the two reads beyond its buffer on a CPU (jaxlib 0.10).
            joined = opening(edges)[None, :size] + ends + inside + by_duration[:, None]
            outputs.append(output(nn.relu(joined)))
        rows = flatten(outputs)
        # Confident evidence spans about 15 nats, far more than a fresh layer's outputs do.
        return Evidence(3 * rows[:, 0], rows[:, 1:])


class Place(NamedTuple):
    """Where a stretch of steps lies in its video."""

    first: Float[Array, ""]
    total: Float[Array, ""]
    """The whole video's length, in steps."""
    snippets_per_step: Float[Array, ""]


class Prior(nn.Module):
    """Gives the log of each segment's expected number of instances, before the video is seen.

    It takes the number of steps, and their `Place` in the video.

    Attributes:
        levels: As in `GridPEM`.
        position: Whether it knows where a segment lies, and not only how long it is.
    """

    levels: tuple[Level, ...]
    position: bool

    @nn.compact
    def __call__(self, size: int, place: Place) -> Float[Array, "n"]:
        hidden, output = nn.Dense(32, name="hidden"), nn.Dense(1, name="output")
        total = jnp.maximum(place.total, 1)
        rates = []
        for level in self.levels:
            starts, durations = place.first + level.starts(size), level.durations()
            inputs = [jnp.log(durations * jnp.maximum(place.snippets_per_step, 1e-3) / 16)]
            if self.position:
                ends = jnp.minimum(starts + durations, total)
                inputs += [4 * starts / total - 2, 4 * ends / total - 2]
                inputs += [jnp.log(4 * durations / total), jnp.log(level.stride)]
                inputs += [starts <= 0, ends >= total]
            columns = sharded_like(total, jnp.broadcast_arrays(*inputs))
            stacked = jnp.stack(columns, axis=-1, dtype="float32")
            # A segment stands for stride² pairs of a start and an end. Few are instances.
            rate = output(nn.gelu(hidden(stacked)))[..., 0] + 2 * np.log(level.stride) - 7
            rates.append(jnp.broadcast_to(rate, (len(durations), starts.size)))
        return flatten(rates)
