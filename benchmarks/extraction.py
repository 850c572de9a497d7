"""Extraction beside a plain loop in eager PyTorch, and its memory as a video grows."""

import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import ROOT, Row, agree, python_process, warm
from benchmarks.workload import Workload
from bsn_jax.encoders.config import EncoderConfig
from bsn_jax.encoders.encoder import Encoder
from bsn_jax.media.clips import Clip

_SECONDS, _FPS, _BATCH = 60, 24, 16
_BACKBONES = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"


def extraction_speed(work: Workload) -> list[Row]:
    video, rows = _video(work, _SECONDS), []
    for backbone in _BACKBONES:
        encoder = Encoder.pretrained(EncoderConfig(backbone, "spatial", size=224, flows=5))
        sides = functools.partial(encoder.encode, video), _pytorch_loop(backbone, video)
        (ours, compiling), (other, _) = map(warm, sides)
        agree("The features", np.abs(sides[0]()[0] - sides[1]()).max(), 1e-3)
        what = f"{_SECONDS} s of video through `{backbone}`, against PyTorch"
        rows.append(Row(what, f"{other / ours:.2f}×", ours, other, compiling))
    both, compiling = warm(functools.partial(Encoder.pretrained().encode, video), repeats=1)
    what = "Both streams, by default, against real time"
    return [*rows, Row(what, f"{_SECONDS / both:.1f}×", both, _SECONDS, compiling)]


def extraction_before(work: Workload) -> list[Row]:
    if not (work.data and work.before):
        raise ValueError("This part needs --data and --before.")
    command = ["-m", "bsn_jax", "extract", f"--videos={work.data}/falls/videos"]
    ours, other = (
        python_process([*command, f"--output={work.scratch / name}"], work.scratch / "cache", code)[
            0
        ]
        for name, code in (("ours", ROOT), ("before", work.before))
    )
    return [
        Row("All of `bsn extract` on `falls`, against 0.1.0", f"{other / ours:.1f}×", ours, other)
    ]


def extraction_memory(work: Workload) -> list[Row]:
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


def _video(work: Workload, seconds: int) -> Path:
    """The real clips, joined and repeated; without them, a rendered one."""
    from bsn_jax.media.decoding import read_frames
    from bsn_jax.media.rendering import render_dataset
    from bsn_jax.media.writing import video_writer

    if not (path := work.scratch / f"{seconds}.mp4").exists():
        if not work.data:
            render_dataset(work.scratch, 1, 0, 20, _FPS)
        files = sorted(
            (work.data / "clips" if work.data else work.scratch / "videos").glob("*.mp4")
        )
        images = itertools.cycle(f.rgb(None) for file in files for f in read_frames(Clip(file)))
        with video_writer(path) as write:
            for index in range(seconds * _FPS):
                write(next(images), index / _FPS, (index + 1) / _FPS)
    return path


def _pytorch_loop(backbone: str, video: Path) -> Any:
    """It gets a threaded decoder, batches and channels-last tensors, and skips unused frames."""
    import av
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    from benchmarks.torch_resnet import torch_maps

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = load_file(hf_hub_download(backbone, "model.safetensors"), device)
    for name, tensor in tensors.items():
        tensors[name] = tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device)

    @torch.inference_mode()
    def run() -> np.ndarray:
        parts = []
        with av.open(str(video)) as container:
            container.streams.video[0].thread_type = "AUTO"
            frames = itertools.islice(container.decode(video=0), _FPS // 4, None, _FPS // 2)
            images = (
                f.reformat(224, 224, "rgb24", interpolation="AREA").to_ndarray() for f in frames
            )
            while some := list(itertools.islice(images, _BATCH)):
                x = (torch.from_numpy(np.stack(some)).to(device) / 255 - mean) / deviation
                parts.append(torch_maps(tensors, x.permute(0, 3, 1, 2))[-1].mean(dim=(2, 3)))
        return torch.cat(parts).cpu().numpy()

    return run
