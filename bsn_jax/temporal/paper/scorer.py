"""The paper's way from time steps to scored candidates."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.loops import with_gradient_of
from bsn_jax.ops.proposals import Proposals, first_rows
from bsn_jax.platforms import by_platform
from bsn_jax.temporal.config import resolved
from bsn_jax.temporal.curves import Curves, CustomTEM
from bsn_jax.temporal.inputs import Steps
from bsn_jax.temporal.layers import forward
from bsn_jax.temporal.paper.config import PaperConfig
from bsn_jax.temporal.paper.networks import PEM, TEM
from bsn_jax.temporal.paper.pgm import bsp_features, bsp_width, candidates
from bsn_jax.temporal.scorer import Encoded, Params, Scorer

_BLOCK = 128


@dataclasses.dataclass(frozen=True)
class PeakScorer(Scorer):
    """TEM's peaks are paired, and PEM rates each pair by its BSP feature."""

    config: PaperConfig

    @property
    def tem(self) -> nn.Module:
        if self.custom_tem:
            return CustomTEM(self.custom_tem)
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
    ) -> Encoded:
        if self.input_kind == "features":
            output = forward(self.tem, params["tem"], values, steps)
            values = jax.nn.sigmoid(output[0] if self.custom_tem else output)
        return Encoded(Curves(*values.T), values)

    def window_logits(
        self,
        params: Params,
        windows: Float[Array, "batch size channels"],
        lengths: Int[Array, "batch"],
        keys: Key[Array, "batch"],
    ) -> Float[Array, "batch size 3"]:
        """Runs TEM on a batch of training windows."""
        if not self.custom_tem:
            valid = jnp.arange(windows.shape[1])[None] < lengths[:, None]
            return forward(self.tem, params, windows, valid, method="on_windows")
        run = jax.vmap(lambda x, n, key: forward(self.tem, params, x, n, rngs={"dropout": key}))
        return run(windows, lengths.clip(max=windows.shape[1]), keys)[0]

    def describe(
        self, encoded: Float[Array, "size 3"], steps: Length, count: int
    ) -> tuple[Proposals, Float[Array, "n points"]]:
        """Runs PGM, which gives the strongest candidates and their BSP features."""
        found = self._candidates(encoded, steps, count)
        return found, bsp_features(encoded[:, 0], found.segments, steps, self.config.pgm)

    def _candidates(self, encoded: Float[Array, "size 3"], steps: Length, count: int) -> Proposals:
        low, high = resolved(self.config.min_duration), resolved(self.config.max_duration)
        return candidates(Curves(*encoded.T), steps, high, count, low, self.config.pgm)

    def score(
        self, params: Params, video: Steps, encoded: Encoded, capacity: int, count: Length
    ) -> Proposals:
        found = first_rows(self._candidates(encoded.hidden, video.length, capacity), count)
        if not self.config.pem.enabled:
            return found
        inputs = params["pem"], encoded.curves.action, video.length, found
        fixed = jax.lax.stop_gradient(inputs)
        fused = functools.partial(self._fused_scores, *fixed[:3])
        scores = by_platform(fixed[3], cpu=functools.partial(_in_blocks, fused), accelerator=fused)
        return found._replace(scores=with_gradient_of(self._fused_scores, scores, *inputs))

    def _fused_scores(
        self, params: Params, actionness: Float[Array, "size"], steps: Length, found: Proposals
    ) -> Float[Array, "n"]:
        bsp = bsp_features(actionness, found.segments, steps, self.config.pgm)
        return jax.nn.sigmoid(forward(self.pem, params, bsp)) * found.scores  # equation 4


def _in_blocks(
    rescore: Callable[[Proposals], Float[Array, "_"]], found: Proposals
) -> Float[Array, "n"]:
    """Rescores a block at a time, which stays in a CPU's cache, and skips the padding."""
    size = len(found.scores)
    used = jnp.where(found.valid, jnp.arange(size) // _BLOCK + 1, 0).max()

    def split(values: Array) -> Array:
        padding = [(0, -size % _BLOCK)] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values, padding).reshape(-1, _BLOCK, *values.shape[1:])

    blocks = jax.tree.map(split, found)

    def rescore_block(index: Array, scores: Array) -> Array:
        block = jax.tree.map(
            lambda field: jax.lax.dynamic_index_in_dim(field, index, 0, False), blocks
        )
        return jax.lax.dynamic_update_index_in_dim(scores, rescore(block), index, 0)

    return jax.lax.fori_loop(0 * used, used, rescore_block, blocks.scores).ravel()[:size]
