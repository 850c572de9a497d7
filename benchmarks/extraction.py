"""Times extraction and the backbones beside eager PyTorch, and measures extraction's memory."""

import collections
import functools
import importlib.util
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import Row, agree, python_process, warm
from benchmarks.random_backbones import RandomNetwork, random_dinov2, random_resnet
from benchmarks.workload import Workload
from bsn_jax import platforms
from bsn_jax.encoders.backbones import dinov2
from bsn_jax.encoders.config import EncoderConfig, Precision
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.encoders.streams.stream import Describer
from bsn_jax.media.clips import Clip

_SECONDS, _FPS, _BATCH = 60, 24, 16
_BACKBONES = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
_PRECISIONS: tuple[Precision, ...] = "float32", "bfloat16"
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def extraction_speed(work: Workload) -> list[Row]:
    """Times a video file's way to its features, decoding included, with pretrained ResNets."""
    video, rows = _video(work, _SECONDS), []
    for backbone in _BACKBONES:
        encoder = Encoder.pretrained(EncoderConfig(backbone, "spatial", size=224, flows=5))
        sides = functools.partial(encoder.encode, video), _pytorch_loop(backbone, video)
        (ours, compiling), (other, _) = warm(sides[0]), warm(sides[1])
        agree("The features", np.abs(sides[0]()[0] - sides[1]()).max(), 1e-3)
        what = f"{_SECONDS} s of video through `{backbone}`, against PyTorch"
        rows.append(Row(what, f"{other / ours:.2f}×", ours, other, compiling))
    both, compiling = warm(functools.partial(Encoder.pretrained().encode, video), repeats=1)
    what = "The default encoder, against real time"
    return [*rows, Row(what, f"{_SECONDS / both:.1f}×", both, _SECONDS, compiling)]


def extraction_over_decoding(work: Workload) -> list[Row]:
    """Times the default encoder beside decoding alone, at a slow and at a quick stride."""
    cases = {
        "1080p": [_video(work, 10, (1920, 1080))],
        "4K": [_video(work, 3, (3840, 2160))],
        "5 clips of 2 s at 1080p": [_video(work, 2, (1920, 1080))] * 5,
    }
    rows = []
    for what, videos in cases.items():
        decoding, _ = warm(functools.partial(_decode, videos))
        for stride in (0.5, 0.0667):
            encoder = Encoder.pretrained(EncoderConfig(snippet_seconds=stride))
            ours, compiling = warm(functools.partial(_encode, encoder, videos))
            name = f"Extraction over decoding alone: {what}, a snippet every {stride:.2g} s"
            rows.append(Row(name, f"{ours / decoding:.2f}", ours, decoding, compiling))
    return rows


def _encode(encoder: Encoder, videos: list[Path]) -> None:
    for video in videos:
        encoder.encode(video)


def _decode(videos: list[Path]) -> None:
    """Decodes in threads, and converts no frame."""
    import av

    for video in videos:
        with av.open(str(video)) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            collections.deque(container.decode(video=0), maxlen=0)


def encoder_throughput(work: Workload) -> list[Row]:
    """Times the backbones in both precisions, from batches of frames on the host to features there.

    The weights and the frames are generated, which changes nothing in the amount of work.
    """
    is_tiny = work.is_small
    size, batch_size = (56, 2) if is_tiny else (224, platforms.batch_size(cpu=4, accelerator=64))
    shape = 2 if is_tiny or platforms.on_cpu() else 16, batch_size, size, size, 3
    batches = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    count, rows = shape[0] * batch_size, []
    for network in (random_resnet(is_tiny), random_dinov2(is_tiny)):
        for precision in _PRECISIONS:
            config = EncoderConfig(
                network.name, "spatial", 0.5, size, 0, 0.25, precision=precision, framing=False
            )
            [stream] = Encoder(config, network.backbone, network.params).streams
            run = functools.partial(_described, stream.describer(batch_size), batches)
            ours, compiling = warm(run)
            what = f"A frame of {size} × {size} through {network.name} in {precision}"
            result, other = f"{count / ours:,.0f} frames/s", None
            if importlib.util.find_spec("torch"):
                twin = _pytorch_twin(network, precision, batches)
                error = np.linalg.norm(run() - (expected := twin())) / np.linalg.norm(expected)
                agree(f"The features of {network.name}", float(error), _max_error(precision))
                other = warm(twin)[0] / count
                result += f", {other * count / ours:.2f}× PyTorch"
            rows.append(Row(what, result, ours / count, other, compiling))
    return rows


