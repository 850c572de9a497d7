"""The settings of the two-stream encoder, and of fine-tuning a ResNet."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from bsn_jax.errors import InputError
from bsn_jax.settings import Count, Positive, Range, Settings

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


@dataclass(frozen=True)
class EncoderConfig(Settings):
    """The settings of the two-stream encoder. Each field is an argument, and a key of `--set`."""

    backbone: str = "timm/resnet18.a1_in1k"
    """A ResNet on Hugging Face, or a safetensors file."""
    streams: Literal["both", "spatial", "temporal"] = "both"
    snippet_seconds: Annotated[float, Range(0.01, 3600)] = 0.5
    size: ImageSize = 224
    """The whole frame is scaled to a square of so many pixels."""
    flows: Annotated[int, Range(1, 32)] = 5
    """How many optical flows are stacked around a snippet's centre."""
    flow_seconds: Annotated[float, Range(0.01, 10)] = 0.1
    """The time from one of those flows to the next."""
    fine_tune: bool = False
    tuning: TuningConfig = TuningConfig()

    def disabled_by(self, key: str) -> str | None:
        return "fine_tune=false" if key.startswith("tuning.") and not self.fine_tune else None

    @property
    def stream_names(self) -> tuple[Stream, ...]:
        return ("spatial", "temporal") if self.streams == "both" else (self.streams,)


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
