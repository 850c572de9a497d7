"""The regions of a video share its frames."""

import threading

import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.media.clips import Clip, as_clip
from bsn_jax.media.regions import in_regions
from tests.media import texture, write_video

pytest.importorskip("av")
from bsn_jax.media.decoding import read_frames
from bsn_jax.media.sharing import map_together, read_together

CAGES = {"left": (0, 0, 32, 64), "right": (32, 16, 64, 48)}
CLIPS = list(in_regions({"a": as_clip([texture(0)] * 9, fps=1)}, CAGES).values())


def test_a_region_is_that_part_of_the_upright_picture(tmp_path):
    video = Clip(
        write_video(tmp_path / "a.mp4", [texture(0, grain=16)], [0], pixels="yuv444p", rotation=90)
    )
    whole = next(read_frames(video)).rgb(None).astype(float)
    pixels = next(read_frames(in_regions({"a": video}, CAGES)["a@right"])).pixels
    assert pixels.size == (32, 32) and np.abs(pixels.rgb() - whole[16:48, 32:]).mean() < 4
    assert np.abs(pixels.rgb(box=(8, 4, 24, 20)) - whole[20:36, 40:56]).mean() < 4
    with pytest.raises(InputError, match=r"'wide' reaches to 96, 64, but .* is 64 × 96"):
        next(read_frames(in_regions({"a": video}, {"wide": (0, 0, 96, 64)})["a@wide"]))


def test_no_reader_runs_ahead_and_one_may_stop_early():
    def starts(index, frames):
        return (frame.start for frame, _ in zip(frames, range(9 if index else 2), strict=False))

    expected = [(0, 0), (1, 0), (0, 1), *((1, start) for start in range(1, 9))]
    assert list(read_together(CLIPS, starts)) == expected


def test_after_an_error_no_reader_finishes_or_lingers():
    threads, finished = set(threading.enumerate()), []

    def read(index, frames):
        for frame in frames:
            if index and frame.start == 3:
                raise InputError("It failed.")
        finished.append(index)

    with pytest.raises(InputError, match="It failed"):
        map_together(CLIPS, read)
    assert not finished and set(threading.enumerate()) <= threads
