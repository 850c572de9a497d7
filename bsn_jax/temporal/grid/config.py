"""The settings of the default recipe, beyond those that all recipes share."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from jaxtyping import Float

from bsn_jax.data.annotations.points import USUAL_TOLERANCE
from bsn_jax.errors import InputError
from bsn_jax.ops.bands import quarter_octaves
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
from bsn_jax.temporal.config import (
    Config,
    DetectionConfig,
    Statistics,
    TemConfig,
    are_clips,
    power_of_two,
    resolved,
)

_TIME_STEPS_PER_BATCH = 1536
_KEPT_CHANNELS, _FEW_INSTANCES = 32, 256
_POWERS_PER_SNIPPET = 32
"""Bands may make a step this much wider for each snippet that its mean replaces."""
_LEAST_OFFSET = 0.4
"""Any sensor's level differs from one recording to the next, in deviations."""
_WEAK_SIGNAL, _DROPPED_BANDS, _DROPPED_MEASURES = 0.15, 0.2, 0.3
_STEPS_IN_GAP, _STEPS_IN_TOLERANCE = 24, 4
_WIDEST_GAP = 24
"""Points that are more steps apart are never confused, however loosely they are marked."""


@dataclass(frozen=True)
class GridTemConfig(TemConfig):
    dilations: tuple[Width, ...] = (1, 3, 9, 27)
    """There is one residual block for each."""
    classes: bool = True
    """Whether TEM rates the classes. Some stored runs have a separate classifier instead."""


@dataclass(frozen=True)
class GridDetectionConfig(DetectionConfig):
    exclusive: bool | Auto = "auto"
    """Whether only one event can happen at a time."""
    longest: CountOrZero | Auto = "auto"
    """A class that TEM sees for more steps than this is one event. With 0, it is none."""


@dataclass(frozen=True)
class GridPemConfig(Settings):
    """The proposal evaluation module (PEM), which rates each segment of the grid."""

    hidden: Width = 32


@dataclass(frozen=True)
class PointConfig(Settings):
    """The settings for point events."""

    tolerance: Positive | Auto = "auto"
    """A point's score is the chance of an instance within this many seconds, and not steps."""
    gap: Annotated[float, Range(0, 1000)] | Auto = "auto"
    """Points that lie this many steps apart are told apart."""
    exclusive: bool | Auto = "auto"
    """Whether only one class can happen at an instant."""


@dataclass(frozen=True)
class GridSettings(Settings):
    durations: Annotated[int, Range(2, 256)] | Auto = "auto"
    """The number of durations in the finest level. Each further level has half as many."""
    levels: Annotated[int, Range(2, 32)] = 4
    """The levels in a tier. Longer segments are scored in further tiers, on pooled input."""
    bands: CountOrZero | Auto = "auto"
    """The bands of frequency in which each channel's power is measured, if steps are means."""
    position: bool | Auto = "auto"
    """Whether the prior knows where in its video a segment lies."""
    change: bool = True
    """Whether TEM also reads how fast its input changes."""
    change_lags: Annotated[int, Range(1, 8)] | Auto = "auto"
    """It does so across one step on either side, then two, four and so on, at this many lags."""
    change_floor: Positive = 1e-3
    """A change by fewer deviations than this counts as none."""
    relevance: bool = True
    """Whether channels are weighted by what they say of the classes: 1,024 or more, or framed."""
    shifts: bool = True
    """Whether PEM moves boundaries by up to half a stride."""
    temperature: Annotated[float, Range(1e-3, 1)] = 0.02
    """The loss of IoU at which a segment's share of an instance falls by a factor of e."""
    stretch: Fraction | Auto = "auto"
    """Crops play faster or slower by a factor of up to exp(stretch)."""
    noise: NonNegative | Auto = "auto"
    dropout: Annotated[float, Range(0, 0.9)] = 0.1
    input_dropout: Annotated[float, Range(0, 0.9)] | Auto = "auto"
    """The share of the input's channels that a crop goes without."""
    spared_channels: CountOrZero | Auto = "auto"
    """This many last channels are never dropped: a sound may show in only one or two of them."""
    input_offset: NonNegative | Auto = "auto"
    """The deviation of a constant that is added to each channel of a crop."""
    views: Annotated[int, Range(0, 63)] | Auto = "auto"
    """Training sees this many more views of each video, if its encoder framed the subject."""
    mirror: bool | Auto = "auto"
    """Whether every other view is mirrored."""
    move: bool | Auto = "auto"
    """Whether the scene lies elsewhere in each view's picture."""
    held_out: Annotated[float, Range(0, 0.5)] = 0.2
    """This share of the training videos decides when to stop, and how much weight PEM gets."""
    prior_steps: Count = 2000
    steps: Count | Auto = "auto"
    batch_size: Count | Auto = "auto"
    learning_rate: Positive | Auto = "auto"
    weight_decay: NonNegative = 0.05


