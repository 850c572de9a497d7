"""The two-stream encoder (the paper's section 3.2): from a video to its features."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.compiling import jit_for_inference
from bsn_jax.data.clips import Clip
from bsn_jax.data.files import as_path
from bsn_jax.threads import map_ahead
from bsn_jax.video.backbones.pretrained import load_resnet
from bsn_jax.video.backbones.resnet import Shape, class_logits, for_inference, pooled
from bsn_jax.video.config import EncoderConfig
from bsn_jax.video.extra import require_video_extra
from bsn_jax.video.streams import for_flow, stream_input


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    config: EncoderConfig
    shape: Shape
    params: Any
    """One ResNet's or, after fine-tuning, a `body` and a `head` for each stream."""
    classes: tuple[str, ...] = ()
    """Of the fine-tuning. Each stream scores the background, then these."""

    @classmethod
    def pretrained(cls, config: EncoderConfig = EncoderConfig()) -> "Encoder":  # noqa: B008 (frozen)
        require_video_extra()
        return cls(dataclasses.replace(config, fine_tune=False), *load_resnet(config.backbone))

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
        self, video: str | os.PathLike[str] | Clip, fps: float | None = None
    ) -> tuple[Float[np.ndarray, "snippets channels"], float]:
        """A video's features, and its duration. `fps` is for a folder of frames."""
        require_video_extra()
        from bsn_jax.video.snippets import Snippets

        snippets = Snippets(
            video if isinstance(video, Clip) else Clip(as_path(video), fps), self.config
        )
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
