"""The default recipe's way from time steps to scored candidates."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from bsn_jax.ops.bands import BAND_REACH
from bsn_jax.ops.interpolation import Length, downsample
from bsn_jax.ops.loops import one_by_one_on_cpu
from bsn_jax.ops.proposals import Detections, Proposals, first_rows, joined, strongest
from bsn_jax.temporal.classifier import Classifier
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.curves import Curves, CustomTEM
from bsn_jax.temporal.grid.config import GridConfig
from bsn_jax.temporal.grid.events import (
    choose_events,
    shared_among_classes,
    sharing_time,
    with_long_events,
)
from bsn_jax.temporal.grid.networks import ClassHead, DilatedTEM, GridPEM, Place, Prior
from bsn_jax.temporal.grid.points import (
    PointHead,
    PointRates,
    best_of_each_step,
    peak_reach,
    peaks,
)
from bsn_jax.temporal.grid.segments import Grid, Level, Tier, make_grid, pyramid, tiers_of, within
from bsn_jax.temporal.inputs import (
    Rows,
    Steps,
    change_reach,
    log_powers,
    rate_of_change,
    scaled,
    standardise,
    step_width,
    unit_scaling,
)
from bsn_jax.temporal.layers import add_noise, disturb_channels, forward
from bsn_jax.temporal.scorer import Encoded, Extent, Params, Scorer

EVIDENCE_WEIGHT = "trust"
"""The name under which run folders store the `weight` and the `bias` of PEM's evidence."""
_SHORTEST = 0.1
"""The steps that remain of a segment whose ends are shifted towards each other."""
_TIER_MARK = 2.0
"""From one tier to the next, the input that tells them apart grows by this."""


class TemInputs(NamedTuple):
    content: Rows
    """The standardised features, followed by their bands."""
    change: Rows
    """How fast they change. With several tiers, the last channel says which this is."""


