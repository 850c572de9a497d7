"""Every setting of BSN, with the default recipe's values. Durations are in steps."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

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
_T = TypeVar("_T")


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
    hidden: Width = 64
    dilations: tuple[Width, ...] = (1, 2, 4, 8, 16, 1)
    """One residual block for each."""
    logit_scale: Positive = 1.0
    boundary_width: Positive = 0.2
    """Of the region labelled as a start or an end, as a share of the instance's duration."""
    min_boundary_width: NonNegative = 1.5
    class_weight: NonNegative = 0.25
    """Positives are weighted by this × N/N⁺, and negatives by this × N/N⁻."""
    action_weight: NonNegative = 2.0
    window: Count | Auto = "auto"
    """Steps in a training example, for videos kept at their own length."""
    schedule: Schedule = Schedule()


@dataclass(frozen=True)
class PgmConfig(Settings):
    threshold: Fraction = 0.9
    """A boundary above this is a candidate even if it is no peak."""
    relative_threshold: bool = False
    """Whether `threshold` is a share of the curve's maximum."""
    include_ends: bool = False
    """Whether the first and last steps are always candidates."""
    bsp_regions: tuple[Literal["start", "centre", "end"], ...] = ("start", "centre", "end")
    bsp_smoothing: bool = False
    """Whether each BSP value is the mean of four samples around its point."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bsp_regions:
            raise InputError("bsp_regions needs at least one of 'start', 'centre' and 'end'.")


@dataclass(frozen=True)
class PemConfig(Settings):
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
class GridConfig(Settings):
    durations: Annotated[int, Range(2, 256)] | Auto = "auto"
    """On the finest level. Each further level has half as many, at twice the stride."""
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
    """The share of the training videos that decides when to stop, and how far to trust PEM."""
    prior_steps: Count = 2000
    steps: Count | Auto = "auto"
    batch_size: Count | Auto = "auto"
    learning_rate: Positive = 3e-3
    weight_decay: NonNegative = 0.05


@dataclass(frozen=True)
class ClassifierConfig(Settings):
    enabled: bool = True
    hidden: Width = 128
    steps: Count | Auto = "auto"
    batch_size: Count = 64
    learning_rate: Positive = 3e-3


@dataclass(frozen=True)
class SuppressionConfig(Settings):
    method: Literal["coverage", "soft", "greedy"] = "coverage"
    lowest_iou: Fraction = 0.475
    highest_iou: Fraction = 0.975
    """Coverage serves the tIoU thresholds between these two."""
    threshold: Fraction = 0.65
    epsilon: Positive = 0.75
    threshold_slope: Fraction = 0.0
    """Soft-NMS adds this × the pick's share of the video to the threshold."""
    strict: bool = False
    """Whether Soft-NMS spares an IoU that equals the threshold."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lowest_iou >= self.highest_iou:
            raise InputError(f"lowest_iou must be below highest_iou, {self.highest_iou}.")


@dataclass(frozen=True)
class DetectionConfig(Settings):
    top_classes: Count = 2
    """How many of its likeliest classes a segment may appear under."""
    rule: Literal["multiply", "keep"] = "multiply"
    """Whether a video-level class score multiplies the proposal's score."""
    suppression: SuppressionConfig = SuppressionConfig(lowest_iou=0.25, threshold=0.0, epsilon=0.5)


# The keys, or their beginnings, that only one of the scorers reads.
_OWN_KEYS = {
    "grid": ("grid.", "tem.dilations"),
    "peaks": (
        *("tem.logit_scale", "tem.schedule.", "pgm.", "pem.enabled", "pem.layer_scale", "pem.loss"),
        *("pem.sampling", "pem.positive", "pem.negative", "pem.training", "pem.schedule."),
    ),
}
_METHOD_KEYS = {
    "coverage": ("lowest_iou", "highest_iou"),
    "soft": ("threshold", "epsilon", "threshold_slope", "strict"),
    "greedy": ("threshold",),
}


@dataclass(frozen=True)
class Config(Settings):
    scorer: Literal["grid", "peaks"] = "grid"
    """`grid` scores every start × duration. `peaks` pairs TEM's peaks, as the paper does."""
    rescale_to: CountOrZero | Auto = "auto"
    """Steps that every video is rescaled to. With 0, each keeps its own length."""
    downsample: Count | Auto = "auto"
    """Snippets that are averaged into one step, where videos keep their own length."""
    min_duration: Count | Auto = "auto"
    max_duration: Count | Auto = "auto"
    max_candidates: Annotated[int, Range(1, 10_000_000)] | Auto = "auto"
    """The strongest candidates that go on to suppression; at least 8 for each proposal asked."""
    protocol: Literal["activitynet", "thumos14"] = "activitynet"
    """Of the score that training ends with."""
    precision: Literal["default", "bfloat16"] = "default"
    """Of the inputs to the networks' matrix products. All else stays in float32."""
    tem: TemConfig = TemConfig()
    pgm: PgmConfig = PgmConfig()
    pem: PemConfig = PemConfig()
    grid: GridConfig = GridConfig()
    suppression: SuppressionConfig = SuppressionConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    detection: DetectionConfig = DetectionConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.min_duration, self.max_duration
        if low != "auto" and high != "auto" and low > high:
            raise InputError(f"min_duration must be at most max_duration, {high}, not {low}.")

    def used(self) -> dict[str, Any]:
        """The values that have an effect, by dotted key."""
        return {key: value for key, value in self.flat().items() if not self._idle_under(key)}

    def with_overrides(self, changes: Mapping[str, Any]) -> "Config":
        """As `updated`, but refuses a change that would have no effect."""
        config = self.updated(changes)
        for key in changes:
            if choice := config._idle_under(key):
                raise InputError(f"{key} has no effect with {choice}. Change that too, or drop it.")
        return config

    def _idle_under(self, key: str) -> str | None:
        """The choice that makes this key idle, if one does."""
        if key.startswith(_OWN_KEYS["peaks" if self.scorer == "grid" else "grid"]):
            return f"scorer={self.scorer}"
        section, _, name = key.rpartition(".")
        if section.endswith("suppression") and name != "method":
            method = operator.attrgetter(section)(self).method
            return None if name in _METHOD_KEYS[method] else f"{section}.method={method}"
        return None


def resolved(value: _T | Auto) -> _T:
    """A setting that training has settled."""
    if isinstance(value, str):
        raise InputError("This config still holds 'auto'. Train with it first, or set a number.")
    return value
