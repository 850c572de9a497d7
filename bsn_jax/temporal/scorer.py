"""The two ways from a video's steps to scored candidates: pairs of peaks, or the whole grid."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from bsn_jax.data.features.sequences import InputKind
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.proposals import Proposals, strongest
from bsn_jax.temporal.config import Config, resolved
from bsn_jax.temporal.grid.networks import DilatedTEM, GridPEM, Place, Prior
from bsn_jax.temporal.grid.segments import Grid, Level, make_grid, pyramid
from bsn_jax.temporal.layers import add_noise, forward
from bsn_jax.temporal.paper.pem import PEM
from bsn_jax.temporal.paper.pgm import bsp_features, bsp_width, candidates
from bsn_jax.temporal.paper.tem import TEM, Curves
from bsn_jax.temporal.scaling import CHANGE_CHANNELS, standardise, standardised_change

Params = dict[str, Any]
_SHORTEST = 0.1
"""Steps that remain of a segment whose ends are shifted towards each other."""


@dataclasses.dataclass(frozen=True)
class PeakScorer:
    """The paper's: TEM's peaks are paired, and PEM rates each pair by its BSP feature."""

    config: Config
    input_kind: InputKind

    @property
    def tem(self) -> TEM:
        return TEM(self.config.tem.hidden, self.config.tem.logit_scale)

    @property
    def pem(self) -> PEM:
        return PEM(self.config.pem.hidden, self.config.pem.layer_scale)

    def init(self, key: Key[Array, ""], channels: int) -> Params:
        tem_key, pem_key = jax.random.split(key)
        params = {"pem": self.pem.init(pem_key, jnp.zeros(bsp_width(self.config.pgm)))}
        if self.input_kind == "features":
            params["tem"] = self.tem.init(tem_key, jnp.zeros((1, channels)), 1)
        return params

    def encode(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> Float[Array, "size 3"]:
        """TEM's curves."""
        if self.input_kind == "curves":
            return values
        return jax.nn.sigmoid(forward(self.tem, params["tem"], values, steps))

    def curves(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> Curves:
        return Curves(*self.encode(params, values, steps).T)

    def describe(
        self, encoded: Float[Array, "size 3"], steps: Length, count: int
    ) -> tuple[Proposals, Float[Array, "n points"]]:
        """PGM: the strongest candidates, and their BSP features."""
        curves = Curves(*encoded.T)
        low, high = resolved(self.config.min_duration), resolved(self.config.max_duration)
        found = candidates(curves, steps, high, count, low, self.config.pgm)
        return found, bsp_features(curves.action, found.segments, steps, self.config.pgm)

    def score(
        self,
        params: Params,
        encoded: Float[Array, "size 3"],
        steps: Length,
        snippets_per_step: Float[Array, ""],
        count: int,
    ) -> Proposals:
        found, bsp = self.describe(encoded, steps, count)
        if not self.config.pem.enabled:
            return found
        confidence = jax.nn.sigmoid(forward(self.pem, params["pem"], bsp))
        return found._replace(scores=confidence * found.scores)  # equation 4


@dataclasses.dataclass(frozen=True)
class GridScorer:
    """The default: a segment's expected number of instances is exp(prior + trust × evidence)."""

    config: Config
    input_kind: InputKind

    @property
    def levels(self) -> tuple[Level, ...]:
        return pyramid(resolved(self.config.max_duration), resolved(self.config.grid.durations))

    @property
    def tem(self) -> DilatedTEM:
        return DilatedTEM(
            self.config.tem.hidden, self.config.tem.dilations, self.config.grid.dropout
        )

    @property
    def pem(self) -> GridPEM:
        return GridPEM(self.levels, self.config.pem.hidden, self.config.grid.dropout)

    @property
    def prior(self) -> Prior:
        return Prior(self.levels, resolved(self.config.grid.position))

    def init(self, key: Key[Array, ""], channels: int) -> Params:
        tem_key, pem_key, prior_key = jax.random.split(key, 3)
        return {
            "tem": self.tem.init(
                tem_key, jnp.zeros((1, channels)), jnp.zeros((1, CHANGE_CHANNELS)), 1
            ),
            "pem": self.pem.init(pem_key, jnp.zeros((1, self.config.tem.hidden)), 1),
            "prior": self.prior.init(prior_key, 1, Place(*jnp.ones(3))),
            "trust": {"weight": jnp.ones(()), "bias": jnp.zeros(())},
        }

    def grid(self, size: int, steps: Length) -> Grid:
        return make_grid(self.levels, size, steps, resolved(self.config.min_duration))

    def run_tem(
        self,
        params: Params,
        values: Float[Array, "size channels"],
        steps: Length,
        key: Key[Array, ""] | None = None,
    ) -> tuple[Float[Array, "size 3"], Float[Array, "size hidden"]]:
        """TEM's logits and hidden features. With a key, under noise and dropout."""
        values = jnp.where(jnp.arange(len(values))[:, None] < steps, values, 0)
        content = standardise(values, params["scaling"], self.input_kind)
        change = standardised_change(content, steps, params["scaling"]) * self.config.grid.change
        inputs, rngs = [jnp.asarray(content), jnp.asarray(change)], {}
        if key is not None:
            *keys, rngs["dropout"] = jax.random.split(key, 3)
            inputs = [
                add_noise(x, self.config.grid.noise, k) for x, k in zip(inputs, keys, strict=True)
            ]
        return forward(self.tem, params["tem"], *inputs, steps, rngs=rngs)

    def encode(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> Float[Array, "size hidden"]:
        return self.run_tem(params, values, steps)[1]

    def curves(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> Curves:
        return Curves(*jax.nn.sigmoid(self.run_tem(params, values, steps)[0]).T)

    def score(
        self,
        params: Params,
        encoded: Float[Array, "size hidden"],
        steps: Length,
        snippets_per_step: Float[Array, ""],
        count: int,
    ) -> Proposals:
        grid, trust = self.grid(len(encoded), steps), params["trust"]
        evidence = forward(self.pem, params["pem"], encoded, steps)
        place = Place(jnp.float32(0), jnp.float32(steps), snippets_per_step)
        prior = forward(self.prior, params["prior"], len(encoded), place)
        log_rates = prior + trust["weight"] * evidence.log_ratio + trust["bias"]
        segments = grid.segments
        if self.config.grid.shifts:
            shifts = jnp.minimum(trust["weight"], 1) * evidence.shifts.clip(-0.5, 0.5)
            starts, ends = (segments + shifts * grid.strides[:, None]).T
            starts = starts.clip(0, steps - _SHORTEST)
            segments = jnp.stack([starts, ends.clip(starts + _SHORTEST, steps)], axis=1)
        found = strongest(Proposals(segments, log_rates, grid.valid), count)
        # A segment holds at most one instance, however sure an unfamiliar input makes PEM.
        return found._replace(scores=jnp.where(found.valid, jnp.exp(found.scores.clip(max=0)), 0))
