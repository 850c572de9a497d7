"""The settings that all recipes share. Durations are in time steps, which `inputs.py` defines."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.points import USUAL_TOLERANCE
from bsn_jax.errors import InputError
from bsn_jax.settings import (
    Auto,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Range,
    Settings,
    Width,
)

PROPOSAL_KEYS = "suppression.", "max_candidates", "precision"
DETECTION_KEYS = "detection.", "points.gap", "points.exclusive", "max_candidates", "precision"
"""How the keys begin that may still change after training."""
_T = TypeVar("_T")


class PointStatistics(NamedTuple):
    """What the settings for point events are chosen from. Times are in rows."""

    instances: int
    gap: float
    """A short gap between the points of one class, or infinity if they come alone."""
    gap_of_any: float
    """The same between points of any classes."""
    rows_per_second: float


class Statistics(NamedTuple):
    """What the settings are chosen from. Times are in the rows of the training videos."""

    durations: Float[np.ndarray, "instances"]
    """Those of the segments. There may be none, if there are `points`."""
    lengths: Float[np.ndarray, "instances"]
    """The length of each instance's video."""
    briefest_class: float
    """The shortest of the classes' median durations."""
    longest_video: int
    channels: int
    has_overlaps: bool
    longest_stretch: float
    """The longest time that one class lasts, or 0 if its instances often follow without a gap."""
    signal: float
    """How well a linear fit tells from the features when things happen in a clip, up to 1."""
    points: PointStatistics | None = None
    pose_rows: int = 0
    """If the channels describe poses, their speeds are taken across this many rows."""

    def in_steps(self, rescale_to: int, downsample: int) -> "Statistics":
        """Converts the durations, and the longest stretch and video, from snippets."""
        scale = rescale_to / self.longest_video if rescale_to else 1 / downsample
        return self._replace(
            points=self.points
            and PointStatistics(self.points.instances, *(scale * x for x in self.points[1:])),
            durations=self.durations
            * (rescale_to / self.lengths if rescale_to else 1 / downsample),
            longest_stretch=self.longest_stretch / downsample,
            longest_video=rescale_to or math.ceil(self.longest_video / downsample),
        )


def are_clips(durations: Float[np.ndarray, "n"], lengths: Float[np.ndarray, "n"]) -> bool:
    """Says whether an action is a good part of its video, as in a clip that was cut around it."""
    return bool(len(durations) and np.median(durations / lengths) > 0.1)


@dataclass(frozen=True)
class TemConfig(Settings):
    """The temporal evaluation module (TEM), which rates each step as action, start and end."""

    hidden: Width = 64
    boundary_width: Positive = 0.2
    """The width of the region labelled as a start or an end, as a share of the instance."""
    min_boundary_width: NonNegative = 1.5
    class_weight: NonNegative = 0.25
    """Positives are weighted by this × N/N⁺, and negatives by this × N/N⁻."""
    action_weight: NonNegative = 2.0
    window: Count | Auto = "auto"
    """The time steps in a training example, for videos that keep their own length."""


@dataclass(frozen=True)
class ClassifierConfig(Settings):
    """The network that labels segments where TEM doesn't, as in the paper's recipes."""

    enabled: bool = True
    """Without it, no recipe learns the classes."""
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
    """The number of classes that a segment appears under: the classifier's, or a whole video's."""
    rule: Literal["multiply", "keep"] = "multiply"
    """Whether a video-level class score multiplies the proposal's score."""
    suppression: SuppressionConfig = SuppressionConfig(lowest_iou=0.25, threshold=0.0, epsilon=0.5)


_METHOD_KEYS = {
    "coverage": ("lowest_iou", "highest_iou"),
    "soft": ("threshold", "epsilon", "threshold_slope", "strict"),
    "greedy": ("threshold",),
}


