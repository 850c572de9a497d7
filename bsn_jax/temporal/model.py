"""The model that joins the stages: one pure function from features to final proposals."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key

from bsn_jax.data.results import Result
from bsn_jax.data.sequences import CURVE_NAMES, Kind, Sequence, as_rows
from bsn_jax.data.timeline import Timeline, Timing
from bsn_jax.errors import InputError
from bsn_jax.ops.interpolation import Length, rescale
from bsn_jax.ops.proposals import Proposals
from bsn_jax.ops.suppression import greedy_nms, soft_nms
from bsn_jax.temporal.batching import map_videos
from bsn_jax.temporal.config import Config, SuppressionConfig, chosen
from bsn_jax.temporal.layers import forward
from bsn_jax.temporal.pem import PEM
from bsn_jax.temporal.pgm import bsp_features, bsp_width, candidates
from bsn_jax.temporal.tem import TEM, Curves

_CANDIDATES_PER_PROPOSAL = 8


class Model(flax.struct.PyTreeNode):
    """A config with its weights. It is a pytree, so it can be an argument of a jitted function."""

    params: dict[str, Any]
    config: Config = flax.struct.field(pytree_node=False)
    takes: Kind = flax.struct.field(pytree_node=False)
    channels: int = flax.struct.field(pytree_node=False)

    @classmethod
    def create(cls, config: Config, takes: Kind, channels: int, seed: int = 0) -> "Model":
        """A model with random weights."""
        empty = cls({}, config, takes, channels)
        return empty.replace(params=jax.jit(cls.initial_params)(empty, jax.random.key(seed)))

    def initial_params(self, key: Key[Array, ""]) -> dict[str, Any]:
        tem_key, pem_key = jax.random.split(key)
        params = {"pem": self.pem.init(pem_key, jnp.zeros(bsp_width(self.config.pgm)))}
        if self.takes == "features":
            params["tem"] = self.tem.init(tem_key, jnp.zeros((1, self.channels)), 1)
        return params

    @property
    def tem(self) -> TEM:
        return TEM(self.config.tem.hidden, self.config.tem.logit_scale)

    @property
    def pem(self) -> PEM:
        return PEM(self.config.pem.hidden, self.config.pem.layer_scale)

    def without_tem(self) -> "Model":
        """The same model, taking curves that were made elsewhere."""
        return self.replace(params={"pem": self.params["pem"]}, takes="curves", channels=3)

    def apply(
        self, features: Float[ArrayLike, "time channels"], length: Length, max_proposals: int = 100
    ) -> Proposals:
        """One video's proposals, best first, in units of its snippets. Pure, of fixed shapes.

        Rows of `features` from `length` on are padding, and may hold anything.
        """
        values, cells = self.to_cells(features, length)
        count = max(self.config.max_candidates, _CANDIDATES_PER_PROPOSAL * max_proposals)
        found, bsp = self.describe(self.curves(values, cells), cells, count)
        confidence = jax.nn.sigmoid(forward(self.pem, self.params["pem"], bsp))
        fused = found._replace(scores=confidence * found.scores)  # equation 4
        picks = suppress(fused, max_proposals, cells, self.config.suppression)
        if self.config.rescale_to:
            return picks._replace(segments=picks.segments * (length / self.config.rescale_to))
        return picks

    def to_cells(
        self, features: Float[ArrayLike, "time channels"], length: Length
    ) -> tuple[Float[Array, "cells channels"], Length]:
        """The video as the networks see it, rescaled or not, and its length in those cells."""
        values = jnp.asarray(features, jnp.float32)
        self._check_width(values.shape[1])
        length = jnp.minimum(length, len(values))
        if not (size := self.config.rescale_to):
            return values, length
        return rescale(values, length, size), jnp.where(length > 0, size, 0)

    def curves(self, values: Float[Array, "cells channels"], cells: Length) -> Curves:
        if self.takes == "features":
            values = jax.nn.sigmoid(forward(self.tem, self.params["tem"], values, cells))
        return Curves(*values.T)

    def describe(
        self, curves: Curves, cells: Length, count: int
    ) -> tuple[Proposals, Float[Array, "n points"]]:
        """PGM: the strongest candidates, and their BSP features."""
        low, high = chosen(self.config.min_duration), chosen(self.config.max_duration)
        found = candidates(curves, cells, high, count, low, self.config.pgm)
        return found, bsp_features(curves.action, found.segments, cells, self.config.pgm)

    def propose(
        self,
        features: Any,
        duration: float | None = None,
        *,
        snippet_seconds: float | None = None,
        max_proposals: int = 100,
    ) -> tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "n"]]:
        """One video's segments in seconds and their scores, best first."""
        [(_, result)] = self.propose_all(
            [self.as_sequence(features, Timing(duration, None, snippet_seconds))], max_proposals
        )
        return result.segments, result.scores

    def propose_all(
        self, videos: Iterable[Sequence], max_proposals: int = 100
    ) -> Iterator[tuple[str, Result]]:
        """Each video's id and proposals, in the order in which they finish."""
        if max_proposals < 1:
            raise InputError(f"max_proposals must be at least 1, not {max_proposals}.")
        function = functools.partial(_apply_to_batch, jax.device_put(self), max_proposals)
        for video, proposals in map_videos(function, videos):
            yield video.id, _in_seconds(proposals, video.timeline)

    def as_sequence(self, features: Any, timing: Timing, name: str = "") -> Sequence:
        """Checks an array that a caller hands in, and gives it its times."""
        values = as_rows(np.asarray(features), f"The array of {self.takes}")
        self._check_width(values.shape[1])
        if self.takes == "curves" and not 0 <= values.min() <= values.max() <= 1:
            raise InputError("This model takes curves, which are probabilities from 0 to 1.")
        timeline = timing.of_even_snippets(len(values))
        return Sequence(name, values[: timeline.snippets_inside()], timeline)

    def _check_width(self, channels: int) -> None:
        if channels != self.channels:
            names = f" ({', '.join(CURVE_NAMES)})" if self.takes == "curves" else ""
            raise InputError(
                f"This model takes {self.takes} as snippets × {self.channels}{names}, "
                f"not snippets × {channels}."
            )


def suppress(found: Proposals, count: int, cells: Length, config: SuppressionConfig) -> Proposals:
    """The final `count` proposals, by the config's method."""
    if config.method == "greedy":
        return greedy_nms(found, count, config.threshold)
    slope = config.threshold_slope / jnp.maximum(cells, 1)
    return soft_nms(
        found, count, config.threshold, config.epsilon, threshold_slope=slope, strict=config.strict
    )


@functools.partial(jax.jit, static_argnums=1)
def _apply_to_batch(
    model: Model, max_proposals: int, values: Float[Array, "videos time channels"], lengths: Array
) -> Proposals:
    return jax.vmap(functools.partial(model.apply, max_proposals=max_proposals))(values, lengths)


def _in_seconds(proposals: Proposals, timeline: Timeline) -> Result:
    segments = timeline.to_seconds(np.asarray(proposals.segments))
    keep = proposals.valid & (segments[:, 1] > segments[:, 0])
    return Result(segments[keep], np.asarray(proposals.scores)[keep])