@dataclasses.dataclass(frozen=True)
class GridScorer(Scorer):
    """The default recipe's networks, as `model.scorer` gives them.

    A segment's expected number of instances is exp(prior + weight × evidence + bias). The Flax
    modules `tem`, `pem`, `head`, `prior` and `point_head` take the entries of `model.params` of
    those names. A model that has only points lacks PEM.
    """

    config: GridConfig

    @property
    def levels(self) -> tuple[Level, ...]:
        longest = self.config.longest_in_window(resolved(self.config.max_duration))
        return pyramid(longest, resolved(self.config.grid.durations))

    @property
    def tiers(self) -> tuple[Tier, ...]:
        return tiers_of(self.levels, resolved(self.config.max_duration))

    @property
    def tem(self) -> nn.Module:
        if self.custom_tem:
            return CustomTEM(self.custom_tem)
        return DilatedTEM(
            self.config.tem.hidden, self.config.tem.dilations, self.config.grid.dropout
        )

    @property
    def pem(self) -> GridPEM:
        return GridPEM(self.levels, self.config.pem.hidden, self.config.grid.dropout)

    @property
    def head(self) -> ClassHead | None:
        return ClassHead(self.classes) if self.classes and self.config.tem.classes else None

    @property
    def point_head(self) -> PointHead | None:
        return PointHead(count) if (count := self.kinds.point_classes) else None

    @property
    def classifier(self) -> Classifier | None:
        return None if self.head else super().classifier

    @property
    def prior(self) -> Prior:
        return Prior(self.levels, resolved(self.config.grid.position))

    @property
    def events_exclude_each_other(self) -> bool:
        return resolved(self.config.detection.exclusive)

    @property
    def points_exclude_each_other(self) -> bool:
        return resolved(self.config.points.exclusive)

    @property
    def change_width(self) -> int:
        return self.config.change_lags + 1 + (len(self.tiers) > 1)

    def extent(self) -> Extent:
        stride, zoom, config = self.levels[-1].stride, self.tiers[-1].zoom, self.config
        inputs = max(change_reach(config.change_lags), BAND_REACH * bool(config.band_count))
        # Each level's convolution, and the segments' ends, read a stride or two further.
        networks = sum(config.tem.dilations) + 4 * stride
        longest = max(resolved(config.max_duration), resolved(config.detection.longest))
        gap = resolved(config.points.gap) if self.point_head else 0.0
        networks += peak_reach(gap) if self.point_head else 0
        return Extent(inputs + zoom * networks, longest, zoom * stride, gap)

    def init(self, key: Key[Array, ""], channels: int) -> Params:
        tem_key, pem_key, prior_key = jax.random.split(key, 3)
        widths = step_width(self.config, channels), self.change_width
        inputs = self._joined(TemInputs(*(jnp.zeros((1, width)) for width in widths)))
        (_, hidden), tem = self.tem.init_with_output(tem_key, *inputs, 1)
        params: Params = {
            "tem": tem,
            "prior": {},
            "scaling": unit_scaling(self.config, channels),
            EVIDENCE_WEIGHT: {"weight": jnp.ones(()), "bias": jnp.zeros(())},
        }
        if self.kinds.has_segments:
            params["pem"] = self.pem.init(pem_key, hidden, 1)
            params["prior"] = self.prior.init(prior_key, 1, Place(*jnp.ones(3)))
        if self.head:
            params["head"] = self.head.init(key, hidden, jnp.zeros((1, 2)), 1)
        if self.point_head:
            params["point_head"] = self.point_head.init(key, hidden)
            ones = jnp.ones(self.kinds.point_classes)
            params["prior"] |= {"points": {"log_rates": -4 * ones, "scatter": ones}}
        return params

    def grid(self, size: int, steps: Length) -> Grid:
        return make_grid(self.levels, size, steps, resolved(self.config.min_duration))

    def tem_inputs(self, params: Params, values: Rows, steps: Length) -> TemInputs:
        """Standardises one video's steps, and measures how fast they change, in NumPy or JAX."""
        xp, scaling, grid = values.__array_namespace__(), params["scaling"], self.config.grid
        values = xp.where(xp.arange(len(values))[:, None] < steps, values, 0)
        content = standardise(values, scaling, self.input_kind)
        change = rate_of_change(content, steps, self.config.change_lags, grid.change_floor)
        change = scaled(change, scaling["change"]) * grid.change
        if bands := scaling.get("bands"):
            powers = scaled(log_powers(values, bands["floor"]), bands)
            content = xp.concatenate([content, powers], axis=1)
        return TemInputs(
            content, xp.pad(change, ((0, 0), (0, self.change_width - change.shape[1])))
        )

    def zoomed_out(self, inputs: TemInputs, steps: Length) -> tuple[TemInputs, Length]:
        """Pools one tier's inputs for the next, in NumPy or JAX."""
        xp, factor = inputs.change.__array_namespace__(), self.levels[-1].stride
        (content, length), (change, _) = (downsample(part, steps, factor) for part in inputs)
        is_mark = xp.arange(self.change_width)[None] == self.change_width - 1
        return TemInputs(content, xp.where(is_mark, change + _TIER_MARK, change)), length

    def run_tem(
        self, params: Params, inputs: TemInputs, steps: Length, key: Key[Array, ""] | None = None
    ) -> tuple[Float[Array, "size 3"], Float[Array, "size hidden"]]:
        """Returns TEM's logits and hidden features. A key adds noise and dropout."""
        (content, change), rngs = map(jnp.asarray, inputs), {}
        if key is not None:
            content_key, change_key, rngs["dropout"], channel_key = jax.random.split(key, 4)
            grid = self.config.grid
            noise, offset, dropout = map(
                resolved, (grid.noise, grid.input_offset, grid.input_dropout)
            )
            channels = content.shape[1] // (1 + self.config.band_count)
            is_spared = np.arange(content.shape[1]) % channels >= channels - resolved(
                grid.spared_channels
            )
            content = add_noise(content, noise, content_key)
            content = disturb_channels(
                content, offset, np.where(is_spared, 0, dropout), channel_key
            )
            change = add_noise(change, noise, change_key)
        arguments = self._joined(TemInputs(content, change))
        return forward(self.tem, params["tem"], *arguments, steps, rngs=rngs)

    def _joined(self, inputs: TemInputs) -> list[Rows]:
        """Lists TEM's inputs, which a user's TEM gets as one array."""
        return [jnp.concatenate(inputs, axis=1)] if self.custom_tem else [*inputs]

    def log_prior(
        self, params: Params, size: int, place: Place, zoom: Float[Array, ""] | int
    ) -> Float[Array, "n"]:
        """Applies the prior to a tier, whose segments each stand for zoom² of the finest."""
        return forward(self.prior, params, size, place) + 2 * jnp.log(zoom)

    def point_rates(
        self, params: Params, prior: Params, hidden: Float[Array, "size width"]
    ) -> PointRates:
        """Rates the points at each step of the finest tier, by the prior and the evidence."""
        assert self.point_head
        evidence, shifts = forward(self.point_head, params["point_head"], hidden)
        return PointRates(prior["points"]["log_rates"][None] + evidence, shifts)

    def encode(self, params: Params, values: Float[Array, "size width"], steps: Length) -> Encoded:
        """Runs TEM on each tier. The hidden features of a tier follow those of the one before."""

        def run(params: Params, values: Array, steps: Length) -> Encoded:
            inputs = self.tem_inputs(params, values, steps)
            outputs = [self.run_tem(params, inputs, steps)]
            for _ in self.tiers[1:]:
                inputs, steps = self.zoomed_out(inputs, steps)
                outputs.append(self.run_tem(params, inputs, steps))
            curves = Curves(*jax.nn.sigmoid(outputs[0][0]).T)
            return Encoded(curves, jnp.concatenate([hidden for _, hidden in outputs]))

        # The products are narrow, so a CPU gains more from its cache than from a batch.
        return one_by_one_on_cpu(run)(params, values, steps)

    def _by_tier(self, encoded: Encoded, steps: Length) -> Iterator[tuple[Tier, Array, Any]]:
        """Yields each tier with its hidden features and its number of steps."""
        rest = encoded.hidden
        for tier in self.tiers:
            size = -(-len(encoded.curves.action) // tier.zoom)
            yield tier, rest[:size], (steps + tier.zoom - 1) // tier.zoom
            rest = rest[size:]

    def _log_rates(
        self, params: Params, video: Steps, tier: Tier, hidden: Array, steps: Length
    ) -> Proposals:
        """Scores all segments of one tier, and gives them in the video's steps."""
        scale, grid = params[EVIDENCE_WEIGHT], within(self.grid(len(hidden), steps), *tier[1:])
        evidence = forward(self.pem, params["pem"], hidden, steps)
        snippets = tier.zoom * jnp.asarray(video.snippets_per_step)
        place = Place(jnp.float32(0), jnp.float32(steps), snippets)
        prior = self.log_prior(params["prior"], len(hidden), place, tier.zoom)
        log_rates = prior + scale["weight"] * evidence.log_ratio + scale["bias"]
        shifts = self.config.grid.shifts * scale["weight"] * evidence.shifts.clip(-0.5, 0.5)
        starts, ends = tier.zoom * (grid.segments + shifts * grid.strides[:, None]).T
        starts = starts.clip(0, video.length - _SHORTEST)
        segments = jnp.stack([starts, ends.clip(starts + _SHORTEST, video.length)], axis=1)
        return Proposals(segments, log_rates, grid.valid)

    def score(
        self, params: Params, video: Steps, encoded: Encoded, capacity: int, count: Length
    ) -> Proposals:
        """Scores the strongest segments by their expected number of instances."""
        tiers = [self._log_rates(params, video, *t) for t in self._by_tier(encoded, video.length)]
        found = first_rows(strongest(joined(tiers), capacity), count)
        # An unfamiliar input can make PEM far too sure. A segment holds each class at most once.
        max_rate = self.classes if self.head and not self.events_exclude_each_other else 1
        rates = jnp.exp(found.scores.clip(max=math.log(max_rate)))
        return found._replace(scores=jnp.where(found.valid, rates, 0))

    def unlabelled(self, found: Proposals) -> Proposals:
        """Counts the instances of several classes in one place as one."""
        return found._replace(scores=jnp.where(found.scores > 1, 1, found.scores))

    def labelled(
        self, params: Params, video: Steps, encoded: Encoded, found: Proposals, capacity: int
    ) -> Detections:
        if self.events_exclude_each_other:
            weight = params[EVIDENCE_WEIGHT]["weight"]
            found = sharing_time(found, encoded.curves.action, video.length, weight)
        if not self.head:
            return super().labelled(params, video, encoded, found, capacity)
        logits = jnp.zeros((len(found.scores), self.classes))
        for tier, hidden, steps in self._by_tier(encoded, video.length):
            segments = found.segments / tier.zoom
            in_tier, _ = forward(self.head, params["head"], hidden, segments, steps, tier.zoom)
            logits = jnp.where(jnp.diff(segments) >= tier.low, in_tier, logits)
        return shared_among_classes(found, logits, capacity)

    def points(self, params: Params, video: Steps, encoded: Encoded, ranked: bool) -> Detections:
        size, config = len(video.values), self.config.points
        rates = self.point_rates(params, params["prior"], encoded.hidden[:size])
        scatter = params["prior"]["points"]["scatter"]
        found = peaks(
            rates, scatter, video.length, resolved(config.gap), resolved(config.exclusive)
        )
        if config.exclusive and not ranked:
            return best_of_each_step(found, self.kinds.point_classes)
        return strongest(found, size)

    def events(
        self, params: Params, video: Steps, encoded: Encoded, found: Detections
    ) -> Detections:
        exclusive, size = self.events_exclude_each_other, len(video.values)
        chosen = choose_events(found, size, exclusive)
        if not 0 < (longest := resolved(self.config.detection.longest)) < size or self.classifier:
            return chosen
        chances = jnp.stack([encoded.curves.action, 1 - encoded.curves.action], axis=1)
        if self.head:
            inputs = encoded.hidden[:size], jnp.zeros((1, 2)), video.length
            chances = jax.nn.softmax(forward(self.head, params["head"], *inputs)[1])
        # Blanks cannot show TEM every level at which a sensor may freeze.
        means = video.values[:, : video.values.shape[1] // (1 + self.config.band_count)]
        is_frozen = (means == jnp.roll(means, 1, axis=0)).all(axis=1, keepdims=True)
        background = jnp.arange(chances.shape[1])[None] == chances.shape[1] - 1
        chances = jnp.where(is_frozen, background, chances)
        return with_long_events(chosen, chances, video.length, longest, exclusive)
