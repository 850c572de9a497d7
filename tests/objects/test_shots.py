import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from bsn_jax.media.clips import Clip
from bsn_jax.objects.config import ShotConfig
from bsn_jax.objects.key_frames import key_frames
from tests.media import texture

pytest.importorskip("av")
from benchmarks import transitions
from bsn_jax.media.decoding import Frame, read_frames
from bsn_jax.media.images import read_image
from bsn_jax.media.pixels import ImagePixels
from bsn_jax.objects import find_all_shots
from bsn_jax.objects.shots import find_shots


def shots_of(images, **settings):
    frames = (Frame(0, 1, ImagePixels(i)) for i in images)
    return find_shots(frames, ShotConfig(**settings))


def panning(seed, frames, speed=1):
    wide = texture(seed, 96 + speed * frames, 64, grain=8)
    return [np.ascontiguousarray(wide[:, speed * x : speed * x + 96]) for x in range(frames)]


def cost(points, keys):
    leaders = np.array(keys)[np.searchsorted(keys, np.arange(len(points)), "right") - 1]
    return np.linalg.norm(points - points[leaders], axis=1).sum()


@pytest.mark.parametrize("seed", range(30))
def test_key_frames_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rng.integers(1, 13), 3)).cumsum(axis=0)
    count = int(rng.integers(1, len(points) + 1))
    choices = ([0, *rest] for rest in itertools.combinations(range(1, len(points)), count - 1))
    keys = key_frames(points, count)
    assert (keys[0], len(set(keys))) == (0, count)
    assert cost(points, keys) == pytest.approx(min(cost(points, own) for own in choices))


@pytest.mark.parametrize(("frames", "count"), [(5200, 104), (6000, 2), (300, 300)])
def test_long_shots_get_their_key_frames_and_beat_even_ones(frames, count):
    points = np.random.default_rng(0).standard_cauchy((frames, 2)).cumsum(axis=0)
    keys = key_frames(points, count)
    assert keys == sorted(set(keys)) and len(keys) == count
    assert cost(points, keys) <= cost(points, np.arange(count) * frames // count)


def test_a_fast_pan_is_no_cut_except_by_the_threshold():
    images = panning(0, 100, speed=5) + panning(1, 20) + panning(2, 2) + panning(3, 20)
    shots = shots_of(images, key_frame_share=0.02)
    assert shots.cuts == [100, 120, 122]
    assert len(shots.key_frames) == 5 and {0, *shots.cuts} < set(shots.key_frames)
    assert len(shots_of(images, rule="threshold").cuts) > 90


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_flash_is_no_cut(length):
    images = panning(0, 30)
    images[10 : 10 + length] = [image // 4 + 190 for image in images[10 : 10 + length]]
    assert shots_of(images).cuts == []


def test_repeated_frames_are_no_cuts():
    assert shots_of([image for image in panning(0, 20, speed=9) for _ in range(3)]).cuts == []


@pytest.mark.slow
def test_real_cuts_are_all_found_and_none_is_false(real_data, bsn, tmp_path):
    bsn("objects", "shots", f"--videos={real_data}/shots", f"--output={tmp_path}/shots.json")
    assert json.loads((tmp_path / "shots.json").read_text())["bikes"]["cuts"] == [
        30,
        76,
        137,
        187,
        242,
    ]
    clips = [
        [frame.rgb((427, 240)) for frame in read_frames(Clip(path))]
        for path in sorted(real_data.glob("clips/*.mp4"))
    ]
    assert shots_of(itertools.chain(*clips)).cuts == np.cumsum([*map(len, clips)])[:-1].tolist()


def test_unrelated_photos_are_not_tracked_into_each_other(real_data):
    photos = map(read_image, sorted(real_data.glob("voc/JPEGImages/*"))[:40])
    assert shots_of(photos).jumps == list(range(1, 40))


@pytest.mark.slow
def test_seeded_transitions_between_real_clips_are_found_and_none_is_false(real_data):
    counts = transitions.outcomes(transitions.small_clips(real_data), range(24))
    assert counts.pop("false") == 0 and min(counts.values()) >= 7


def test_a_fade_at_either_end_and_a_change_of_light_are_no_cuts():
    gains = [*np.linspace(0, 1, 15), *[1] * 15, *np.linspace(1, 0.4, 15), *np.linspace(0.4, 0, 15)]
    pairs = zip(panning(0, len(gains)), gains, strict=True)
    assert shots_of((image * gain).astype(np.uint8) for image, gain in pairs).cuts == []


@pytest.mark.parametrize(
    ("name", "seconds"), [("dissolve.mp4", None), ("fade.mp4", None), ("variable_rate.mkv", 6)]
)
def test_each_case_has_one_cut_near_frame_30(name, seconds):
    [found] = find_all_shots(Path(__file__).parents[1] / "cases/videos" / name).values()
    assert found["cuts"] == [pytest.approx(30, abs=2)]
    assert len(found["key_frame_seconds"]) == len(found["key_frames"])
    assert seconds is None or found["cut_seconds"] == [seconds]


def test_frames_without_times_get_seconds_only_from_a_rate():
    videos = {"a": np.stack(panning(0, 10) + panning(1, 10))}
    assert find_all_shots(videos)["a"].keys() == {"cuts", "key_frames"}
    assert find_all_shots(videos, fps=4)["a"]["cut_seconds"] == [2.5]
