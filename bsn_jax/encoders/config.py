"""The settings of the encoder, and of fine-tuning its backbone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from bsn_jax.errors import InputError
from bsn_jax.settings import Auto, Count, Positive, Range, Settings

PREFIX = "encoder."
"""The encoder's keys begin with this, where they stand among those of a recipe."""
Precision = Literal["float32", "bfloat16"]
"""The type in which a backbone multiplies. Its outputs are float32 either way."""
ImageSize = Annotated[int, Range(32, 1024)]
Inputs = Literal["pictures", "sound", "both"]
_FRAMING_SNIPPETS = 16


@dataclass(frozen=True)
class TuningConfig(Settings):
    """The settings of fine-tuning a backbone."""

    steps: Count = 300
    batch_size: Annotated[int, Range(1, 4096)] = 16
    learning_rate: Positive = 1e-4
    """The rate of the pretrained layers."""
    head_learning_rate: Positive = 3e-3
    first_stage: Annotated[int, Range(0, 5)] = 0
    """Earlier stages stay frozen. The stem is 0, and with 5 only the new last layer learns."""


class ChosenSound(NamedTuple):
    """The fields of `SoundConfig`, once nothing is left to choose."""

    max_hz: float
    window_seconds: float
    bands: int
    slices: int
    steady_seconds: float


@dataclass(frozen=True)
class SoundConfig(Settings):
    """The settings of the spectrogram. They are in Hz and seconds, and so suit any sample rate."""

    max_hz: Annotated[float, Range(10, 1e6)] | Auto = "auto"
    """The bands lie between 0 and this frequency."""
    window_seconds: Annotated[float, Range(1e-4, 60)] | Auto = "auto"
    bands: Annotated[int, Range(1, 512)] | Auto = "auto"
    slices: Annotated[int, Range(1, 64)] | Auto = "auto"
    """A snippet is divided into this many equal times, each with its bands."""
    steady_seconds: Annotated[float, Range(0.01, 1e5)] | Auto = "auto"
    """A sound that lasts this long is background."""

    def chosen(self) -> ChosenSound:
        if "auto" in (values := self.flat()).values():
            raise InputError("These settings still hold 'auto'. Make an encoder from them first.")
        return ChosenSound(**values)


class ChosenSettings(NamedTuple):
    """How an encoder samples a video, once nothing is left to choose."""

    snippet_seconds: float
    flow_seconds: float
    size: int
    flows: int
    """How many flows a snippet's stack has, or 0 if there is no stack."""
    framing: bool = False

    @property
    def framing_seconds(self) -> float:
        """How far ahead the framing looks. It holds the frames of this time, at most about 60."""
        return _FRAMING_SNIPPETS * min(self.snippet_seconds, 2 * self.flow_seconds)

    @property
    def min_flow_seconds(self) -> float:
        """A flow ends at the first frame that is at least this long after its beginning."""
        return 0.75 * self.flow_seconds


@dataclass(frozen=True)
class EncoderConfig(Settings):
    """The settings of the encoder. Each field is an argument, and a key for `updated`.

    Settings that are "auto" are chosen from the annotations and the videos.
    """

    backbone: str = "timm/resnet18.a1_in1k"
    """A ResNet or a DINOv2: its name on Hugging Face, its folder, or its safetensors file."""
    streams: Literal["both", "spatial", "temporal"] = "both"
    snippet_seconds: Annotated[float, Range(0.001, 3600)] | Auto = "auto"
    size: ImageSize | Auto = "auto"
    """The backbone reads squares with this side, in pixels."""
    flows: Annotated[int, Range(0, 32)] | Auto = "auto"
    """The backbone reads this many optical flows. With 0, histograms describe the motion."""
    flow_seconds: Annotated[float, Range(0.001, 10)] | Auto = "auto"
    """The time between the two frames of a flow."""
    fine_tune: bool = False
    tuning: TuningConfig = TuningConfig()
    precision: Precision = "float32"
    """The type in which the backbone multiplies. bfloat16 is meant for accelerators."""
    framing: bool | Auto = "auto"
    """Whether the streams describe a square that follows what moves, or else the whole frame."""
    inputs: Inputs | Auto = "auto"
    """What the encoder reads. By default it is what the data has, and without data, pictures."""
    sound: SoundConfig = SoundConfig()

    @property
    def has_pictures(self) -> bool:
        return self.inputs != "sound"

    @property
    def has_sound(self) -> bool:
        return self.inputs in ("sound", "both")

    def used(self) -> dict[str, Any]:
        """Works as `flat`, without the settings of an input that the encoder doesn't read."""
        values = {key: value for key, value in self.flat().items() if self.has_input_for(key)}
        if not self.has_sound:  # This goes without saying, so that earlier runs continue.
            del values["inputs"]
        return values

    def has_input_for(self, key: str) -> bool:
        if key in ("inputs", "snippet_seconds"):
            return True
        return self.has_sound if key.startswith("sound.") else self.has_pictures

    def disabled_by(self, key: str) -> str | None:
        if key == "precision" and self.streams == "temporal" and self.flows in (0, "auto"):
            return "streams=temporal"  # Histograms of flow need no backbone.
        return "fine_tune=false" if key.startswith("tuning.") and not self.fine_tune else None

    def chosen(self) -> ChosenSettings:
        """Returns the settings that decide the sampling. None of them may still be "auto"."""
        values: Any = self.snippet_seconds, self.flow_seconds, self.size, self.flows, self.framing
        if "auto" in values:
            raise InputError("These settings still hold 'auto'. Make an encoder from them first.")
        stride, spacing, size, flows, framing = values
        if flows and framing:
            raise InputError("Stacks of flow show the whole frame. Leave out encoder.framing.")
        flows = 0 if self.streams == "spatial" else flows
        return ChosenSettings(stride, spacing, size, flows, framing)


def encoder_config(changes: Mapping[str, Any]) -> EncoderConfig:
    """Returns the default settings with these changes, whose keys begin with `PREFIX`."""
    known = [PREFIX + key for key in EncoderConfig().flat()]
    if unknown := [key for key in changes if key not in known]:
        raise InputError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(known)}.")
    try:
        return EncoderConfig().with_overrides(
            {k.removeprefix(PREFIX): v for k, v in changes.items()}
        )
    except InputError as error:
        raise InputError(f"{PREFIX}{error}") from None
