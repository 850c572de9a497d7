"""`Encoder`: a list of streams that turn a video into features, as in the paper's section 3.2."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array

from bsn_jax.data.features.encoder_folder import description_path
from bsn_jax.data.files import PathName, as_path
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.backbones.backbone import Backbone, Params
from bsn_jax.encoders.backbones.custom import NO_BACKBONE, CustomBackbone
from bsn_jax.encoders.backbones.pretrained import load_backbone
from bsn_jax.encoders.choices import choose_settings
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.storage import StoredEncoder, read_encoder, write_encoder
from bsn_jax.encoders.streams.selection import implied_versions, wanted_streams
from bsn_jax.encoders.streams.stream import Features, Parts, Stream
from bsn_jax.encoders.views import View
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip, as_clip, require_video_extra
from bsn_jax.media.recordings import as_recording
from bsn_jax.media.sound import Sound
from bsn_jax.platforms import inference_devices

if TYPE_CHECKING:
    from bsn_jax.media.decoding import Frame


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Turns videos into features, which are the channels of its streams side by side.

    Make one with `Encoder.pretrained`, `Encoder.custom` or `load_encoder`.
    """

    config: EncoderConfig
    backbone: Backbone
    params: Params = dataclasses.field(repr=False)
    """The backbone's weights or, after fine-tuning, a `body` and a `head` for each stream."""
    classes: tuple[str, ...] = ()
    """After fine-tuning, a stream scores the background and then these classes."""
    stream_kinds: tuple[type[Stream], ...] = ()
    """A stored encoder keeps the streams that it was made with. Otherwise the settings decide."""

    def __post_init__(self) -> None:
        _ = self.streams  # Making a stream checks that the backbone suits it.

    @classmethod
    def pretrained(
        cls, config: EncoderConfig | None = None, data: Dataset | None = None
    ) -> "Encoder":
        """Makes an encoder with a pretrained backbone. One for sound alone has none.

        Args:
            config: Its settings.
            data: Annotated videos, from which the settings that are "auto" are chosen.
        """
        require_video_extra()
        config = choose_settings(config or EncoderConfig(), data)
        network = load_backbone(config.backbone) if config.has_pictures else (NO_BACKBONE, None)
        return cls(dataclasses.replace(config, fine_tune=False), *network)

    @classmethod
    def custom(
        cls,
        function: Callable[[Params, Array], Array],
        params: Params,
        name: str,
        config: EncoderConfig | None = None,
        data: Dataset | None = None,
    ) -> "Encoder":
        """Makes an encoder whose backbone is your function.

        Args:
            function: A JAX function of `params` and of images × size × size × 3, RGB from 0 to 1.
                It gives a row of features for each image.
            params: Its weights, as any pytree.
            name: Stored features are used again while this, the weights and the settings are the
                same. So change it when you change the function.
            config: As in `pretrained`.
            data: As in `pretrained`.
        """
        require_video_extra()
        config = choose_settings(config or EncoderConfig(), data)
        if config.precision != "float32":
            raise InputError(
                "A custom backbone decides its precision. Leave out encoder.precision."
            )
        config = dataclasses.replace(config, backbone=name, fine_tune=False)
        return cls(config, CustomBackbone(name, _digest(name, params), function), params)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def streams(self) -> tuple[Stream, ...]:
        """The streams, in the order of their channels."""
        parts = Parts(self.config, self.backbone, self.params, self.classes)
        return tuple(kind(parts) for kind in self.stream_kinds or wanted_streams(self.config))

    @functools.cached_property
    def identity(self) -> str:
        """A hash of the weights, the settings and the streams' versions.

        It changes with whatever changes the features, but not with where the weights came from.
        """
        config = self.config
        settings = config.streams, config.size, config.flows, self.classes
        times = float(config.snippet_seconds), float(config.flow_seconds)
        facts: tuple[object, ...] = settings, times
        # What the first encoders had goes without saying, so that they keep their identities.
        versions = [(stream.name, stream.version) for stream in self.streams]
        if versions != list(implied_versions(config).items()) or config.precision != "float32":
            facts += versions, config.precision
        if config.has_sound:
            facts += ([float(value) for value in config.sound.chosen()],)
        if isinstance(self.backbone, CustomBackbone):
            return _digest((*facts, self.backbone.digest), ())
        return _digest(facts, self.params)

    @property
    def channels(self) -> int:
        """The number of features in a snippet."""
        return sum(stream.channels for stream in self.streams)

    @property
    def reach(self) -> float:
        """How many seconds past a snippet's centre its features look, give or take a frame."""
        return max(stream.reach for stream in self.streams)

    def viewed(self, features: Features, view: View) -> Features:
        """Returns about the features that the video would give in another view."""
        return self._by_stream(features, lambda stream, rows: stream.viewed(rows, view))

    def scrambled(self, features: Features, rng: np.random.Generator) -> Features:
        """Returns features like those of unrelated footage, for a model to learn as background."""
        return self._by_stream(features, lambda stream, rows: stream.scrambled(rows, rng))

    def _by_stream(
        self, features: Features, change: Callable[[Stream, Features], Features]
    ) -> Features:
        parts = np.split(features, np.cumsum([s.channels for s in self.streams])[:-1], axis=1)
        return np.hstack([*map(change, self.streams, parts)], dtype=np.float32)

    def check_inputs(self, clip: Clip) -> None:
        """Refuses a clip that lacks what the encoder reads, or has more."""
        config = self.config
        if (clip.has_pictures, bool(clip.sound)) == (config.has_pictures, config.has_sound):
            return
        if not config.has_sound:
            raise InputError("This model reads pictures, and no sound. Give only `videos=`.")
        if not config.has_pictures:
            raise InputError(
                "This model reads sound, and no pictures. Give only `audio=`, which also takes the "
                "sound of videos."
            )
        raise InputError(
            "This model reads pictures and sound. Give both `videos=` and `audio=`, which may be "
            "the same files."
        )

    def encode(
        self, video: Any = None, fps: float | None = None, *, audio: PathName | None = None
    ) -> tuple[Features, float]:
        """Returns a recording's features, and its duration in seconds.

        Args:
            video: A file, a folder of frames, or a uint8 array of frames × height × width × 3.
            fps: The rate of a folder, an array or a raw stream. Other files carry their times.
            audio: The file with the sound, which may be the video. A file of sound alone can also
                stand in the place of `video`.
        """
        clip = as_recording(video, audio, fps)
        parts, durations = zip(*self.encode_in_parts(clip), strict=True)
        return np.concatenate(parts), durations[-1]

    def encode_regions(self, clips: Sequence[Clip]) -> list[tuple[Features, float]]:
        """Works as `encode` for each of these regions of one video, which is decoded once."""
        parts: list[list[Features]] = [[] for _ in clips]
        duration = 0.0
        for index, (rows, seconds) in self.encode_together(clips):
            parts[index].append(rows)
            duration = max(duration, seconds)
        return [(np.concatenate(rows), duration) for rows in parts]

    def encode_in_parts(
        self, clip: Clip, is_live: bool = False
    ) -> Iterator[tuple[Features, float]]:
        """Yields the next rows and the seconds read so far. The last part may have no rows.

        Args:
            clip: The video.
            is_live: Whether each row is yielded as soon as its frames have come. Otherwise frames
                are read ahead and encoded in batches, which is quicker.
        """
        require_video_extra()
        from bsn_jax.encoders.encoding import encode_streams

        self.check_inputs(clip)
        return encode_streams(self.streams, clip, self.config.chosen(), is_live)

    def encode_together(
        self, clips: Sequence[Clip], is_live: bool = False, frames: Iterator["Frame"] | None = None
    ) -> Iterator[tuple[int, tuple[Features, float]]]:
        """Yields the parts of several regions of one video, each after its region's index.

        Args:
            clips: The regions, for all of which the video is decoded once.
            is_live: As in `encode_in_parts`.
            frames: Frames of the whole picture, to encode in place of the video's.
        """
        require_video_extra()
        from bsn_jax.encoders.encoding import encode_streams
        from bsn_jax.media.sharing import read_together

        self.check_inputs(clips[0])
        streams, settings = self.streams, self.config.chosen()
        return read_together(
            clips,
            lambda i, part: encode_streams(streams, clips[i], settings, is_live, part),
            frames,
        )

    def warm_up(self) -> None:
        """Compiles now, so that encoding a video or a live stream never does."""
        require_video_extra()
        from bsn_jax.encoders.encoding import encode_streams
        from bsn_jax.media.decoding import read_frames

        settings = self.config.chosen()
        blank = as_clip(np.zeros((2, 32, 32, 3), np.uint8), fps=1 / settings.snippet_seconds)
        silence = Sound(np.zeros((1, 1), np.float32), 8000).between(0, settings.snippet_seconds)
        for is_live in sorted([False, True] * len(inference_devices())):  # The devices take turns.
            frames = (frame._replace(sound=silence) for frame in read_frames(blank))
            list(encode_streams(self.streams, blank, settings, is_live, frames))

    def save(self, folder: PathName, overwrite: bool = False) -> None:
        """Writes the encoder into a folder, from which `load_encoder` reads it.

        Args:
            folder: The encoder goes into its `encoder/`.
            overwrite: Whether to replace another encoder that is there.
        """
        kinds = tuple(type(stream) for stream in self.streams)
        stored = StoredEncoder(self.identity, self.streams[0].parts, kinds)
        write_encoder(stored, as_path(folder), overwrite)


def load_encoder(owner: PathName) -> Encoder:
    """Loads the encoder that turns videos into a model's features.

    Args:
        owner: A run folder, a folder that `extract` wrote, or a prepared data set.
    """
    identity, parts, stream_kinds = read_encoder(folder := as_path(owner))
    if (encoder := Encoder(*parts, stream_kinds)).identity != identity:
        raise InputError(
            f"{description_path(folder)} or its weights were changed after they were saved."
        )
    return encoder


def _digest(facts: object, params: Params) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for leaf in jax.tree.leaves(params):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]
