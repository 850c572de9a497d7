"""What the streams that go through the backbone share: devices, batches and fine-tuned weights."""

import abc
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from bsn_jax.encoders.backbones.backbone import Head, Params, TunableBackbone, Variables
from bsn_jax.encoders.streams.stream import Describer, Parts, Span, Stream
from bsn_jax.errors import InputError
from bsn_jax.platforms import inference_devices, jit_for_inference

Images = UInt8[Array, "n size size depth"]


class Program(NamedTuple):
    """A function of some static arguments, the variables and a batch of samples.

    Encoders that agree in the function and the static arguments share its compiled form.
    """

    function: Callable[..., Array]
    static: tuple[object, ...]


class NetworkStream(Stream):
    """A stream whose samples are square images of bytes, which the backbone describes.

    After fine-tuning, its channels are the scores of the background and of each class.

    Attributes:
        weights_key: A fine-tuned encoder keeps this stream's `body` and `head` under this key.
    """

    weights_key: ClassVar[str]

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        if self.settings.size % (patch := parts.backbone.patch):
            raise InputError(f"encoder.size must be a multiple of {patch} for this backbone.")
        if parts.config.flows and not isinstance(parts.backbone, TunableBackbone):
            raise InputError("Only a ResNet reads stacks of flow. Leave out encoder.flows.")

    @property
    @abc.abstractmethod
    def depth(self) -> int:
        """The number of channels in a sample."""

    @staticmethod
    @abc.abstractmethod
    def network_input(images: Images) -> Float[Array, "n size size inputs"]:
        """Turns samples into what a fine-tuned network reads."""

    @abc.abstractmethod
    def params_to_tune(self) -> Params:
        """Returns the pretrained weights, adapted to `network_input`."""

    @abc.abstractmethod
    def untuned(self) -> tuple[Program, Params]:
        """Returns the program for the pretrained backbone, and the weights that it runs with."""

    @functools.cached_property
    def channels(self) -> int:
        (function, static), variables = self._program()
        describe = functools.partial(function, *static)
        return int(jax.eval_shape(describe, variables, self._one_sample).shape[1])

    def tuned_shapes(self) -> Params:
        """Returns the shapes of the weights under `weights_key`."""
        backbone, classes = self.parts.backbone, len(self.parts.classes) + 1
        assert isinstance(backbone, TunableBackbone)
        inputs = jax.eval_shape(self.network_input, self._one_sample).shape[-1]
        head = jax.eval_shape(lambda: backbone.new_head(classes))
        return {"body": backbone.parameter_shapes(inputs), "head": head}

    def describer(self, batch_size: int) -> Describer:
        programs = self._on_each_device

        def describe(_: Sequence[Span], images: list[np.ndarray]) -> Array:
            # Every batch is padded to one size, so that one compiled program serves them all.
            vectors = next(programs)(np.stack(images + images[-1:] * (batch_size - len(images))))
            vectors.copy_to_host_async()
            return vectors

        return describe

    @property
    def _one_sample(self) -> jax.ShapeDtypeStruct:
        size = self.settings.size
        return jax.ShapeDtypeStruct((1, size, size, self.depth), np.uint8)

    def _program(self) -> tuple[Program, Variables]:
        config, backbone, params, _ = self.parts
        if not config.fine_tune:
            program, params = self.untuned()
            return program, backbone.for_inference(params, config.precision)
        tuned = params[self.weights_key]
        variables = backbone.for_inference(tuned["body"], config.precision), tuned["head"]
        return Program(_class_scores, (backbone, self.network_input)), variables

    @functools.cached_property
    def _on_each_device(self) -> Iterator[Callable[[np.ndarray], Array]]:
        """The program with its weights on each device, which take turns."""
        (function, static), variables = self._program()
        compiled = jit_for_inference(function, tuple(range(len(static))))
        copies = [jax.device_put(variables, device) for device in inference_devices()]
        return itertools.cycle([functools.partial(compiled, *static, copy) for copy in copies])


def embedded(
    backbone: TunableBackbone,
    network_input: Callable[[Array], Array],
    variables: Variables,
    images: Images,
) -> Float[Array, "n features"]:
    """Returns the mean of the backbone's last stage."""
    return backbone.embed(variables, network_input(images))


def _class_scores(
    backbone: TunableBackbone,
    network_input: Callable[[Array], Array],
    variables: tuple[Variables, Head],
    images: Images,
) -> Float[Array, "n classes"]:
    return jax.nn.softmax(backbone.class_logits(*variables, network_input(images)))
