"""Every setting of BSN. Durations are in snippets, or in cells once a video is rescaled."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bsn_jax.errors import InputError
from bsn_jax.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Range,
    Settings,
    Width,
)

Auto = Literal["auto"]
"""Training replaces this with a value that suits the data."""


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
class TemConfig(Settings):
    hidden: Width = 512
    logit_scale: Positive = 1.0
    boundary_width: Positive = 0.2
    """Of the region labelled as a start or an end, as a share of the instance's duration."""
    min_boundary_width: NonNegative = 0.0
    class_weight: Positive = 1.0
    """Positives are weighted by this × N/N⁺, and negatives by this × N/N⁻."""
    action_weight: NonNegative = 2.0
    window: Count = 100
    """Snippets in a training example, for videos kept at their own length."""
    schedule: Schedule = Schedule()


@dataclass(frozen=True)
class PgmConfig(Settings):
    threshold: Fraction = 0.9
    """A boundary above this is a candidate even if it is no peak."""
    relative_threshold: bool = False
    """Whether `threshold` is a share of the curve's maximum."""
    include_ends: bool = False
    """Whether the first and last cells are always candidates."""
    bsp_regions: tuple[Literal["start", "centre", "end"], ...] = ("start", "centre", "end")
    bsp_smoothing: bool = False
    """Whether each BSP value is the mean of four samples around its point."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bsp_regions:
            raise InputError("bsp_regions needs at least one of 'start', 'centre' and 'end'.")


@dataclass(frozen=True)
class PemConfig(Settings):
    hidden: Width = 512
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
class SuppressionConfig(Settings):
    method: Literal["soft", "greedy"] = "soft"
    threshold: Fraction = 0.65
    epsilon: Positive = 0.75
    threshold_slope: Fraction = 0.0
    """Soft-NMS adds this × the pick's share of the video to the threshold."""
    strict: bool = False
    """Whether Soft-NMS spares an IoU that equals the threshold."""


@dataclass(frozen=True)
class Config(Settings):
    rescale_to: CountOrZero = 0
    """Cells that every video is rescaled to. With 0, each keeps its own length."""
    min_duration: Count | Auto = "auto"
    max_duration: Count | Auto = "auto"
    max_candidates: Annotated[int, Range(1, 10_000_000)] = 4000
    """The strongest candidates that go on to suppression; at least 8 for each proposal asked."""
    protocol: Literal["activitynet", "thumos14"] = "activitynet"
    """Of the score that training ends with."""
    tem: TemConfig = TemConfig()
    pgm: PgmConfig = PgmConfig()
    pem: PemConfig = PemConfig()
    suppression: SuppressionConfig = SuppressionConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.min_duration, self.max_duration
        if low != "auto" and high != "auto" and low > high:
            raise InputError(f"min_duration must be at most max_duration, {high}, not {low}.")


def chosen(value: int | Auto) -> int:
    """A setting that training has settled."""
    if value == "auto":
        raise InputError("This config still holds 'auto'. Train with it first, or set a number.")
    return value
