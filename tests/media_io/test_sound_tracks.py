"""Finding and decoding sound, alone and on one clock with pictures."""

import numpy as np
import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.media.recordings import as_recording, find_recordings
from bsn_jax.media.sound import Sound
from tests.media import bursts, loud_span, piped, without_packets, write_sound

decoding = pytest.importorskip("bsn_jax.media.decoding")
TIMES = np.arange(75) / 25


def heard(video, audio):
    return Sound.joined([f.sound for f in decoding.read_frames(as_recording(video, audio))])


def flashing(path, codec, pictures_from=0.0, sound_from=0.0):
    """A video with a flash and a tone, both from 1.2 to 1.4 s on the file's clock."""
    times = TIMES + pictures_from
    images = [np.full((32, 32, 3), 200 * (1.19 < time < 1.39), np.uint8) for time in times]
    samples = bursts([(1.2 - sound_from, 1.4 - sound_from)], 3, 48_000)
    return write_sound(path, samples, 48_000, codec, sound_from, images, times)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "channels"),
    [
        ("a.wav", "pcm_s24le", 384_000, 1),
        ("a.wav", "pcm_u8", 8000, 12),
        ("a.flac", None, 22_050, 6),
        ("a.mp3", None, 32_000, 2),
        ("a.ogg", "libopus", 48_000, 1),
        ("a.mka", "libopus", 48_000, 1),
        ("a.m4a", "aac", 44_100, 2),
    ],
)
def test_sound_keeps_its_times_whatever_the_codecs_delay(tmp_path, name, codec, rate, channels):
    samples = np.tile(bursts([(0.5, 0.7)], 1, rate)[:, None], channels)
    sound = heard(None, write_sound(tmp_path / name, samples, rate, codec))
    assert (sound.rate, sound.samples.shape[1]) == (rate, channels)
    assert loud_span(sound) == pytest.approx([0.501, 0.699], abs=0.0015)
    assert sound.seconds == pytest.approx(1, abs=0.025)


@pytest.mark.parametrize(
    ("name", "codec", "starts", "is_live"),
    [
        ("a.mp4", "aac", (0, 0), False),
        ("a.mp4", "aac", (0, 0.4), False),
        ("a.mkv", "libopus", (0.4, 0), False),
        ("a.ts", "mp2", (0.6, 0.2), False),
        ("a.ts", "aac", (0.4, 0.1), True),
        ("a.mkv", "flac", (0, 0.4), True),
    ],
)
def test_pictures_and_sound_share_a_clock(tmp_path, name, codec, starts, is_live):
    path = flashing(tmp_path / name, codec, *starts)
    with piped(path.read_bytes()):
        source = "-" if is_live else path
        frames = list(decoding.read_frames(as_recording(source, source)))
    bright = [frame for frame in frames if frame.rgb((4, 4)).mean() > 100]
    sound, flash = Sound.joined([f.sound for f in frames]), [bright[0].start, bright[-1].end]
    assert loud_span(sound) == pytest.approx(flash, abs=0.003)
    assert loud_span(heard(None, path)) == pytest.approx(flash, abs=0.003)
    assert sound.seconds == pytest.approx(frames[-1].end, abs=1e-4)
    assert not next(decoding.read_frames(as_recording(path, None))).sound


def test_a_live_gap_ends_a_stretch_and_later_times_follow_the_clock(tmp_path, caplog):
    path = write_sound(tmp_path / "a.ts", bursts([(6.5, 7)], 8, 48_000), 48_000, "mp2")
    with piped(without_packets(path, 2, 5)):
        stretches = decoding.read_stretches(as_recording(None, "-"))
        (_, first), (start, last) = [
            (s, Sound.joined([f.sound for f in fs])) for s, fs in stretches
        ]
    assert first.seconds < 2.5 and "has a gap" in caplog.text
    assert start + loud_span(last) == pytest.approx(loud_span(heard(None, path)), abs=1e-3)


@pytest.mark.parametrize("ending", ["wav", "flac", "mp3"])
def test_a_file_that_is_cut_off_or_no_sound_is_refused(tmp_path, ending):
    path = write_sound(tmp_path / f"a.{ending}", bursts([], 6, 8000, noise=0.1), 8000)
    path.write_bytes((data := path.read_bytes())[: len(data) // 2])
    with pytest.raises(InputError, match=r"cut off.* of its 6\.\d s"):
        heard(None, path)
    path.write_text("a note")
    with pytest.raises(InputError, match=r"no sound"):
        heard(None, path)


def test_a_file_with_a_hole_is_refused(tmp_path):
    path = write_sound(tmp_path / "a.flac", bursts([], 20, 8000, noise=0.1), 8000)
    data, third = path.read_bytes(), path.stat().st_size // 3
    path.write_bytes(data[:third] + bytes(third // 2) + data[third + third // 2 :])
    with pytest.raises(InputError, match=r"damaged: 3\.\d s are lost"):
        heard(None, path)


def test_videos_are_paired_with_their_sound_by_id(tmp_path):
    for name in ("a.mp4", "b.mp4", "c.mp4"):
        flashing(tmp_path / name, "aac")
    (tmp_path / "mic").mkdir()
    for name in ("b.wav", "mic/a.flac"):
        write_sound(tmp_path / name, bursts([(2, 2.5)], 3, 8000), 8000)
    assert sorted(find_recordings(None, [tmp_path / "b.wav", tmp_path / "mic"])) == ["a", "b"]
    clips = find_recordings(tmp_path, tmp_path / "mic")
    assert loud_span(heard(clips["a"], None)) == pytest.approx([2, 2.5], abs=0.002)
    with pytest.raises(InputError, match=r"has no sound for .*c\.mp4"):
        heard(clips["c"], None)
    (tmp_path / "mic/a.flac").unlink()
    sounds = [clip.sound.name for clip in find_recordings(tmp_path, tmp_path).values()]
    assert sounds == ["a.mp4", "b.wav", "c.mp4"]
    with pytest.raises(InputError, match="`regions=` needs `videos=`"):
        Dataset.open(audio=tmp_path, regions={"left": (0, 0, 8, 8)})
