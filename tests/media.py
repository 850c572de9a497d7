"""Small videos, images and networks, written as other programs would."""

import contextlib
import json
import os
import select
import threading
import time
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

av, cv2 = pytest.importorskip("av"), pytest.importorskip("cv2")


def write_resnet(path, width=8, bottleneck=False, seed=0):
    """One block a stage, under timm's names."""
    from safetensors.numpy import save_file

    rng, tensors = np.random.default_rng(seed), {}

    def layer(conv, norm, inputs, outputs, size):
        shape = outputs, inputs, size, size
        tensors[f"{conv}.weight"] = rng.normal(0, (2 / inputs) ** 0.5 / size, shape)
        for name in ("weight", "running_var"):
            tensors[f"{norm}.{name}"] = rng.uniform(0.6, 1.2, outputs)
        for name in ("bias", "running_mean"):
            tensors[f"{norm}.{name}"] = rng.normal(0, 0.1, outputs)
        return outputs

    channels = layer("conv1", "bn1", 3, width, 7)
    for stage in range(1, 5):
        block, own, inner = f"layer{stage}.0", width << (stage - 1), channels
        convs = [(own, 1), (own, 3), (4 * own, 1)] if bottleneck else [(own, 3), (own, 3)]
        for n, conv in enumerate(convs, start=1):
            inner = layer(f"{block}.conv{n}", f"{block}.bn{n}", inner, *conv)
        if inner != channels:
            channels = layer(f"{block}.downsample.0", f"{block}.downsample.1", channels, inner, 1)
    save_file({name: value.astype(np.float32) for name, value in tensors.items()}, path)
    return path


