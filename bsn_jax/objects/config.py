"""Every setting of the object detector, with the values of both recipes."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bsn_jax.encoders.config import ImageSize, Precision, TuningConfig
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
    find_recipe,
)

_TUNING = TuningConfig(steps=400, batch_size=32, first_stage=4)


@dataclass(frozen=True)
class ShotConfig(Settings):
    rule: Literal["adaptive", "threshold"] = "adaptive"
    threshold: NonNegative = 20.0
    """With the rule "threshold", a cut is a mean difference above this, on a scale to 255."""
    key_frame_share: Annotated[float, Range(1e-4, 1)] = 0.1


@dataclass(frozen=True)
class RankerConfig(Settings):
    source: Literal["cells", "edges"] = "cells"
    """Whether each cell of the backbone's maps predicts a box, or Edge Boxes proposes them."""
    pool: Annotated[int, Range(1, 4096)] = 1000
    """How many Edge Boxes an image gets."""
    appearance: bool = True
    """Whether the ranker reads the backbone's features, besides the trees."""
    size: ImageSize = 320
    """The image is scaled to a square of this side, rounded down to whole patches of DINOv2."""
    refinements: Annotated[int, Range(0, 8)] = 1
    """How many times box regression moves the best boxes. With 0, no box ever moves."""
    overlap: Fraction = 0.55
    """The IoU at which a proposal suppresses a worse one."""
    hidden: Width = 256
    steps: Count = 3000
    batch_size: Annotated[int, Range(1, 4096)] = 8
    learning_rate: Positive = 2e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % 32:
            raise InputError(f"size must be a multiple of 32, not {self.size}.")
        if self.source == "cells" and not self.appearance:
            raise InputError("appearance=false leaves no cells. Add ranker.source=edges.")


@dataclass(frozen=True)
class ClassifierConfig(Settings):
    enabled: bool = False
    """Whether a second network labels a crop of each box. It needs a ResNet as the backbone."""
    size: ImageSize = 128
    positive_iou: Fraction = 0.7
    negative_iou: Fraction = 0.4
    negatives: CountOrZero = 5
    """The largest number of negatives that one image gives."""
    hard_negatives: bool = True
    """Whether the negatives are the best-ranked ones, rather than random ones."""
    tuning: TuningConfig = _TUNING


@dataclass(frozen=True)
class TrackingConfig(Settings):
    enabled: bool = True
    """Without tracking, every frame is detected by itself."""
    spring: NonNegative = 0.02
    """The cost of an offset that is wrong by the size of its boxes."""
    longest: CountOrZero = 16
    """The longest gap between key frames. Unless it is 0, each shot also ends in a key frame."""
    occlusion: NonNegative = 1.5
    """For how many seconds a track can go on while its object is not seen."""
    filter: bool = False
    """Whether boxes that do not move like an object are removed."""
    deviations: Positive = 2.0
    """The filter removes boxes that are this many deviations below their track's mean."""


@dataclass(frozen=True)
class DetectionConfig(Settings):
    boxes: Annotated[int, Range(1, 1000)] = 48
    """How many proposals of a key frame are classified. A longer ranked list raises it."""
    overlap: Fraction = 0.4
    """The IoU at which a detection suppresses a worse one of its class."""
    use_ranker: bool = True
    """Whether the ranker's objectness and classes enter the score."""


@dataclass(frozen=True)
class ObjectsConfig(Settings):
    """A recipe of the object detector. `updated` changes its values by dotted key."""

    backbone: str = "facebook/dinov2-small"
    precision: Precision = "float32"
    """The type in which the backbone computes. bfloat16 is for accelerators."""
    shots: ShotConfig = ShotConfig()
    ranker: RankerConfig = RankerConfig()
    tracking: TrackingConfig = TrackingConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    detection: DetectionConfig = DetectionConfig()

    def disabled_by(self, key: str) -> str | None:
        """Returns the setting that leaves this `key` without effect, if there is one."""
        is_of_classifier = key.startswith(("classifier.", "detection.use_ranker"))
        if is_of_classifier and key != "classifier.enabled" and not self.classifier.enabled:
            return "classifier.enabled=false"
        if key == "ranker.pool" and self.ranker.source == "cells":
            return "ranker.source=cells"
        return None


RECIPES = {
    "default": ObjectsConfig(),
    "paper": ObjectsConfig(
        backbone="timm/resnet50.a1_in1k",
        shots=ShotConfig(rule="threshold", key_frame_share=0.02),
        ranker=RankerConfig(
            source="edges", pool=50, appearance=False, refinements=0, overlap=1, hidden=32
        ),
        tracking=TrackingConfig(longest=0, filter=True),
        classifier=ClassifierConfig(enabled=True, negative_iou=0.7, hard_negatives=False),
        detection=DetectionConfig(boxes=20, use_ranker=False),
    ),
}


INFERENCE_KEYS = "shots.", "tracking.", "detection.", "ranker.overlap", "precision"
"""The beginnings of the keys that may still change after training."""


def get_config(name: str | ObjectsConfig = "default") -> ObjectsConfig:
    """Returns a recipe of the object detector.

    Args:
        name: "default", "paper", or a Python file whose `get_config()` returns one.
    """
    return find_recipe(name, RECIPES, ObjectsConfig)
