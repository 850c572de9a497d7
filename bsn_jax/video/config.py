"""The settings of the two-stream encoder, and of fine-tuning a ResNet."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bsn_jax.settings import Count, Positive, Range, Settings

Stream = Literal["spatial", "temporal"]
ImageSize = Annotated[int, Range(32, 1024)]


@dataclass(frozen=True)
class TuningConfig(Settings):
    steps: Count = 300
    batch_size: Annotated[int, Range(1, 4096)] = 16
    learning_rate: Positive = 1e-4
    """Of the pretrained layers."""
    head_learning_rate: Positive = 3e-3
    first_stage: Annotated[int, Range(0, 5)] = 0
    """Earlier ones stay as they are. The stem is 0, and with 5 only the new last layer learns."""


@dataclass(frozen=True)
class EncoderConfig(Settings):
    backbone: str = "timm/resnet18.a1_in1k"
    """A ResNet on Hugging Face, or a safetensors file."""
    streams: Literal["both", "spatial", "temporal"] = "both"
    snippet_seconds: Annotated[float, Range(0.01, 3600)] = 0.5
    size: ImageSize = 224
    """The whole frame is scaled to a square of so many pixels."""
    flows: Annotated[int, Range(1, 32)] = 5
    """In the stack around a snippet's centre."""
    flow_seconds: Annotated[float, Range(0.01, 10)] = 0.1
    """From one of those to the next."""
    fine_tune: bool = False
    tuning: TuningConfig = TuningConfig()

    @property
    def stream_names(self) -> tuple[Stream, ...]:
        return ("spatial", "temporal") if self.streams == "both" else (self.streams,)
