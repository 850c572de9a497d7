"""The settings of the default recipe, beyond those that all recipes share."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Float

from bsn_jax.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Range,
    Settings,
    Width,
)
from bsn_jax.temporal.config import Auto, Config, TemConfig, power_of_two, resolved

_TIME_STEPS_PER_BATCH = 2048


@dataclass(frozen=True)
class GridTemConfig(TemConfig):
    dilations: tuple[Width, ...] = (1, 2, 4, 8, 16, 1)
    """There is one residual block for each."""


@dataclass(frozen=True)
class GridPemConfig(Settings):
    """The proposal evaluation module (PEM), which rates each segment of the grid."""

    hidden: Width = 32


@dataclass(frozen=True)
class GridSettings(Settings):
    durations: Annotated[int, Range(2, 256)] | Auto = "auto"
    """How many the finest level has. Each further level has half as many, at twice the stride."""
    position: bool | Auto = "auto"
    """Whether the prior knows where in its video a segment lies."""
    change: bool = True
    """Whether TEM also reads how fast its input changes."""
    shifts: bool = True
    """Whether PEM moves boundaries by up to half a stride."""
    temperature: Annotated[float, Range(1e-3, 1)] = 0.02
    """An instance's target falls by a factor of e with each so much IoU."""
    stretch: Fraction | Auto = "auto"
    """Crops play faster or slower by a factor of up to exp(stretch)."""
    noise: NonNegative = 0.2
    dropout: Annotated[float, Range(0, 0.9)] = 0.1
    held_out: Annotated[float, Range(0, 0.5)] = 0.2
    """This share of the training videos decides when to stop, and how much weight PEM gets."""
    prior_steps: Count = 2000
    steps: Count | Auto = "auto"
    batch_size: Count | Auto = "auto"
    learning_rate: Positive = 3e-3
    weight_decay: NonNegative = 0.05


@dataclass(frozen=True)
class GridConfig(Config):
    """The settings of the default recipe. Training chooses those that are "auto"."""

    scorer: Literal["grid"] = "grid"
    tem: GridTemConfig = GridTemConfig()
    pem: GridPemConfig = GridPemConfig()
    grid: GridSettings = GridSettings()

    def scorer_type(self) -> type[Any]:
        from bsn_jax.temporal.grid.scorer import GridScorer

        return GridScorer

    def duration_range(self, durations: Float[np.ndarray, "instances"]) -> tuple[int, int]:
        usual = max(power_of_two(1.2 * np.quantile(durations, 0.99)), 2)
        return 1, resolved(self.rescale_to) or usual

    def with_choices(self, durations: Float[np.ndarray, "instances"], longest_video: int) -> Self:
        config, clips = super().with_choices(durations, longest_video), bool(self.rescale_to)
        return config.filled(
            {
                "grid.durations": 32 if clips else 16,
                "grid.position": clips,
                "grid.stretch": 0.0 if clips else 0.3,
                "grid.batch_size": max(_TIME_STEPS_PER_BATCH // resolved(config.tem.window), 8),
                "grid.steps": max(100 * round(0.35 * math.sqrt(len(durations))), 300),
            }
        )
