"""What a way of scoring candidate segments has to provide."""

import abc
import dataclasses
from typing import Any

import flax.linen as nn
from jaxtyping import Array, Float, Key

from bsn_jax.data.features.sources import InputKind
from bsn_jax.ops.interpolation import Length
from bsn_jax.ops.proposals import Proposals
from bsn_jax.temporal.curves import Curves

Params = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Scorer(abc.ABC):
    """Leads from one video's time steps to scored candidates. All but `train` is pure JAX."""

    config: Any
    input_kind: InputKind
    custom_tem: nn.Module | None = None

    @abc.abstractmethod
    def init(self, key: Key[Array, ""], channels: int) -> Params:
        """Random weights for all of the scorer's networks, by name."""

    @abc.abstractmethod
    def encode(
        self, params: Params, values: Float[Array, "size channels"], steps: Length
    ) -> tuple[Curves, Float[Array, "size hidden"]]:
        """Runs TEM. Gives its curves, and what `score` needs. Rows from `steps` on are padding."""

    @abc.abstractmethod
    def score(
        self,
        params: Params,
        encoded: Float[Array, "size hidden"],
        steps: Length,
        snippets_per_step: Float[Array, ""],
        count: int,
    ) -> Proposals:
        """The `count` strongest candidates, in steps, before suppression."""

    @abc.abstractmethod
    def train(self, model: Any, examples: list[Any], trainer: Any) -> Any:
        """Takes a `Model` that has no weights yet, and returns it trained on the `Example`s."""
