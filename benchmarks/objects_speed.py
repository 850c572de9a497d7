"""The speed of the object detector: its first run on real clips, and its throughput."""

import dataclasses
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from benchmarks.measuring import Row, python_process, warm
from benchmarks.workload import Workload
from bsn_jax import objects
from bsn_jax.data.boxes import read_boxes
from bsn_jax.platforms import on_cpu

_THREE_CLIPS = "car-shadow", "dog", "horsejump-high"
_FPS, _WIDTH, _HEIGHT = 25, 854, 480
_CLASSES, _BOXES = 10, 20


def objects_first_run(work: Workload) -> list[Row]:
    """Times `bsn objects detect` on real clips, with an empty cache of programs and a full one.

    The time depends on how many boxes are likely, so it needs the run of `benchmarks.objects`.
    """
    if not (work.data and work.objects):
        return []
    scratch, clips = Path(tempfile.mkdtemp(dir=work.scratch)), work.data / "clips"
    (three := scratch / "three").mkdir()
    for name in _THREE_CLIPS:
        shutil.copy(clips / f"{name}.mp4", three)

    def detect(videos: Path) -> float:
        flags = f"--model={work.objects}", f"--videos={videos}", f"--output={scratch}/boxes.csv"
        return python_process(["-m", "bsn_jax", "objects", "detect", *flags], scratch / "cache")[0]

    first, second, all_clips = detect(three), detect(three), detect(clips)
    frames = sum(len(set(truth.frames)) for truth in read_boxes(clips / "boxes.csv").values())
    return [
        Row(
            "The first `bsn objects detect` on three clips, over the second",
            f"{first / second:.2f}",
            second,
            compiling=max(first - second, 0),
        ),
        Row(
            f"All of `bsn objects detect` on the clips, {frames} frames",
            f"{frames / all_clips:.1f} frames/s",
            all_clips,
        ),
    ]


def objects_throughput(work: Workload) -> list[Row]:
    """Times the default detector with random weights, on generated images and video.

    It asks for a ranked list, so that the number of tracked boxes does not depend on the weights.
    """
    from bsn_jax.media.images import resized
    from bsn_jax.objects.programs import images_per_batch

    is_small = work.is_small or on_cpu()
    image_count, video_count, frames, repeats = (2, 1, 8, 1) if is_small else (512, 8, 120, 2)
    detector, batch = _random_detector(), images_per_batch()
    pictures = [_picture(index) for index in range(batch)]
    squares = [resized(picture, (detector.input_side,) * 2) for picture in pictures]
    images = {str(index): pictures[index % batch] for index in range(image_count)}
    videos = dict.fromkeys(map(str, range(video_count)), _video(work.scratch, frames))
    batches = -(-image_count // batch)

    def networks() -> None:
        for _ in range(batches):
            inputs = detector.ranker_inputs(squares, batch)
            detector.propose(inputs, squares, detector.config.detection.boxes)

    def row(what: str, function: Callable[[], object], count: int, unit: str) -> Row:
        total, compiling = warm(function, repeats)
        return Row(what, f"{count / total:,.1f} {unit}/s", total / count, compiling=compiling)

    size = f"{_WIDTH} × {_HEIGHT}"
    return [
        row(
            f"The object detector's networks, in batches of {batch}",
            networks,
            batches * batch,
            "images",
        ),
        row(
            f"Objects in images of {size}, from memory",
            lambda: objects.find_all_objects(detector, images, _BOXES),
            image_count,
            "images",
        ),
        row(
            f"Objects in video of {size}, from H.264, with {_BOXES} boxes tracked",
            lambda: objects.find_all_objects(detector, videos, _BOXES),
            video_count * frames,
            "frames",
        ),
    ]


def _random_detector() -> "objects.Detector":
    """Makes a detector of the default's real shapes, without downloading its backbone."""
    from bsn_jax.encoders.backbones import dinov2
    from bsn_jax.objects.loading import parameter_shapes

    classes, rng = tuple(map(str, range(_CLASSES))), np.random.default_rng(0)
    detector = objects.Detector(objects.get_config(), classes, dinov2.Shape(), {})
    params = jax.tree.map(
        lambda leaf: 0.05 * rng.standard_normal(leaf.shape, np.float32), parameter_shapes(detector)
    )
    return dataclasses.replace(detector, params=params)


def _picture(frame: int) -> np.ndarray:
    """Draws a patterned square that moves across a patterned background."""
    from bsn_jax.media.images import resized

    blots = np.random.default_rng(0).integers(0, 256, (2, 24, 42, 3), np.uint8)
    image, left = resized(blots[0], (_WIDTH, _HEIGHT)), 40 + 4 * frame
    image[140:340, left : left + 200] = resized(blots[1], (200, 200))
    return image


def _video(folder: Path, frames: int) -> Path:
    from bsn_jax.media.writing import video_writer

    with video_writer(path := folder / "objects.mp4") as write:
        for frame in range(frames):
            write(_picture(frame), frame / _FPS, (frame + 1) / _FPS)
    return path
