"""The two-stream encoder (the paper's section 3.2): from a video to its features."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones import resnet
from bsn_jax.encoders.backbones.backbone import Backbone, CustomBackbone, normalise
from bsn_jax.encoders.backbones.pretrained import load_backbone
from bsn_jax.encoders.choices import choose_settings
from bsn_jax.encoders.config import EncoderConfig, Stream
from bsn_jax.errors import InputError
from bsn_jax.media.clips import Clip, as_clip, require_video_extra
from bsn_jax.platforms import jit_for_inference
from bsn_jax.threads import map_ahead, usable_cores

Features = Float[np.ndarray, "snippets channels"]
_LEVELS_PER_UNIT = 16
"""This brings everyday motion to the contrast of a photo."""


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Turns videos into features: an image network's of the frames, and those of the optical flow.

    Make one with `Encoder.pretrained`, `Encoder.custom` or `load_encoder`.
    """

    config: EncoderConfig
    backbone: Backbone
    params: Any
    """The backbone's or, after fine-tuning, a `body` and a `head` for each stream that it reads."""
    classes: tuple[str, ...] = ()
    """After fine-tuning, each such stream scores the background and then these classes."""

    def __post_init__(self) -> None:
        if self.config.chosen().size % (patch := self.backbone.patch):
            raise InputError(f"encoder.size must be a multiple of {patch} for this backbone.")
        if self.config.flows and not isinstance(self.backbone, resnet.Shape):
            raise InputError("Only a ResNet reads stacks of flow. Leave out encoder.flows.")

    @classmethod
    def pretrained(cls, config: EncoderConfig | None = None, data: Any = None) -> "Encoder":
        """An encoder with a pretrained backbone.

        Args:
            config: Its settings.
            data: A `Dataset` of annotated videos, to choose those that are "auto" from.
        """
        require_video_extra()
        config = choose_settings(config or EncoderConfig(), data)
        return cls(dataclasses.replace(config, fine_tune=False), *load_backbone(config.backbone))

    @classmethod
    def custom(
        cls,
        function: Callable[[Any, Array], Array],
        params: Any,
        name: str,
        config: EncoderConfig | None = None,
        data: Any = None,
    ) -> "Encoder":
        """An encoder whose backbone is your own.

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
        config = dataclasses.replace(config, backbone=name, fine_tune=False)
        return cls(config, CustomBackbone(name, _digest(name, params), function), params)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def identity(self) -> str:
        """Changes with whatever changes the features, but not with where the weights came from."""
        config = self.config
        facts = config.streams, config.size, config.flows, self.classes
        times = float(config.snippet_seconds), float(config.flow_seconds)
        if isinstance(self.backbone, CustomBackbone):
            return _digest((facts, times, self.backbone.digest), ())
        return _digest((facts, times), self.params)

    @property
    def scene_channels(self) -> int:
        """So many first channels are known to tell one kind of footage from another."""
        config = self.config
        is_default = config.chosen().has_pictures and not (config.flows or config.fine_tune)
        return (
            self.backbone.channels()
            if is_default and isinstance(self.backbone, resnet.Shape)
            else 0
        )

    def encode(self, video: Any, fps: float | None = None) -> tuple[Features, float]:
        """Returns a video's features, and its duration in seconds.

        Args:
            video: A file, a folder of frames, or a uint8 array of frames × height × width × 3.
            fps: The rate of a folder, an array or a raw stream. Other files have their own times.
        """
        parts, durations = zip(*self.encode_in_parts(as_clip(video, fps)), strict=True)
        return np.concatenate([part for part in parts if len(part)]), durations[-1]

    def encode_in_parts(
        self, clip: Clip, is_live: bool = False
    ) -> Iterator[tuple[Features, float]]:
        """Yields the next rows and the seconds read so far. If `is_live`, it never reads ahead."""
        require_video_extra()
        # Small batches stay in a CPU's cache; an accelerator needs large ones.
        on_cpu, chosen = jax.default_backend() == "cpu", self.config.chosen()
        batch_size = (8 if chosen.size < 160 else 4) if on_cpu else 64
        threads = max(2 * len(self._programs), usable_cores(16) // 2)
        encode = self._encode_stacks if chosen.flows else self._encode_samples
        return encode(clip, 1, 0) if is_live else encode(clip, batch_size, threads)

    def _encode_samples(
        self, clip: Clip, batch_size: int, threads: int
    ) -> Iterator[tuple[Features, float]]:
        from bsn_jax.encoders.motion import MotionBySnippet, flow_histogram
        from bsn_jax.encoders.sampling import Sampler

        def run(job: Any) -> tuple[list[np.ndarray], list[Any]]:
            (pictures, repeats, frames), program = job
            # The network runs while this thread computes the flows.
            rows = program(_padded(pictures, batch_size)) if pictures else ()
            flows = [
                (start, end, flow_histogram(before, after, end - start))
                for (start, before), (end, after) in itertools.pairwise(frames)
            ]
            pairs = zip(np.array(rows), repeats, strict=False)
            return [row for row, count in pairs for _ in range(count)], flows

        def take(count: int) -> tuple[Features, float]:
            parts = [np.array(looks[:count])] if chosen.has_pictures else []
            parts += [motion.take(count)] if chosen.has_histograms else []
            del looks[:count]
            return np.hstack(parts), sampler.duration

        chosen, looks, done = self.config.chosen(), list[np.ndarray](), 0
        sampler = Sampler(clip, chosen, batch_size, reads_ahead=bool(threads))
        motion = MotionBySnippet(chosen.snippet_seconds)
        for rows, flows in map_ahead(run, zip(sampler, itertools.cycle(self._programs)), threads):
            looks += rows
            for flow in flows:
                motion.add(*flow)
            ready = [len(looks)] * chosen.has_pictures + [motion.ready] * chosen.has_histograms
            if count := min(ready):
                done += count
                yield take(count)
        rest = sampler.snippets - done
        yield take(rest) if rest else (np.empty((0, 0), np.float32), sampler.duration)

    def _encode_stacks(
        self, clip: Clip, batch_size: int, threads: int
    ) -> Iterator[tuple[Features, float]]:
        from bsn_jax.encoders.snippets import Snippets

        def run(job: Any) -> np.ndarray:
            some, program = job
            return np.array(program(_padded(some, batch_size)))[: len(some)]

        snippets = Snippets(clip, self.config.chosen())
        jobs = zip(_batches(snippets, batch_size), itertools.cycle(self._programs))
        for rows in map_ahead(run, jobs, threads):
            yield rows, snippets.duration
        yield np.empty((0, 0), np.float32), snippets.duration

    @functools.cached_property
    def _programs(self) -> list[Callable[[np.ndarray], Array]]:
        """One for each accelerator of this process."""
        prepare = self.backbone.for_inference
        variables: dict[str, Any] = {}
        if self.config.fine_tune:
            variables = {s: (prepare(own["body"]), own["head"]) for s, own in self.params.items()}
        else:
            variables["shared"] = prepare(self.params)
            if self.config.chosen().flows:
                variables["flow_stem"] = for_flow(self.params, 1)["stage0"]
        run = functools.partial(jit_for_inference(_features, (0, 1)), self.config, self.backbone)
        devices = jax.local_devices()[: 1 if jax.default_backend() == "cpu" else None]
        return [functools.partial(run, jax.device_put(variables, device)) for device in devices]


def _digest(facts: Any, params: Any) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for leaf in jax.tree.leaves(params):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]


def _features(
    config: EncoderConfig, backbone: Any, variables: Any, snippets: UInt8[Array, "n size size _"]
) -> Float[Array, "n channels"]:
    parts = []
    for stream in config.network_streams:
        if config.fine_tune:
            x, (body, head) = stream_input(stream, snippets), variables[stream]
            parts.append(jax.nn.softmax(resnet.class_logits(backbone, body, head, x)))
        elif not config.flows:
            parts.append(backbone.pooled(variables["shared"], snippets))
        elif stream == "spatial":
            parts.append(
                resnet.pooled(backbone, variables["shared"], stream_input(stream, snippets))
            )
        else:
            # The first convolution is the same for all channels, so their mean is all it needs.
            x, own = stream_input(stream, snippets), variables["shared"]
            x = functools.reduce(jnp.add, jnp.unstack(x, axis=-1))[..., None] / x.shape[-1]
            own = own | {"params": own["params"] | {"stage0": variables["flow_stem"]}}
            parts.append(resnet.pooled(backbone, own, x))
    return jnp.concatenate(parts, axis=1)


def _batches(snippets: Iterable[np.ndarray], size: int) -> Iterator[list[np.ndarray]]:
    rest = iter(snippets)
    while some := list(itertools.islice(rest, size)):
        yield some


def _padded(images: list[np.ndarray], size: int) -> np.ndarray:
    """All batches have one size, so that one program serves them."""
    return np.stack(images + images[-1:] * (size - len(images)))


def stream_input(
    stream: Stream, snippets: UInt8[Array, "n size size channels"]
) -> Float[Array, "n size size _"]:
    """The frame, or every flow's x, then y, then speed.

    A first convolution that is the same for all channels sees only their sum. Without the speeds,
    motion along one diagonal, or to and fro, would add up to rest.
    """
    if stream == "spatial":
        return normalise(snippets[..., :3])
    flows = (snippets[..., 3:].astype(jnp.float32) - 128) / _LEVELS_PER_UNIT
    x, y = flows[..., ::2], flows[..., 1::2]
    return jnp.concatenate([x, y, 2 * jnp.sqrt(x * x + y * y)], axis=-1)


def for_flow(params: Any, channels: int) -> Any:
    """With the first convolution averaged over colours, and as strong in sum as before."""
    mean = np.mean(params["stage0"]["kernel"], axis=2, keepdims=True)
    kernel = np.repeat(mean * np.float32(3 / channels), channels, axis=2)
    return params | {"stage0": params["stage0"] | {"kernel": kernel}}
