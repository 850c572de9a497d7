import os

import numpy as np
import PIL.Image
import pytest

from bsn_jax import InputError, Result
from bsn_jax.media.clips import Clip, find_clips
from tests.media import texture, write_image, write_video

pytest.importorskip("av")
from bsn_jax.media.decoding import read_frames
from bsn_jax.media.images import read_image
from bsn_jax.media.writing import video_writer, write_event_clips

EVEN = np.arange(40) / 25
VARIABLE = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.04, 0.2], 39)])


def counting(width=64, height=48):
    """Each frame's brightness tells its number."""
    return [np.full((height, width, 3), 6 * index, np.uint8) for index in range(40)]


def numbers(images):
    return [round(image.mean() / 6) for image in images]


@pytest.mark.parametrize(
    ("name", "times", "options"),
    [
        ("a.mp4", EVEN, {}),
        ("a.mov", VARIABLE, {"rotation": 90}),
        ("a.mp4", VARIABLE, {}),
        ("a.mkv", VARIABLE, {}),
        ("a.webm", VARIABLE, {"codec": "libvpx-vp9"}),
        ("a.ts", EVEN + 100, {}),
        ("a.mkv", EVEN + 7, {}),
        ("a.mp4", EVEN + 7, {}),
        ("a.avi", EVEN, {"codec": "mjpeg", "pixels": "yuvj420p"}),
        ("a.mpg", EVEN, {"codec": "mpeg2video"}),
        ("a.mkv", EVEN, {"codec": "ffv1", "pixels": "gray"}),
    ],
)
def test_every_frame_comes_at_its_time(tmp_path, name, times, options):
    frames = list(read_frames(Clip(write_video(tmp_path / name, counting(), times, **options))))
    assert numbers(frame.rgb(None) for frame in frames) == list(range(40))
    np.testing.assert_allclose([frame.start for frame in frames], times - times[0], atol=1e-3)
    assert [frame.end for frame in frames[:-1]] == [frame.start for frame in frames[1:]]


@pytest.mark.parametrize("turns", range(4))
def test_rotated_video_of_odd_size_comes_upright(tmp_path, turns):
    stored = texture(0, 67, 45, grain=15)
    path = write_video(
        tmp_path / "a.mp4", [stored] * 2, EVEN[:2], pixels="yuv444p", rotation=90 * turns
    )
    frame = next(read_frames(Clip(path)))
    assert np.abs(frame.rgb(None) - np.rot90(stored, turns).astype(int)).mean() < 6
    assert frame.rgb((20, 10)).shape == (10, 20, 3)


def test_a_folder_of_frames_is_in_numeric_order_and_needs_a_rate(tmp_path):
    for index, image in enumerate(counting()[:12]):
        write_image(tmp_path / "walk" / f"frame{index}.png", image)
    [(name, clip)] = find_clips(tmp_path).items()
    frames = list(read_frames(Clip(clip.path, fps=4)))
    assert (name, frames[-1].end) == ("walk", 3)
    assert numbers(frame.rgb(None) for frame in frames) == list(range(12))
    with pytest.raises(InputError, match="`fps=`"):
        next(read_frames(clip))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5])
def test_a_file_that_was_cut_off_is_named(tmp_path, name, share):
    options = {"movflags": "faststart"} if name == "a.mp4" else {"codec": "mpeg4"}
    path = write_video(tmp_path / name, [*map(texture, range(40))], np.arange(40) / 5, **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        list(read_frames(Clip(path)))


def test_two_videos_with_one_id_are_refused(tmp_path):
    for name in ("a.mp4", "a.MOV", "._b.mp4"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="same id"):
        find_clips(tmp_path)


def test_written_video_keeps_its_times(tmp_path):
    with video_writer(tmp_path / "a.mp4") as write:
        for image, time in zip(counting(65, 47), VARIABLE, strict=True):
            write(image, time, time + 0.04)
    starts = [frame.start for frame in read_frames(Clip(tmp_path / "a.mp4"))]
    np.testing.assert_allclose(starts, VARIABLE, atol=1e-4)


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mp4", counting(), EVEN)
    data = path.read_bytes()
    assert b"VideoHandler" in data
    path.write_bytes(data.replace(b"VideoHandler", b"Vid\xe9oHandler").replace(b"Lavf", b"L\xe4vf"))
    assert len(list(read_frames(Clip(path)))) == 40


def test_each_event_gets_a_clip_of_its_own_frames(tmp_path):
    clip = Clip(write_video(tmp_path / "a.mp4", counting(), EVEN))
    events = Result(np.array([[0.21, 0.59], [0.41, 0.5], [1.5, 9]]), np.ones(3), ("a/b", "", "c"))
    write_event_clips(tmp_path / "clips", "v", read_frames(clip), events)
    found = {
        path.name: numbers(frame.rgb(None) for frame in read_frames(Clip(path)))
        for path in (tmp_path / "clips").iterdir()
    }
    expected = {
        "v_001_a%2Fb.mp4": range(5, 15),
        "v_002_event.mp4": range(10, 13),
        "v_003_c.mp4": range(37, 40),
    }
    assert found.keys() == expected.keys()
    for name, frames in expected.items():
        np.testing.assert_allclose(found[name], frames, atol=1)


def test_a_huge_image_is_refused_from_its_size_or_its_header(tmp_path):
    PIL.Image.new("1", (9000, 9000)).save(path := tmp_path / "a.png")
    with pytest.raises(InputError, match="over 80,000,000 pixels"):
        read_image(path)
    os.truncate(path, 3 * 2**30)
    with pytest.raises(InputError, match="the limit for such a file is 256 MiB"):
        read_image(path)
