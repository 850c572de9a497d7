"""`EncoderLink`, by which a model knows its encoder. Nothing heavy is imported until it loads."""

import dataclasses
import functools
from typing import TYPE_CHECKING

from bsn_jax.data.features.encoder_folder import EncoderHome, LoadedEncoder, copy_encoder
from bsn_jax.data.files import AnyPath
from bsn_jax.errors import InputError

if TYPE_CHECKING:
    import bsn_jax.encoders.encoder


@dataclasses.dataclass(frozen=True)
class EncoderLink:
    """Says which encoder some features came from, and where it can be had."""

    identity: str = ""
    """This is empty for features that no encoder of ours made."""
    home: EncoderHome = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.identity:  # Models without an encoder then have equal links, wherever they are.
            object.__setattr__(self, "home", None)

    def load(self) -> "bsn_jax.encoders.encoder.Encoder":
        """Returns the encoder. One from a folder is read once, and then kept with its programs."""
        return self._encoder

    @functools.cached_property
    def _encoder(self) -> "bsn_jax.encoders.encoder.Encoder":
        from bsn_jax.encoders.encoder import Encoder, load_encoder

        home = self.home
        encoder = home if isinstance(home, LoadedEncoder | None) else load_encoder(home)
        if not isinstance(encoder, Encoder) or encoder.identity != self.identity:
            raise InputError(
                "This model cannot read videos, as it lacks the encoder that its features came "
                "from. Give it features, or train with `videos=`."
            )
        return encoder

    def copy_to(self, owner: AnyPath, overwrite: bool = False) -> None:
        """Gives a folder a copy of the encoder, so that it depends on no other folder."""
        copy_encoder(self.identity, self.home, owner, overwrite)
