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

from bsn_jax.compiling import jit_for_inference
from bsn_jax.data.clips import as_clip, require_video_extra
from bsn_jax.threads import map_ahead
from bsn_jax.video.backbones.pretrained import load_resnet
from bsn_jax.video.backbones.resnet import Shape, class_logits, for_inference, normalise, pooled
from bsn_jax.video.config import EncoderConfig, Stream

_LEVELS_PER_UNIT = 16
"""This brings everyday motion to the contrast of a photo."""


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Turns videos into features, with one ResNet on their frames and one on their optical flow.

    Make one with `Encoder.pretrained` or `load_encoder`.
    """

    config: EncoderConfig
    shape: Shape
    params: Any
    """One ResNet's or, after fine-tuning, a `body` and a `head` for each stream."""
    classes: tuple[str, ...] = ()
    """After fine-tuning, each stream scores the background and then these classes."""

    @classmethod
    def pretrained(cls, config: EncoderConfig = EncoderConfig()) -> "Encoder":  # noqa: B008 (frozen)
        """An encoder with the ImageNet weights and the settings of this `config`."""
        require_video_extra()
        return cls(dataclasses.replace(config, fine_tune=False), *load_resnet(config.backbone))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def identity(self) -> str:
        """Changes with whatever changes the features, but not with where the weights came from."""
        config = self.config
        facts = config.streams, config.size, config.flows, self.classes
        times = float(config.snippet_seconds), float(config.flow_seconds)
        digest = hashlib.sha256(repr((facts, times)).encode())
        for leaf in jax.tree.leaves(self.params):
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()[:16]

    def encode(
        self, video: Any, fps: float | None = None
    ) -> tuple[Float[np.ndarray, "snippets channels"], float]:
        """Returns a video's features, and its duration in seconds.

        Args:
            video: A file, a folder of frames, or a uint8 array of frames × height × width × 3.
            fps: The rate of a folder or an array. A file has its own times.
        """
        require_video_extra()
        from bsn_jax.video.snippets import Snippets

        snippets = Snippets(as_clip(video, fps), self.config)
        # Small batches stay in a CPU's cache; an accelerator needs large ones.
        batches = _batches(snippets, 4 if jax.default_backend() == "cpu" else 64)
        jobs = zip(batches, itertools.cycle(self._programs))

        def run(job: Any) -> np.ndarray:
            (batch, count), program = job
            return np.array(program(batch))[:count]

        features = np.concatenate(list(map_ahead(run, jobs, 2 * len(self._programs))))
        return features, snippets.duration

    @functools.cached_property
    def _programs(self) -> list[Callable[[np.ndarray], Array]]:
        """One for each accelerator of this process."""
        on_cpu = jax.default_backend() == "cpu"
        variables: dict[str, Any]
        if self.config.fine_tune:
            variables = {s: (for_inference(p["body"]), p["head"]) for s, p in self.params.items()}
        else:
            variables = {
                "shared": for_inference(self.params),
                "flow_stem": for_flow(self.params, 1)["stage0"],
            }
        run = functools.partial(jit_for_inference(_features, (0, 1)), self.config, self.shape)
        devices = jax.local_devices()[: 1 if on_cpu else None]
        return [functools.partial(run, jax.device_put(variables, device)) for device in devices]


def _features(
    config: EncoderConfig, shape: Shape, variables: Any, snippets: UInt8[Array, "n size size _"]
) -> Float[Array, "n channels"]:
    parts = []
    for stream in config.stream_names:
        x = stream_input(stream, snippets)
        if config.fine_tune:
            body, head = variables[stream]
            parts.append(jax.nn.softmax(class_logits(shape, body, head, x)))
            continue
        own = variables["shared"]
        if stream == "temporal":
            # The first convolution is the same for all channels, so their mean is all it needs.
            x = functools.reduce(jnp.add, jnp.unstack(x, axis=-1))[..., None] / x.shape[-1]
            own = own | {"params": own["params"] | {"stage0": variables["flow_stem"]}}
        parts.append(pooled(shape, own, x))
    return jnp.concatenate(parts, axis=1)


def _batches(snippets: Iterable[np.ndarray], size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Of one size, with how many of each are no padding."""
    rest = iter(snippets)
    while some := list(itertools.islice(rest, size)):
        yield np.stack(some + some[-1:] * (size - len(some))), len(some)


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
