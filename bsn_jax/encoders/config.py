"""The settings of the two-stream encoder, and of fine-tuning a ResNet."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from bsn_jax.errors import InputError
from bsn_jax.settings import Auto, Count, Positive, Range, Settings

Stream = Literal["spatial", "temporal"]
PREFIX = "encoder."
"""The encoder's keys begin with this, where they stand among those of a recipe."""
ImageSize = Annotated[int, Range(32, 1024)]


@dataclass(frozen=True)
class TuningConfig(Settings):
    steps: Count = 300
    batch_size: Annotated[int, Range(1, 4096)] = 16
    learning_rate: Positive = 1e-4
    """The rate of the pretrained layers."""
    head_learning_rate: Positive = 3e-3
    first_stage: Annotated[int, Range(0, 5)] = 0
    """Earlier ones stay as they are. The stem is 0, and with 5 only the new last layer learns."""


class ChosenSettings(NamedTuple):
    """How an encoder samples a video, once nothing is left to choose."""

    snippet_seconds: float
    flow_seconds: float
    size: int
    flows: int
    """In a snippet's stack, or 0 if there is none."""
    has_pictures: bool
    has_histograms: bool


@dataclass(frozen=True)
class EncoderConfig(Settings):
    """The settings of the two-stream encoder. Each field is an argument, and a key of `--set`.

    Those that are "auto" are chosen from the annotations and the videos.
    """

    backbone: str = "timm/resnet18.a1_in1k"
    """A ResNet or a DINOv2: its name on Hugging Face, its folder, or its safetensors file."""
    streams: Literal["both", "spatial", "temporal"] = "both"
    snippet_seconds: Annotated[float, Range(0.001, 3600)] | Auto = "auto"
    size: ImageSize | Auto = "auto"
    """The whole frame is scaled to a square of so many pixels."""
    flows: Annotated[int, Range(0, 32)] | Auto = "auto"
    """With 0, motion is histograms of optical flow. Else a ResNet reads so many flows."""
    flow_seconds: Annotated[float, Range(0.001, 10)] | Auto = "auto"
    """The time between the two frames of a flow."""
    fine_tune: bool = False
    tuning: TuningConfig = TuningConfig()

    def disabled_by(self, key: str) -> str | None:
        return "fine_tune=false" if key.startswith("tuning.") and not self.fine_tune else None

    def chosen(self) -> ChosenSettings:
        """For a config without any "auto"."""
        values: Any = self.snippet_seconds, self.flow_seconds, self.size, self.flows
        if "auto" in values:
            raise InputError("These settings still hold 'auto'. Make an encoder from them first.")
        stride, spacing, size, flows = values
        has_motion, has_pictures = self.streams != "spatial", self.streams != "temporal"
        flows *= has_motion
        return ChosenSettings(stride, spacing, size, flows, has_pictures, has_motion and not flows)

    @property
    def network_streams(self) -> tuple[Stream, ...]:
        """Those that go through the backbone."""
        own = self.chosen()
        wanted: dict[Stream, Any] = {"spatial": own.has_pictures, "temporal": own.flows}
        return tuple(stream for stream, is_wanted in wanted.items() if is_wanted)


def encoder_config(changes: Mapping[str, Any]) -> EncoderConfig:
    """The default settings with these changes, whose keys begin with `PREFIX`."""
    known = [PREFIX + key for key in EncoderConfig().flat()]
    if unknown := [key for key in changes if key not in known]:
        raise InputError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(known)}.")
    try:
        return EncoderConfig().with_overrides(
            {k.removeprefix(PREFIX): v for k, v in changes.items()}
        )
    except InputError as error:
        raise InputError(f"{PREFIX}{error}") from None
