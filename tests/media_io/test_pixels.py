import numpy as np
import pytest

from bsn_jax.media.clips import Clip, as_clip
from tests.media import texture, write_video

pytest.importorskip("cv2")
import cv2

from bsn_jax.media.decoding import read_frames

BOX = 10, 24, 58, 56


def assert_parts_are_those_of_the_whole(pixels):
    whole = pixels.rgb()
    assert pixels.size == whole.shape[1::-1]
    part = whole[24:56, 10:58]
    # FFmpeg repeats the samples of colour, where a part interpolates them.
    assert np.abs(pixels.rgb(None, BOX) - part.astype(int)).mean() < 5
    small = cv2.resize(part, (12, 8), interpolation=cv2.INTER_AREA)
    assert np.abs(pixels.rgb((12, 8), BOX) - small.astype(int)).mean() < 3
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    assert np.abs(pixels.grey((12, 8), BOX) - grey.astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("a.mp4", {"rotation": degrees}) for degrees in (0, 90, 180, 270)],
        ("a.mkv", {"codec": "ffv1", "pixels": "yuv420p10le"}),
        ("a.mkv", {"codec": "ffv1", "pixels": "gray"}),
        ("a.mkv", {"codec": "ffv1", "pixels": "bgr0"}),
        ("a.avi", {"codec": "mjpeg", "pixels": "yuvj420p"}),
    ],
)
def test_a_part_of_a_frame_is_that_part_of_the_upright_picture(tmp_path, name, options):
    path = write_video(tmp_path / name, [texture(0, 96, 64, grain=15)] * 2, [0, 0.04], **options)
    assert_parts_are_those_of_the_whole(next(read_frames(Clip(path))).pixels)


def test_a_part_of_an_array():
    clip = as_clip(texture(0, 96, 64, grain=15), fps=1)
    assert_parts_are_those_of_the_whole(next(read_frames(clip)).pixels)
