"""Video as cameras, phones and old archives make it."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.data.timing import Timing
from bsn_jax.media.clips import Clip, find_clips
from tests.media import av, texture, write_image, write_video

pytest.importorskip("av")
from bsn_jax.media.decoding import read_frames, with_rate

CASES = Path(__file__).parents[1] / "cases/videos"


def duration(clip):
    return max(frame.end for frame in read_frames(clip))


def test_a_raw_stream_takes_its_rate_from_the_user_whatever_its_name(tmp_path):
    for path in (
        CASES / "no_rate.h264",
        shutil.copyfile(CASES / "no_rate.h264", tmp_path / "a.mp4"),
    ):
        assert duration(with_rate(Clip(path), Timing(fps=15))) == pytest.approx(8)
        with pytest.raises(InputError, match="`fps=`"):
            duration(Clip(path))
    assert duration(with_rate(Clip(CASES / "clip.asf"), Timing(fps=99))) == pytest.approx(
        8, abs=0.01
    )


def test_a_hole_is_damage_and_a_still_picture_is_not():
    with pytest.raises(
        InputError, match=r"hole.mkv is damaged: 12.9 s are lost or spoiled, from 13.9"
    ):
        duration(Clip(CASES / "hole.mkv"))
    assert duration(Clip(CASES / "freeze_2h.mkv")) == pytest.approx(7201)


CODECS = {"mp4": "libx264", "mkv": "libx264", "ts": "libx264", "flv": "libx264", "avi": "mpeg4"}


@pytest.mark.parametrize("ending", CODECS)
@pytest.mark.parametrize("filler", [bytes, np.random.default_rng(0).bytes])
def test_lost_bytes_are_damage_in_any_container(tmp_path, ending, filler):
    images = [texture(seed, 64, 48) for seed in range(200)]
    path = write_video(tmp_path / f"a.{ending}", images, np.arange(200) / 10, CODECS[ending])
    assert duration(Clip(path)) == pytest.approx(20, abs=0.11)
    fifth = len(content := path.read_bytes()) // 5
    path.write_bytes(content[: 2 * fifth] + filler(fifth) + content[3 * fifth :])
    with pytest.raises(InputError, match="damaged"):
        duration(Clip(path))


def write_frame(path, frame, codec="ffv1", options=None, **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, frame.format.name
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return next(read_frames(Clip(path)))


@pytest.mark.parametrize("size", [None, (32, 32), (64, 100)])
def test_interlaced_footage_shows_one_moment(tmp_path, size):
    combed = np.zeros((96, 96, 3), np.uint8)
    combed[::2] = 200
    frame = av.VideoFrame.from_ndarray(combed).reformat(format="yuv420p")
    shown = write_frame(tmp_path / "a.ts", frame, "libx264", {"x264-params": "tff=1:crf=5"}).rgb(
        size
    )
    assert shown.shape[1::-1] == (size or (96, 96)) and np.abs(shown - 200.0).max() < 8


@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_is_as_bright_as_standard_video(tmp_path, transfer, grey, white):
    """The signal levels of a grey card (26 nits) and of paper (203) are from ITU-R BT.2408."""
    signal = np.repeat(np.array([grey, white]) * 65535, 32)[None, :, None] * np.ones((32, 1, 3))
    frame = av.VideoFrame.from_ndarray(signal.astype(np.uint16), "rgb48le").reformat(
        format="yuv444p10le"
    )
    shown = write_frame(tmp_path / "a.mkv", frame, color_trc=transfer, color_primaries=9).rgb(None)
    np.testing.assert_allclose(
        shown[16, [8, 56]], [[255 * (26 / 203) ** (1 / 2.4)] * 3, [250] * 3], atol=4
    )


def test_rare_colour_matrices_are_read_or_named(tmp_path):
    def shown(matrix, y, u, v):
        planes = np.array([y, u, v], np.uint8)[:, None, None] * np.ones((3, 32, 32), np.uint8)
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        return write_frame(tmp_path / f"{matrix}.mkv", frame, colorspace=matrix).rgb((8, 8))[0, 0]

    # Pure red has Y = 1/4, Cg = −1/4 and Co = 1/2.
    np.testing.assert_allclose(shown(8, 71, 72, 240), [255, 0, 0], atol=2)
    np.testing.assert_allclose(shown(10, 126, 128, 128), 128, atol=2)
    with pytest.raises(InputError, match="Cannot convert the colours"):
        shown(14, 126, 128, 128)


def test_the_default_track_is_read(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("ffv1", 25, width=32, height=32) for _ in range(2)]
        streams[1].disposition = av.stream.Disposition.default.value
        for stream, level in zip(streams, (0, 200), strict=True):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, np.uint8))
            container.mux([*stream.encode(frame), *stream.encode()])
    assert next(read_frames(Clip(tmp_path / "a.mkv"))).rgb(None).mean() > 190


def frames_by_id(folder, counts):
    for pattern, count in counts.items():
        for index in range(count):
            write_image(folder / pattern.format(index), np.zeros((2, 2, 3), np.uint8))
    return {name: [file.name for file in clip.files()] for name, clip in find_clips(folder).items()}


@pytest.mark.parametrize(
    "others",
    [
        {"a/flow_x_{}.jpg": 3, "a/flow_y_{}.jpg": 3},
        {"a/thumbs/{}.jpg": 3},
        {"a/cover.jpg": 1},
        {"{}.png": 2},
    ],
)
def test_only_the_frames_in_a_folder_are_its_video(tmp_path, caplog, others):
    with caplog.at_level(logging.INFO):
        found = frames_by_id(tmp_path, {"a/img_{}.jpg": 3} | others)
    assert found == {"a": ["img_0.jpg", "img_1.jpg", "img_2.jpg"]}
    assert all(pattern.format(0) in caplog.text for pattern in others)


def test_two_cameras_in_one_folder_are_two_videos(tmp_path):
    assert len(frames_by_id(tmp_path, {"a/left_{}.jpg": 3, "a/right_{}.jpg": 3})) == 2


def test_rarer_endings_are_found_and_other_files_named(tmp_path, caplog):
    for name in ("a.asf", "b.gif", "c.h264", "d.VOB", "e.xyz", "a.jpg"):
        (tmp_path / name).touch()
    with caplog.at_level(logging.INFO):
        assert list(find_clips(tmp_path)) == ["a", "b", "c", "d"]
    assert "a.jpg, e.xyz" in caplog.text
