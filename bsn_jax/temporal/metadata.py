"""What a model remembers beside its network: names, timing, its encoder, and its training data."""

import dataclasses
import math

from bsn_jax.data.features.sources import Expected
from bsn_jax.data.timing import UNKNOWN, Timing
from bsn_jax.encoders.link import EncoderLink
from bsn_jax.errors import InputError

# Every field is compared, since `jit` hands back the static parts of an earlier, equal argument.
# The long ones are only left out of the hash.


@dataclasses.dataclass(frozen=True)
class TrainingFacts:
    """What a model remembers of its training data."""

    snippet_seconds: tuple[float, float] | None = None
    """The shortest and the longest stride. Features of another are resampled to the nearer."""
    longest_video: float | None = None
    """In seconds. A model that relies on position takes longer videos in windows."""
    usual_steps: int | None = None
    """A length that holds videos like those in training. They share the smallest program."""
    held_out: dict[str, float] = dataclasses.field(default_factory=dict, hash=False)
    """The scores of the events in the videos that the validation run left out."""
    held_out_instances: int = 0
    videos: tuple[str, ...] = dataclasses.field(default=(), hash=False, repr=False)
    channel_names: tuple[str, ...] = dataclasses.field(default=(), hash=False, repr=False)
    """If the features had named columns, the columns of later ones are matched to these."""


@dataclasses.dataclass(frozen=True)
class Metadata:
    """All of a model that the pure functions ignore. `Model` describes the fields."""

    classes: tuple[str, ...] = ()
    stride: Timing = UNKNOWN
    encoder: EncoderLink = dataclasses.field(default_factory=EncoderLink)
    facts: TrainingFacts = TrainingFacts()
    speed: float = 1.0
    """The share of real speed at which the recordings at hand play. It is never stored."""

    def at_speed(self, speed: float) -> "Metadata":
        """Puts the seconds that the model knows on the clock of a player at this `speed`.

        Inputs and results then stay on that clock throughout.
        """
        if not 0 < speed < math.inf:
            raise InputError(f"`speed=` must be a positive number, not {speed}.")
        strides, longest = self.facts.snippet_seconds, self.facts.longest_video
        facts = dataclasses.replace(
            self.facts,
            snippet_seconds=strides and (strides[0] / speed, strides[1] / speed),
            longest_video=longest and longest / speed,
        )
        return dataclasses.replace(self, facts=facts, speed=speed)

    def for_curves(self) -> "Metadata":
        """Forgets what concerns the features, for a network whose TEM is left out."""
        return Metadata(stride=self.stride)

    def expected_input(self, channels: int) -> Expected:
        return Expected(self.stride, channels, self.facts.channel_names, self.encoder.identity)
