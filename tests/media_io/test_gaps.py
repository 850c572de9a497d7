"""A live stream is divided into its intact stretches, where a file would be refused."""

import itertools
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from bsn_jax import InputError
from bsn_jax.media.clips import Clip
from tests.media import av, piped, texture, without_packets, write_video

pytest.importorskip("av")
from bsn_jax.media.decoding import read_frames, read_stretches
from bsn_jax.media.gaps import Arrival, GapFinder

STDIN, TIMES = Clip(Path("-")), np.arange(120) / 10
PANORAMA = texture(0, 200, 32)


def video(path, times=TIMES, **options):
    """A pan, which has a key frame every 12 pictures."""
    images = [PANORAMA[:, index : index + 32] for index in range(len(times))]
    return write_video(path, images, times, **{"codec": "mpeg4"} | options)


def spans(clip=STDIN):
    stretches = read_stretches(clip)
    return [(round(at, 2), round(at + [*frames][-1].end, 2)) for at, frames in stretches]


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_an_intact_stream_has_the_times_of_its_file(tmp_path, name, caplog):
    path = video(tmp_path / name, TIMES + 7, codec="libx264")
    with piped(path.read_bytes()):
        times = [frame[:2] for frame in read_frames(STDIN)]
    assert times == [frame[:2] for frame in read_frames(Clip(path))] and not caplog.text


@pytest.mark.parametrize("junk", [0, 100_000])
def test_after_lost_packets_it_goes_on_at_a_key_frame(tmp_path, junk, caplog):
    """After the junk, FFmpeg reports no fault, and only the times show the loss."""
    with piped(without_packets(video(tmp_path / "a.ts"), 4, 5.2, bytes(junk))):
        assert spans() == [(0, pytest.approx(4, abs=0.11)), (6, 12)]
    assert "to 6.0 s" in caplog.text


def test_a_file_with_lost_packets_is_still_refused(tmp_path):
    (tmp_path / "a.ts").write_bytes(without_packets(video(tmp_path / "a.ts"), 4, 5.2))
    with pytest.raises(InputError, match="damaged"):
        spans(Clip(tmp_path / "a.ts"))


@pytest.mark.parametrize("jump", [3, 20 * 3600])
def test_a_jump_forwards_keeps_the_streams_clock(tmp_path, jump, caplog):
    path = video(tmp_path / "a.ts", TIMES + jump * (TIMES >= 5), codec="libx264")
    with piped(path.read_bytes()):
        assert spans() == [(0, 5), (5 + jump, 12 + jump)]
    assert f"a gap from 5.0 to {5 + jump}.0 s" in caplog.text


@pytest.mark.parametrize("first", [0, 5000])
def test_after_a_jump_backwards_times_count_on(tmp_path, first, caplog):
    with piped(*(video(tmp_path / "a.ts", TIMES + at).read_bytes() for at in (first, 0))):
        assert spans() == [(0, 12), (12, 24)]
    assert f"at 12.0 s, where its clock goes back by {first + 12}.0 s" in caplog.text


def test_the_wrapping_of_mpegs_clock_is_no_jump(tmp_path):
    period = 2**33 / 90_000
    starts = [0, *(round(turns * period) - 1 for turns in (0.5, 1, 1.5, 2))]
    times = np.concatenate([start + TIMES[:24] for start in starts])
    with piped(video(tmp_path / "a.ts", times).read_bytes()):
        assert spans() == [(start, start + 2.4) for start in starts]


def test_an_idle_camera_is_not_waited_on_for_a_key_frame(tmp_path):
    with piped(video(tmp_path / "a.ts", [*TIMES[:30], 5, 7, 9, 11, 13]).read_bytes()):
        assert spans() == [(0, 3), (7, 13.1)]


def test_a_named_pipe_is_a_live_stream(tmp_path):
    data = video(tmp_path / "a.ts", TIMES + 7200 * (TIMES >= 5), codec="libx264").read_bytes()
    os.mkfifo(pipe := tmp_path / "camera.ts")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert spans(Clip(pipe)) == [(0, 5), (7205, 7212)]


def test_a_stream_that_cannot_be_followed_says_so(tmp_path, caplog):
    data = video(tmp_path / "a.ts", codec="libx264").read_bytes()
    with piped(data, bytes(300_000)):
        assert spans() == [(0, 12)]
    assert "kB that hold no picture" in caplog.text


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([*TIMES[:30], 9000, *TIMES[31:60]], [(0, 6)]),
        ([*TIMES[:30], -50, -49.9, *TIMES[32:60]], [(0, 6)]),
        ([*TIMES[:30], *TIMES[35:60]], [(0, 6)]),
        ([*TIMES[:30], 9000, *TIMES[60:90]], [(0, 3), (6, 9)]),
        ([*TIMES[:30], 5, 8, 11, 14], [(0, 3), (5, 14.1)]),
        (TIMES[:3], [(0, 0.3)]),
    ],
    ids=["stray", "early strays", "brief loss", "stray in a gap", "idle camera", "short"],
)
def test_only_a_lasting_jump_ends_a_stretch(times, expected):
    gaps, picture, shown = GapFinder("It", 0, 0.1), av.VideoFrame(2, 2), []
    for time, pace in zip(times, np.diff(times, prepend=-0.1), strict=True):
        shown += gaps.add(Arrival(picture, float(time), 0.1, float(pace), False))
    shown = [None, *shown, *gaps.close()]
    ends = [index for index, item in enumerate(shown) if not item]
    found = [(shown[a + 1].start, shown[b - 1].end) for a, b in itertools.pairwise(ends)]
    assert found == expected
