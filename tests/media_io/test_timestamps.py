"""Labels that count frames get the times that the decoder gives those frames."""

import itertools

import numpy as np
import pytest

from bsn_jax import Dataset
from bsn_jax.media import timestamps
from bsn_jax.media.clips import Clip
from bsn_jax.media.decoding import opened, read_frames
from tests.data.test_cases import ANNOTATIONS, rows_of
from tests.media import texture, write_video

EVEN, UNEVEN = np.arange(30) / 10, np.cumsum([0] + [0.1] * 19 + [0.3] * 10)
IMAGES = [np.roll(texture(0, 48, 32), shift, 1) for shift in range(30)]
VFR = ANNOTATIONS / "vfr_frames"


def decoded_edges(path):
    frames = list(read_frames(Clip(path)))
    return [*(frame.start for frame in frames), frames[-1].end]


def without_first_key_frame(path):
    content = write_video(path, IMAGES, UNEVEN, "mpeg4").read_bytes()  # Every 12th is a key frame.
    with opened(path) as (container, stream):
        first, second = (packet.pos for packet in itertools.islice(container.demux(stream), 2))
    return content[:first] + content[second:]


@pytest.mark.parametrize(
    ("name", "codec", "times"),
    [
        *((name, "libx264", UNEVEN) for name in ("a.mp4", "a.mkv", "a.ts")),
        ("a.mp4", "libx264", EVEN),
        ("a.avi", "mpeg4", EVEN),
        ("a.avi", "mpeg4", np.delete(np.arange(35) / 10, range(20, 25))),
    ],
)
def test_stored_times_spare_decoding(tmp_path, monkeypatch, name, codec, times):
    path, seen = write_video(tmp_path / name, IMAGES, times, codec), []
    monkeypatch.setattr(
        timestamps, "read_frames", lambda clip: (seen.append(f) or f for f in read_frames(clip))
    )
    edges = timestamps.frame_times(Clip(path)).edges
    np.testing.assert_allclose(edges[:-1], times, atol=1e-6)
    np.testing.assert_allclose(edges, decoded_edges(path), atol=1e-6)
    assert len(seen) < len(times) / 2


def test_b_frames_in_avi_and_joined_or_cut_recordings_follow_the_decoder(tmp_path):
    part = write_video(tmp_path / "part.ts", IMAGES, EVEN).read_bytes()
    (joined := tmp_path / "joined.ts").write_bytes(2 * part)
    (cut := tmp_path / "cut.ts").write_bytes(without_first_key_frame(tmp_path / "keys.ts"))
    mpeg = write_video(tmp_path / "a.mpg", IMAGES, EVEN, "mpeg2video")
    for path in (joined, cut, mpeg, write_video(tmp_path / "a.avi", IMAGES, EVEN)):
        np.testing.assert_allclose(timestamps.frame_times(Clip(path)).edges, decoded_edges(path))


def bento(folder, first, last):
    path = folder / "cage.annot"
    path.write_text(f"Bento annotation file\nCh1----------\n>groom\n{first} {last} 0\n")
    return path


@pytest.mark.parametrize(("fps", "span"), [(None, (16, 18)), (30, (16, 18)), (10, (30, 33))])
def test_frames_are_the_videos_unless_another_rate_is_stated(tmp_path, fps, span):
    data = Dataset.open(bento(tmp_path, 301, 330), videos=VFR / "videos", fps=fps)
    np.testing.assert_allclose(data.videos[0].segments, [span], atol=1e-3)


def test_frames_past_the_end_stay_past_the_end(tmp_path):
    data = Dataset.open(bento(tmp_path, 1, 660), videos=VFR / "videos")
    assert data.videos[0].segments[0, 1] == pytest.approx(30, abs=0.1)


def test_labels_in_seconds_read_no_timestamps(tmp_path, monkeypatch):
    monkeypatch.delattr(timestamps, "frame_times")
    data = Dataset.open(bento(tmp_path, 1.5, 2), videos=VFR / "videos")
    assert rows_of(data) == [("cage", 1.5, 2, "groom")]
