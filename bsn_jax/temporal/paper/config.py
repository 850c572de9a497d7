"""The settings of the paper's recipes, beyond those that all recipes share."""

from dataclasses import dataclass
from typing import Literal

from bsn_jax.errors import InputError
from bsn_jax.settings import Count, Fraction, NonNegative, Positive, Settings, Width
from bsn_jax.temporal.config import Config, TemConfig

_SAMPLING_KEYS = "positive_iou", "negative_iou", "negatives_per_positive"


@dataclass(frozen=True)
class Schedule(Settings):
    """Adam, with a learning rate that drops in steps."""

    epochs: Count = 20
    batch_size: Count = 16
    learning_rate: Positive = 1e-3
    decay_epochs: tuple[Count, ...] = (10,)
    """The learning rate is divided by 10 after each of these."""
    l2: NonNegative = 0.0


@dataclass(frozen=True)
class PaperTemConfig(TemConfig):
    logit_scale: Positive = 1.0
    schedule: Schedule = Schedule()


@dataclass(frozen=True)
class PgmConfig(Settings):
    """The proposal generation module (PGM), which pairs the boundaries that TEM finds."""

    threshold: Fraction = 0.9
    """A boundary above this is a candidate even if it is no peak."""
    relative_threshold: bool = False
    """Whether `threshold` is a share of the curve's maximum."""
    include_ends: bool = False
    """Whether the first and last steps are always candidates."""
    bsp_regions: tuple[Literal["start", "centre", "end"], ...] = ("start", "centre", "end")
    bsp_smoothing: bool = False
    """Whether each value of a boundary-sensitive proposal (BSP) feature averages four samples."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bsp_regions:
            raise InputError("bsp_regions needs at least one of 'start', 'centre' and 'end'.")


@dataclass(frozen=True)
class PemConfig(Settings):
    """The proposal evaluation module (PEM), which rates each candidate."""

    hidden: Width = 32
    enabled: bool = True
    """Without PEM, a candidate's score is p_start × p_end."""
    layer_scale: Positive = 1.0
    loss: Literal["mse", "smooth_l1"] = "mse"
    sampling: Literal["balanced", "all"] = "balanced"
    """`balanced`: an example is one positive or negative. `all`: it is one video's candidates."""
    positive_iou: Fraction = 0.7
    negative_iou: Fraction = 0.3
    negatives_per_positive: Positive = 2.0
    training_candidates: Count = 4000
    """A video's strongest candidates that training draws on."""
    schedule: Schedule = Schedule(batch_size=256)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.negative_iou > self.positive_iou:
            raise InputError(f"negative_iou must be at most positive_iou, {self.positive_iou}.")


@dataclass(frozen=True)
class PaperConfig(Config):
    """The settings of BSN as published. `get_config("thumos14_paper")` is one, for example."""

    scorer: Literal["peaks"] = "peaks"
    tem: PaperTemConfig = PaperTemConfig()
    pgm: PgmConfig = PgmConfig()
    pem: PemConfig = PemConfig()

    def disabled_by(self, key: str) -> str | None:
        section, _, name = key.partition(".")
        # PEM's size still decides the shape of the stored weights.
        if section == "pem" and name not in ("enabled", "hidden") and not self.pem.enabled:
            return "pem.enabled=false"
        if section == "pem" and name in _SAMPLING_KEYS and self.pem.sampling == "all":
            return "pem.sampling=all"
        return super().disabled_by(key)