def _max_error(precision: Precision) -> float:
    """Returns the relative error that rounding explains. A GPU multiplies float32 as TF32."""
    return 1e-4 if precision == "float32" and platforms.on_cpu() else 5e-2


def _described(describe: Describer, batches: np.ndarray) -> np.ndarray:
    """Queues all batches before it waits for the first, as the encoder's loop does."""
    return np.concatenate([describe((), list(batch)) for batch in batches])


def _pytorch_twin(
    network: RandomNetwork, precision: Precision, batches: np.ndarray
) -> Callable[[], np.ndarray]:
    """Returns the same work in eager PyTorch, with channels last and cuDNN's tuning."""
    import torch

    from benchmarks.torch_dinov2 import torch_dinov2_pooled
    from benchmarks.torch_resnet import torch_resnet_pooled

    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", getattr(torch, precision)
    # JAX does both by default.
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    tensors = {name: torch.from_numpy(t).to(device, dtype) for name, t in network.tensors.items()}
    tensors |= {
        n: t.to(memory_format=torch.channels_last) for n, t in tensors.items() if t.ndim == 4
    }
    mean, deviation = torch.tensor(_IMAGENET, device=device)

    def pooled(batch: np.ndarray) -> Any:
        images = torch.from_numpy(batch).to(device, non_blocking=True)
        x = ((images / 255 - mean) / deviation).to(dtype).permute(0, 3, 1, 2)
        if isinstance(network.backbone, dinov2.Shape):
            return torch_dinov2_pooled(network.backbone, tensors, x)
        return torch_resnet_pooled(tensors, x)

    @torch.inference_mode()
    def run() -> np.ndarray:
        return torch.cat([pooled(batch) for batch in batches]).float().cpu().numpy()

    return run


def extraction_memory(work: Workload) -> list[Row]:
    """Compares the peak memory of `bsn extract` on two videos, one ten times as long."""
    peaks = []
    for seconds in (_SECONDS, 10 * _SECONDS):
        flags = f"--videos={_video(work, seconds)}", f"--output={work.scratch}/features{seconds}"
        whole, peak = python_process(
            ["-m", "bsn_jax", "extract", *flags], work.scratch / str(seconds)
        )
        peaks.append(peak / 1e9)
    what = f"Peak memory of `bsn extract`, {10 * _SECONDS} s over {_SECONDS} s"
    result = f"{peaks[1] / peaks[0]:.2f}: {peaks[1]:.2f} GB over {peaks[0]:.2f}"
    return [Row(what, result, process=whole)]


def _video(work: Workload, seconds: int, size: tuple[int, int] | None = None) -> Path:
    """Writes a video of the real clips, joined and repeated, or else of a rendered one."""
    from bsn_jax.media.decoding import read_frames
    from bsn_jax.media.rendering import render_dataset
    from bsn_jax.media.writing import video_writer

    if not (path := work.scratch / f"{seconds}_{size and size[1]}.mp4").exists():
        if not work.data:
            render_dataset(work.scratch, 1, 0, 20, _FPS)
        files = sorted(
            (work.data / "clips" if work.data else work.scratch / "videos").glob("*.mp4")
        )
        frames = (frame for file in itertools.cycle(files) for frame in read_frames(Clip(file)))
        with video_writer(path) as write:
            for index in range(seconds * _FPS):
                write(next(frames).rgb(size), index / _FPS, (index + 1) / _FPS)
    return path


def _pytorch_loop(backbone: str, video: Path) -> Callable[[], np.ndarray]:
    """Returns the peer, which decodes in threads, skips unused frames and works in batches."""
    import av
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    from benchmarks.torch_resnet import torch_maps

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = load_file(hf_hub_download(backbone, "model.safetensors"), device)
    for name, tensor in tensors.items():
        tensors[name] = tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
    mean, deviation = torch.tensor(_IMAGENET, device=device)

    @torch.inference_mode()
    def run() -> np.ndarray:
        parts = []
        with av.open(str(video)) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            frames = itertools.islice(container.decode(video=0), _FPS // 4, None, _FPS // 2)
            images = (
                f.reformat(224, 224, "rgb24", interpolation="AREA").to_ndarray() for f in frames
            )
            while some := list(itertools.islice(images, _BATCH)):
                x = (torch.from_numpy(np.stack(some)).to(device) / 255 - mean) / deviation
                parts.append(torch_maps(tensors, x.permute(0, 3, 1, 2))[-1].mean(dim=(2, 3)))
        return torch.cat(parts).cpu().numpy()

    return run
