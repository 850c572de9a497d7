"""`ID.bsn.json`, beside the `ID.npy` that `bsn extract` wrote: its times, encoder and video."""

import math
import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bsn_jax.data.files import AnyPath, read_json, write_json
from bsn_jax.data.timing import Timeline, Timing
from bsn_jax.errors import InputError

FORMAT_VERSION = 1
ENDING = ".bsn.json"


class Provenance(NamedTuple):
    """Says how one video's features were made, and from what."""

    snippet_seconds: float
    duration: float
    encoder: str
    """This is the encoder's identity."""
    checksum: int
    """This file is written before the features, so their checksum tells whether they followed."""
    video_stamp: str
    video_digest: str

    def timeline(self, values: Float[np.ndarray, "snippets channels"], given: Timing) -> Timeline:
        """Returns the times of these features, after checking that they are the described ones."""
        if checksum(values) != self.checksum:
            raise InputError(
                f"these are not the features that their {ENDING} file describes. Extract them "
                "again or, if you changed them on purpose, delete that file."
            )
        return encoder_timeline(self.snippet_seconds, self.duration, given)


def encoder_timeline(snippet_seconds: float, duration: float, given: Timing) -> Timeline:
    """Returns an encoder's times, which the stride and the offset in `given` must agree with."""
    agrees = math.isclose(given.snippet_seconds or snippet_seconds, snippet_seconds)
    if not agrees or given.snippet_frames or given.offset_seconds or given.offset_frames:
        raise InputError(
            f"its encoder makes a snippet every {snippet_seconds:g} s, from 0. "
            "Leave out the stride and the offset."
        )
    return Timeline(snippet_seconds, duration)


def checksum(values: Float[np.ndarray, "snippets channels"]) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


def beside(features: AnyPath) -> AnyPath:
    """Returns the path of the file that describes a file of features."""
    return features.with_name(features.stem + ENDING)


def write_provenance(features: AnyPath, provenance: Provenance) -> None:
    write_json(beside(features), {"format_version": FORMAT_VERSION} | provenance._asdict())


def read_provenance(features: AnyPath) -> Provenance:
    content = read_json(path := beside(features))
    try:
        if (version := content.pop("format_version")) != FORMAT_VERSION:
            raise InputError(f"{path} has format {version!r}, a later one. Upgrade bsn-jax.")
        provenance = Provenance(**content)
        Timing(provenance.duration, snippet_seconds=provenance.snippet_seconds)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}. Delete it and its features.") from None
    return provenance