def write_dinov2(folder, width=24, patch=8):
    """One block, under the names of `transformers`."""
    from safetensors.numpy import save_file

    rng, patches = np.random.default_rng(0), "embeddings.patch_embeddings.projection"
    tensors = {
        "embeddings.cls_token": np.zeros((1, 1, width)),
        "embeddings.position_embeddings": rng.normal(0, 0.1, (1, 17, width)),
        f"{patches}.weight": rng.normal(0, 0.1, (width, 3, patch, patch)),
        f"{patches}.bias": rng.normal(0, 1, width),
    }
    attention = (f"attention.attention.{name}" for name in ("query", "key", "value"))
    for name in (*attention, "attention.output.dense", "mlp.fc1", "mlp.fc2"):
        tensors[f"encoder.layer.0.{name}.weight"] = rng.normal(0, 0.1, (width, width))
        tensors[f"encoder.layer.0.{name}.bias"] = np.zeros(width)
    for name in ("encoder.layer.0.norm1", "encoder.layer.0.norm2", "layernorm"):
        tensors |= {f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)}
    tensors |= {f"encoder.layer.0.layer_scale{n}.lambda1": np.ones(width) for n in (1, 2)}
    save_file({k: v.astype(np.float32) for k, v in tensors.items()}, folder / "model.safetensors")
    config = {
        **{"model_type": "dinov2", "hidden_act": "gelu", "use_swiglu_ffn": False, "mlp_ratio": 1},
        **{"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2},
        **{"patch_size": patch, "image_size": 4 * patch, "layer_norm_eps": 1e-6},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_video(path, images, times, codec="libx264", pixels="yuv420p", rotation=0, **options):
    """`times` are in seconds, and are kept to a millisecond."""
    rate = Fraction(1 / np.median(np.diff(times))).limit_denominator(100) if len(times) > 1 else 25
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate)
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = pixels
        if path.suffix not in (".avi", ".mpg"):
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for image, seconds in zip(images, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame.pts, frame.time_base = round(1000 * seconds), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def without_packets(path, start, end, junk=b""):
    """The bytes of an MPEG-TS file, with `junk` in place of those between these seconds."""
    with av.open(str(path)) as container:
        begin = container.start_time / av.time_base
        places = [(p.dts * p.time_base - begin, p.pos) for p in container.demux() if p.size]
    first, last = (next(byte for at, byte in places if at >= limit) for limit in (start, end))
    data = path.read_bytes()
    return data[: first + 188] + junk + data[last:]


@contextlib.contextmanager
def piped(*steps):
    """Feeds standard input. A step is bytes, or a function to call once all before it is read.

    The function gets an event that is set when the block ends.
    """
    reading, writing = os.pipe()
    is_over = threading.Event()

    def feed():
        with contextlib.suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            for step in steps:
                if callable(step):
                    while not is_over.is_set() and select.select([reading], [], [], 0)[0]:
                        time.sleep(0.005)
                    step(is_over)
                else:
                    pipe.write(step)
                    pipe.flush()

    (feeder := threading.Thread(target=feed)).start()
    with os.fdopen(reading, "rb") as stdin, mock.patch("sys.stdin", stdin):
        try:
            yield
        finally:
            is_over.set()
    feeder.join()


def texture(seed, width=96, height=64, grain=6):
    blots = np.random.default_rng(seed).uniform(0, 255, (height // grain, width // grain, 3))
    smooth = cv2.resize(blots, (width, height), interpolation=cv2.INTER_CUBIC)
    return smooth.clip(0, 255).astype(np.uint8)


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), image[..., ::-1])
    return path


def scene(boxes, labels, seed=0, width=128, height=96):
    """Red and blue patterned rectangles on a dull background."""
    image = texture(seed, width, height, 16) // 5 + 100
    for (x0, y0, x1, y1), label in zip(boxes, labels, strict=True):
        colour = np.array([200, 0, 0] if label == "red" else [0, 0, 200], np.uint8)
        image[y0:y1, x0:x1] = colour + texture(7, x1 - x0, y1 - y0) // 5
    return image


def voc_xml(boxes, labels, difficult=(), size=(128, 96)):
    objects = "".join(
        f"<object><name>{label}</name><difficult>{int(row in difficult)}</difficult><bndbox>"
        f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        "</bndbox></object>"
        for row, ((x0, y0, x1, y1), label) in enumerate(zip(boxes, labels, strict=True))
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{sides}{objects}</annotation>"


def write_voc(folder, **subsets):
    """`subsets` are ranges of numbers. An image has one rectangle or, from 100 on, none."""
    for name in ("Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    for subset, numbers in subsets.items():
        (folder / f"ImageSets/Main/{subset}.txt").write_text("".join(f"{n:06}\n" for n in numbers))
        for number in numbers:
            x, y, width, height = np.random.default_rng(number).integers(
                [4, 4, 30, 25], [60, 40, 60, 50]
            )
            truth = [(x, y, x + width, y + height)], [("red", "blue")[number % 2]]
            truth = truth if number < 100 else ([], [])
            write_image(folder / f"JPEGImages/{number:06}.jpg", scene(*truth, number))
            (folder / f"Annotations/{number:06}.xml").write_text(voc_xml(*truth))
    return folder


def bursts(spans, seconds, rate, hz=1000.0, noise=1e-3):
    """Samples of faint noise, with a tone in each span. All rates give the same tones."""
    times = np.arange(round(seconds * rate)) / rate
    loudness = sum(np.clip(500 * np.minimum(times - a, b - times), 0, 1) for a, b in spans)
    hiss = np.random.default_rng(0).normal(0, noise, len(times))
    return (0.3 * loudness * np.sin(2 * np.pi * hz * times) + hiss).astype(np.float32)


def write_sound(path, samples, rate, codec=None, start=0.0, images=(), times=()):
    """Writes time × channels from the second `start`, beside any pictures at their `times`."""
    samples = np.ascontiguousarray(samples.reshape(len(samples), -1), np.float32)
    layout = f"{samples.shape[1]}c" if samples.shape[1] < 9 else f"{samples.shape[1]} channels"
    with av.open(str(path), "w") as container:
        track = container.add_stream(codec or container.default_audio_codec, rate, layout=layout)
        frames = []
        for first in range(0, len(samples), 1024):
            part = samples[first : first + 1024].reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(part, "flt", layout)
            frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = round(start * rate) + first
            frames.append((frame.time, track, frame))
        if len(images):
            pictures = container.add_stream("libx264", round(1 / (times[1] - times[0])))
            pictures.height, pictures.width = images[0].shape[:2]
            pictures.codec_context.time_base = Fraction(1, 1000)
            for image, seconds in zip(images, times, strict=True):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
                frame.pts, frame.time_base = round(1000 * seconds), Fraction(1, 1000)
                frames.append((seconds, pictures, frame))
        for _, stream, frame in sorted(frames, key=lambda entry: entry[0]):
            container.mux(stream.encode(frame))
        for stream in container.streams:
            container.mux(stream.encode())
    return path


def loud_span(sound):
    """The seconds at which a `Sound` is first and last louder than half of a burst."""
    return np.flatnonzero(np.abs(sound.samples).max(axis=1) > 0.15)[[0, -1]] / sound.rate
