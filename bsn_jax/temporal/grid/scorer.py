"""The default recipe's way from time steps to scored candidates."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import one_by_one_on_cpu
from bsn_jax.ops.proposals import Detections, Proposals, first_rows, strongest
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
from bsn_jax.temporal.grid.segments import Grid, Level, make_grid, pyramid
from bsn_jax.temporal.inputs import (
    CHANGE_CHANNELS,
    CHANGE_REACH,
    Steps,
    standardise,
    standardised_change,
    unit_scaling,
)
from bsn_jax.temporal.layers import add_noise, disturb_channels, forward
from bsn_jax.temporal.scorer import Encoded, Extent, Params, Scorer

EVIDENCE_WEIGHT = "trust"
"""The name under which run folders store the `weight` and the `bias` of PEM's evidence."""
_SHORTEST = 0.1
"""The steps that remain of a segment whose ends are shifted towards each other."""


@dataclasses.dataclass(frozen=True)
class GridScorer(Scorer):
    """The default recipe's networks, as `model.scorer` gives them.

    A segment's expected number of instances is exp(prior + weight × evidence + bias). The Flax
    modules `tem`, `pem`, `head` and `prior` take the entries of `model.params` of those names.
    """

    config: GridConfig

    @property
    def levels(self) -> tuple[Level, ...]:
        return pyramid(resolved(self.config.max_duration), resolved(self.config.grid.durations))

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
    def classifier(self) -> Classifier | None:
        return None if self.head else super().classifier

    @property
    def prior(self) -> Prior:
        return Prior(self.levels, resolved(self.config.grid.position))

    @property
    def events_exclude_each_other(self) -> bool:
        return resolved(self.config.detection.exclusive)

    def extent(self) -> Extent:
        stride, config = self.levels[-1].stride, self.config
        # Each level's convolution, and the segments' ends, read a stride or two further.
        reach = CHANGE_REACH + sum(config.tem.dilations) + 4 * stride
        longest = max(resolved(config.max_duration), resolved(config.detection.longest))
        return Extent(reach, longest, stride)

    def init(self, key: Key[Array, ""], channels: int) -> Params:
        tem_key, pem_key, prior_key = jax.random.split(key, 3)
        inputs = self._joined(jnp.zeros((1, channels)), jnp.zeros((1, CHANGE_CHANNELS)))
        (_, hidden), tem = self.tem.init_with_output(tem_key, *inputs, 1)
        return {
            "tem": tem,
            "pem": self.pem.init(pem_key, hidden, 1),
            "prior": self.prior.init(prior_key, 1, Place(*jnp.ones(3))),
            "scaling": unit_scaling(channels),
            EVIDENCE_WEIGHT: {"weight": jnp.ones(()), "bias": jnp.zeros(())},
        } | ({"head": self.head.init(key, hidden, jnp.zeros((1, 2)), 1)} if self.head else {})

    def grid(self, size: int, steps: Length) -> Grid:
        return make_grid(self.levels, size, steps, resolved(self.config.min_duration))

    def tem_inputs(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> tuple[Float[Array, "size channels"], Float[Array, "size scales"]]:
        """Standardises one video's features, and measures how fast they change."""
        values = jnp.where(jnp.arange(len(values))[:, None] < steps, values, 0)
        content = standardise(values, params["scaling"], self.input_kind)
        change = standardised_change(content, steps, params["scaling"]) * self.config.grid.change
        return jnp.asarray(content), jnp.asarray(change)

    def run_tem(
        self,
        params: Params,
        values: Float[Array, "size channels"],
        steps: Length,
        key: Key[Array, ""] | None = None,
    ) -> tuple[Float[Array, "size 3"], Float[Array, "size hidden"]]:
        """Returns TEM's logits and hidden features. A key adds noise and dropout."""
        (content, change), rngs = self.tem_inputs(params, values, steps), {}
        if key is not None:
            content_key, change_key, rngs["dropout"], channel_key = jax.random.split(key, 4)
            grid = self.config.grid
            noise, offset, dropout = map(
                resolved, (grid.noise, grid.input_offset, grid.input_dropout)
            )
            content = disturb_channels(
                add_noise(content, noise, content_key), offset, dropout, channel_key
            )
            change = add_noise(change, noise, change_key)
        return forward(self.tem, params["tem"], *self._joined(content, change), steps, rngs=rngs)

    def _joined(self, content: Array, change: Array) -> list[Array]:
        """Lists TEM's inputs, which a user's TEM gets as one array."""
        return (
            [jnp.concatenate([content, change], axis=1)] if self.custom_tem else [content, change]
        )

    def encode(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> Encoded:
        # The products are narrow, so a CPU gains more from its cache than from a batch.
        logits, hidden = one_by_one_on_cpu(self.run_tem)(params, values, steps)
        return Encoded(Curves(*jax.nn.sigmoid(logits).T), hidden)

    def score(
        self, params: Params, video: Steps, encoded: Encoded, capacity: int, count: Length
    ) -> Proposals:
        """Scores the strongest segments by their expected number of instances."""
        size, steps, scale = len(encoded.hidden), video.length, params[EVIDENCE_WEIGHT]
        grid = self.grid(size, steps)
        evidence = forward(self.pem, params["pem"], encoded.hidden, steps)
        place = Place(jnp.float32(0), jnp.float32(steps), jnp.asarray(video.snippets_per_step))
        prior = forward(self.prior, params["prior"], size, place)
        log_rates = prior + scale["weight"] * evidence.log_ratio + scale["bias"]
        segments = grid.segments
        if self.config.grid.shifts:
            shifts = scale["weight"] * evidence.shifts.clip(-0.5, 0.5)
            starts, ends = (segments + shifts * grid.strides[:, None]).T
            starts = starts.clip(0, steps - _SHORTEST)
            segments = jnp.stack([starts, ends.clip(starts + _SHORTEST, steps)], axis=1)
        found = first_rows(strongest(Proposals(segments, log_rates, grid.valid), capacity), count)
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
        logits, _ = forward(self.head, params["head"], encoded.hidden, found.segments, video.length)
        return shared_among_classes(found, logits, capacity)

    def events(
        self, params: Params, video: Steps, encoded: Encoded, found: Detections
    ) -> Detections:
        exclusive, size = self.events_exclude_each_other, len(encoded.hidden)
        chosen = choose_events(found, size, exclusive)
        if not 0 < (longest := resolved(self.config.detection.longest)) < size or self.classifier:
            return chosen
        chances = jnp.stack([encoded.curves.action, 1 - encoded.curves.action], axis=1)
        if self.head:
            _, logits = forward(
                self.head, params["head"], encoded.hidden, jnp.zeros((1, 2)), video.length
            )
            chances = jax.nn.softmax(logits)
        return with_long_events(chosen, chances, video.length, longest, exclusive)
