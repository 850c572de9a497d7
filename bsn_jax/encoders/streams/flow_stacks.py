"""Stacks of flow: the backbone's features of the optical flows around each snippet's centre."""

import collections
import functools
import threading
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.data.timing import Timeline
from bsn_jax.encoders.backbones.backbone import Params, TunableBackbone
from bsn_jax.encoders.config import ChosenSettings, EncoderConfig
from bsn_jax.encoders.streams.network import Images, NetworkStream, Program, embedded
from bsn_jax.encoders.streams.stream import Picture, Reader, Sample, Span
from bsn_jax.media.flow import optical_flow

_MAX_SPEED = 1.0
"""In frame sides a second. Faster motion is clipped."""
_LEVELS_PER_UNIT = 16
"""This brings everyday motion to the contrast of a photo."""


class FlowStacks(NetworkStream):
    """The paper's temporal stream. A sample has each flow's x and y as bytes, with 128 for rest."""

    name, version, weights_key = "flow_stacks", 1, "temporal"

    @staticmethod
    def is_wanted(config: EncoderConfig) -> bool:
        return config.chosen().flows > 0

    @property
    def reach(self) -> float:
        return self.settings.flow_seconds * (self.settings.flows / 2 + 1)

    @property
    def depth(self) -> int:
        return 2 * self.settings.flows

    def reader(self) -> Reader:
        return _Stacker(self.settings)

    @staticmethod
    def network_input(images: Images) -> Float[Array, "n size size inputs"]:
        """Returns every flow's x, then every flow's y, then every flow's speed.

        A first layer that treats all channels alike sees only their sum. Without the speeds,
        motion along one diagonal, or to and fro, would add up to rest.
        """
        flows = (images.astype(jnp.float32) - 128) / _LEVELS_PER_UNIT
        x, y = flows[..., ::2], flows[..., 1::2]
        return jnp.concatenate([x, y, 2 * jnp.sqrt(x * x + y * y)], axis=-1)

    def params_to_tune(self) -> Params:
        return self._params_for(3 * self.settings.flows)

    def untuned(self) -> tuple[Program, Params]:
        # An untuned first layer treats all channels alike, so it needs only their mean.
        return Program(embedded, (self.parts.backbone, _mean_input)), self._params_for(1)

    def _params_for(self, channels: int) -> Params:
        backbone = self.parts.backbone
        assert isinstance(backbone, TunableBackbone)
        return backbone.with_input_channels(self.parts.params, channels)


def _mean_input(images: Images) -> Float[Array, "n size size 1"]:
    x = FlowStacks.network_input(images)
    return functools.reduce(jnp.add, jnp.unstack(x, axis=-1))[..., None] / x.shape[-1]


class _Flow:
    """The flow between two frames. It is computed once, and only if some stack holds it."""

    def __init__(self, before: Picture, after: Picture, size: int) -> None:
        self.end = after.span.start
        self._before, self._after, self._size = before, after, size
        self._levels: np.ndarray | None = None
        self._lock = threading.Lock()

    def levels(self) -> UInt8[np.ndarray, "size size 2"]:
        """Returns the flow over the time that it took, so that the frame rate drops out."""
        with self._lock:
            if self._levels is None:
                size, seconds = self._size, max(self.end - self._before.span.start, 1e-3)
                flow = optical_flow(self._before.square(size), self._after.square(size))
                levels = flow * np.float32(127 / (_MAX_SPEED * size * seconds)) + np.float32(128.5)
                self._levels = levels.clip(1, 255).astype(np.uint8)
            return self._levels


class _Stacker(Reader):
    """Keeps each snippet waiting until the flows after its centre have been seen."""

    def __init__(self, settings: ChosenSettings) -> None:
        self._settings = settings
        places = np.arange(settings.flows) - (settings.flows - 1) / 2
        self._offsets = settings.flow_seconds * places
        self._half_stack = settings.flow_seconds * settings.flows / 2
        self._waiting: collections.deque[tuple[int, float]] = collections.deque()
        """The number and the centre of each snippet that has no sample yet."""
        self._flows: collections.deque[_Flow] = collections.deque()
        self._anchor: Picture | None = None
        """The frame at which the next flow begins."""
        self._latest: Picture | None = None

    def samples(self, picture: Picture) -> Iterator[Sample]:
        (now, end, snippets), settings = picture.span, self._settings
        timeline = Timeline(settings.snippet_seconds, end)
        for snippet in snippets:
            centre = timeline.centre(snippet)
            # Only a video that is shorter than half a snippet ends before the centre.
            self._waiting.append((snippet, centre if centre < end else now))
        self._anchor, self._latest = self._anchor or picture, picture
        if now - self._anchor.span.start < settings.min_flow_seconds:
            return
        self._flows.append(_Flow(self._anchor, picture, settings.size))
        self._anchor = picture
        while self._waiting and self._waiting[0][1] + self._half_stack <= now:
            yield self._next_sample()
        next_centre = self._waiting[0][1] if self._waiting else timeline.centre(snippets.stop)
        while len(self._flows) > 1 and self._flows[0].end < next_centre - self._half_stack:
            self._flows.popleft()

    def last_samples(self) -> Iterator[Sample]:
        if self._anchor and self._latest and not self._flows:
            self._flows.append(_Flow(self._anchor, self._latest, self._settings.size))
        while self._waiting:
            yield self._next_sample()

    def _next_sample(self) -> Sample:
        snippet, centre = self._waiting.popleft()
        ends = [flow.end for flow in self._flows]
        indices = np.searchsorted(ends, centre + self._offsets).clip(max=len(ends) - 1)
        span = Span(
            centre - self._half_stack, centre + self._half_stack, range(snippet, snippet + 1)
        )
        return Sample(span, functools.partial(_stacked, [self._flows[i] for i in indices]))


def _stacked(flows: list[_Flow]) -> UInt8[np.ndarray, "size size depth"]:
    return np.concatenate([flow.levels() for flow in flows], axis=-1)
