"""Says which streams an encoder has: by its settings if it is new, or by its stored list."""

from collections.abc import Mapping

from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.streams.appearance import Appearance, SubjectAppearance
from bsn_jax.encoders.streams.flow_stacks import FlowStacks
from bsn_jax.encoders.streams.motion import Motion
from bsn_jax.encoders.streams.place import Place
from bsn_jax.encoders.streams.sound import Spectrogram
from bsn_jax.encoders.streams.stream import Stream
from bsn_jax.encoders.streams.subject_motion import SubjectMotion
from bsn_jax.errors import InputError

STREAMS: tuple[type[Stream], ...] = (
    *(SubjectAppearance, SubjectMotion, Place),
    *(Appearance, Motion, FlowStacks),
    Spectrogram,
)
"""All streams, in the order of their channels.

To keep stored encoders working after a stream has changed, leave its earlier version here as a
class that is never wanted.
"""


def wanted_streams(config: EncoderConfig) -> tuple[type[Stream], ...]:
    """Returns the streams of a new encoder with these settings."""
    kinds = (k for k in STREAMS if (config.has_sound if k.hears else config.has_pictures))
    return tuple(kind for kind in kinds if kind.is_wanted(config))


def implied_versions(config: EncoderConfig) -> dict[str, int]:
    """Returns the streams that these settings meant before encoders recorded their streams."""
    temporal = "flow_stacks" if config.flows else "motion"
    names = {"spatial": ["appearance"], "temporal": [temporal], "both": ["appearance", temporal]}
    return dict.fromkeys(names[config.streams], 1)


def stored_streams(versions: Mapping[str, int]) -> tuple[type[Stream], ...]:
    """Returns the streams with these names and versions, or refuses if one is lacking."""
    known = {(kind.name, kind.version): kind for kind in STREAMS}
    for name, version in versions.items():
        if (name, version) not in known:
            is_outdated = any(kind.name == name and kind.version > version for kind in STREAMS)
            cure = (
                "Use the release that made it, or extract the features and train again."
                if is_outdated
                else "Upgrade bsn-jax."
            )
            raise InputError(
                f"it needs version {version} of the stream {name!r}, which this release lacks. "
                f"{cure}"
            )
    return tuple(known[pair] for pair in versions.items())