@dataclass(frozen=True)
class Config(Settings):
    """A recipe: every setting of a model and of its training.

    `Config()` is the default recipe, and `get_config` gives the others. Each scorer has a subclass
    that adds its own settings, such as `GridConfig` and `PaperConfig`.
    """

    scorer: str = "grid"
    """`grid` scores every start and duration. `peaks` pairs TEM's peaks, as the paper does."""
    rescale_to: CountOrZero | Auto = "auto"
    """The number of steps that every video is rescaled to. With 0, each keeps its length."""
    rescale_by_mean: bool = False
    """Whether a step is the mean of its snippets then, and not read at its centre alone."""
    downsample: Count | Auto = "auto"
    """The number of snippets that are averaged into one step, where videos are not rescaled."""
    min_duration: Count | Auto = "auto"
    max_duration: Count | Auto = "auto"
    max_candidates: Annotated[int, Range(1, 10_000_000)] | Auto = "auto"
    """The number of candidates that go on to suppression, or 8 for each proposal if more."""
    protocol: Literal["activitynet", "thumos14"] = "activitynet"
    """The rules of the score that training ends with."""
    precision: Literal["default", "bfloat16"] = "default"
    """The type of the inputs to the networks' matrix products. All else stays in float32."""
    tem: TemConfig = TemConfig()
    suppression: SuppressionConfig = SuppressionConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    detection: DetectionConfig = DetectionConfig()

    def __new__(cls, *_: Any, **values: Any) -> Any:
        # Like `pathlib.Path`, this class stands for the subclass that fits.
        return super().__new__(_subclass(values.get("scorer", "grid")) if cls is Config else cls)

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.min_duration, self.max_duration
        if low != "auto" and high != "auto" and low > high:
            raise InputError(f"min_duration must be at most max_duration, {high}, not {low}.")

    def updated(self, changes: Mapping[str, Any]) -> Any:
        """Returns a copy with other values. A change that would have no effect is refused.

        Args:
            changes: The new values by dotted key, such as `{"tem.hidden": 256}`. With another
                `scorer`, the copy is of that scorer's class, and keeps the settings they share.
        """
        config = self.merged(changes)
        before, after = self.merged({"scorer": config.scorer}).flat(), config.flat()
        for key in changes:
            if key not in after or after[key] != before[key]:
                config.require_effect(key)
        return config

    def merged(self, values: Mapping[str, Any]) -> Any:
        """Returns a copy with other values, and passes over the keys of other scorers."""
        config = self
        if values.get("scorer", self.scorer) != self.scorer:
            config, values = _subclass(values["scorer"])(), self.flat() | dict(values)
        known = {key for kind in Config.__subclasses__() for key in kind().flat()}
        foreign = known - config.flat().keys()
        return Settings.updated(config, {k: v for k, v in values.items() if k not in foreign})

    def disabled_by(self, key: str) -> str | None:
        section, _, name = key.rpartition(".")
        if key not in self.flat():
            return f"scorer={self.scorer}"
        if section.endswith("suppression") and name != "method":
            method = operator.attrgetter(section)(self).method
            return None if name in _METHOD_KEYS[method] else f"{section}.method={method}"
        if section == "classifier" and name != "enabled" and not self.classifier.enabled:
            return "classifier.enabled=false"
        return None

    def check_trainable(self) -> None:
        """Refuses settings that only stored runs may have."""

    def used(self) -> dict[str, Any]:
        """Returns the values that have an effect, by dotted key."""
        return {key: value for key, value in self.flat().items() if not self.disabled_by(key)}

    @property
    def band_count(self) -> int:
        """The number of bands of frequency that a step holds for each channel."""
        return 0

    @property
    def change_lags(self) -> int:
        """The number of lags at which the scaling knows the rate of change."""
        return 4

    @property
    def tolerance(self) -> float:
        """The seconds within which training takes a point to be right."""
        return USUAL_TOLERANCE

    def chosen_for(self, snippets: Statistics) -> Self:
        """Replaces every `auto`. This is a pure function of the training data's statistics."""
        size = 0
        if self.rescales(snippets):
            size = int(np.clip(power_of_two(1.5 * np.median(snippets.lengths)), 32, 128))
        config = self.filled({"rescale_to": size})
        factor = 1 if config.rescale_to else max(int(self.pooling(snippets)), 1)
        config = config.filled({"downsample": factor})
        steps = snippets.in_steps(resolved(config.rescale_to), resolved(config.downsample))
        return config.with_choices(steps)

    def rescales(self, snippets: Statistics) -> bool:
        return are_clips(snippets.durations, snippets.lengths)

    def pooling(self, snippets: Statistics) -> float:
        """Chooses the snippets in a step. Dozens of steps in a short action only cost time."""
        return float(np.quantile(snippets.durations, 0.1) / 16)

    def with_choices(self, steps: Statistics) -> Self:
        """Replaces every `auto` that remains once the size of a step is known."""
        low, high = self.duration_range(steps.durations)
        if self.min_duration != "auto":
            high = max(high, self.min_duration)
        if self.max_duration != "auto":
            low, high = min(low, self.max_duration), self.max_duration
        window = self.rescale_to or min(
            max(2 * self.longest_in_window(high), 256), math.ceil(1.4 * steps.longest_video)
        )
        return self.filled(
            {
                "min_duration": low,
                "max_duration": high,
                "max_candidates": 1024 if self.rescale_to else 4096,
                "tem.window": window,
                "classifier.steps": max(100 * round(0.3 * math.sqrt(len(steps.durations))), 300),
            }
        )

    def longest_in_window(self, max_duration: int) -> int:
        """Says how long a segment a training example has to hold."""
        return max_duration

    def duration_range(self, durations: Float[np.ndarray, "instances"]) -> tuple[int, int]:
        """Chooses the shortest and the longest candidate, where the settings leave them open."""
        return max(math.floor(durations.min()), 1), math.ceil(durations.max())


def resolved(value: _T | Auto) -> _T:
    """Returns a setting that training has chosen, and refuses one that is still `auto`."""
    if isinstance(value, str):
        raise InputError("This config still holds 'auto'. Train with it first, or set a number.")
    return value


def power_of_two(least: float) -> int:
    """Rounds up to a power of two."""
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def _subclass(scorer: object) -> Any:
    kinds = {kind.scorer: kind for kind in Config.__subclasses__()}
    if not isinstance(scorer, str) or scorer not in kinds:
        raise InputError(f"scorer must be {' or '.join(map(repr, kinds))}, not {scorer!r}.")
    return kinds[scorer]