@dataclass(frozen=True)
class GridConfig(Config):
    """The settings of the default recipe. Training chooses those that are "auto"."""

    scorer: Literal["grid"] = "grid"
    rescale_by_mean: bool = True
    detection: GridDetectionConfig = GridDetectionConfig()
    tem: GridTemConfig = GridTemConfig()
    pem: GridPemConfig = GridPemConfig()
    grid: GridSettings = GridSettings()
    points: PointConfig = PointConfig()

    def disabled_by(self, key: str) -> str | None:
        if key.startswith("classifier.") and key != "classifier.enabled":
            return "scorer=grid"
        return super().disabled_by(key)

    def check_trainable(self) -> None:
        if not self.tem.classes:
            raise InputError(
                "tem.classes=false is only read from stored runs, since TEM now learns the "
                "classes. To learn none, set classifier.enabled=false."
            )

    @property
    def band_count(self) -> int:
        return 0 if self.rescale_to or self.downsample == 1 else resolved(self.grid.bands)

    @property
    def change_lags(self) -> int:
        return resolved(self.grid.change_lags)

    @property
    def tolerance(self) -> float:
        return USUAL_TOLERANCE if self.points.tolerance == "auto" else self.points.tolerance

    def rescales(self, snippets: Statistics) -> bool:
        """Leans on position only for want of a signal, as that expects an event in every video."""
        is_weak = snippets.signal < _WEAK_SIGNAL and not snippets.points
        return is_weak and are_clips(snippets.durations, snippets.lengths)

    def pooling(self, snippets: Statistics) -> float:
        """TEM should see an action with its neighbours, while short ones keep their boundaries."""
        limits = []
        if len(snippets.durations):
            short, usual = np.quantile(snippets.durations, [0.1, 0.5])
            brief = min(short, snippets.briefest_class)
            # Steps that are finer than the poses' speeds show nothing more.
            limits += [usual / 12, max(brief / 4.5, min(brief / 2.5, snippets.pose_rows))]
        if points := snippets.points:
            limits.append(points.gap / _STEPS_IN_GAP)
            limits.append(self.tolerance * points.rows_per_second / _STEPS_IN_TOLERANCE)
        return float(min(limits))

    def duration_range(self, durations: Float[np.ndarray, "instances"]) -> tuple[int, int]:
        durations = durations if len(durations) else np.ones(1)
        longest = power_of_two(max(1.2 * np.quantile(durations, 0.99), durations.max(), 2))
        return 1, resolved(self.rescale_to) or longest

    def longest_in_window(self, max_duration: int) -> int:
        return min(max_duration, resolved(self.grid.durations) << (self.grid.levels - 1))

    def with_choices(self, steps: Statistics) -> Self:
        clips, factor = bool(self.rescale_to), resolved(self.downsample)
        config = Config.with_choices(self.filled({"grid.durations": 32 if clips else 16}), steps)
        bands = min(quarter_octaves(factor), _POWERS_PER_SNIPPET * (factor - 1) // steps.channels)
        # Many channels repeat each other, and a network learns them by heart. Of few, each counts.
        dropped = round(float(np.clip(1 - _KEPT_CHANNELS / steps.channels, 0, 0.75)), 2)
        if steps.pose_rows:  # Each measure says something new, and means the same in any scene.
            dropped = min(dropped, _DROPPED_MEASURES)
        if steps.points and bands:  # A point has few steps to show in, and its bands repeat it.
            dropped = max(dropped, _DROPPED_BANDS)
        # Views vary the input as noise does, and there is more to learn from them.
        variety = 1 if self.grid.views in (0, "auto") else 2
        deviation = round(max(2 * dropped - 0.7, 0.0) / variety, 2)
        noise = max(deviation, 0.2)
        # The gradients of less noisy inputs allow larger steps, and so fewer of them.
        pace = 1.8 - max(variety * deviation, 0.2)
        # Instances that are split between the finest tier and the others are up to two tasks.
        instances = len(steps.durations) + (steps.points.instances if steps.points else 0)
        finest = config.longest_in_window(resolved(config.max_duration))
        long = (steps.durations > finest).sum() / instances
        tasks = 1 + 4 * float(long * (1 - long))
        hundreds = round(0.29 * tasks * math.sqrt(instances) / pace)
        # A few instances show only some of the speeds at which things happen.
        stretch = 0.6 if instances < _FEW_INSTANCES else 0.3
        if points := steps.points:
            gap, gap_of_any = min(points.gap, _WIDEST_GAP), min(points.gap_of_any, _WIDEST_GAP)
            config = config.filled({"points.exclusive": bool(gap_of_any > gap / 2)})
            gap = gap_of_any if config.points.exclusive else gap
            config = config.filled({"points.gap": round(gap, 1)})
        else:
            unused = {"tolerance": USUAL_TOLERANCE, "gap": _WIDEST_GAP, "exclusive": False}
            config = config.filled({f"points.{key}": value for key, value in unused.items()})
        return config.filled(
            {
                "grid.bands": bands,
                # Slow events show in slow change, up to a sixteenth of the longest.
                "grid.change_lags": int(
                    np.clip(math.log2(resolved(config.max_duration) / 8), 4, 6)
                ),
                "grid.position": clips,
                "grid.stretch": 0.0 if clips else stretch,
                "grid.batch_size": max(_TIME_STEPS_PER_BATCH // resolved(config.tem.window), 6),
                "grid.steps": max(100 * hundreds, 300 * variety),
                "grid.learning_rate": round(3e-3 * pace, 4),
                "grid.input_dropout": dropped,
                "grid.input_offset": noise if steps.pose_rows else max(deviation, _LEAST_OFFSET),
                "grid.noise": noise,
                **{"grid.views": 0, "grid.mirror": False, "grid.move": False},
                "grid.spared_channels": 0,
                "detection.exclusive": not steps.has_overlaps,
                "detection.longest": 0 if clips else math.ceil(steps.longest_stretch),
            }
        )
