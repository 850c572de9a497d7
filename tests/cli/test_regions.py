"""Regions, a declared speed and videos that cannot be judged, from the video to every output."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bsn_jax
from tests.cli.test_live import DETECT, RUN, TIMES, rows_of, segments_of
from tests.media import piped, texture, write_video

CAGES = {"left": (0, 0, 32, 32), "right": (32, 0, 64, 32), "dark": (64, 0, 96, 32)}
LOSSLESS = {"codec": "ffv1", "pixels": "bgr0"}


def shaking(seed, centre):
    shifts = 4 + 4 * np.sin(12 * TIMES) * (abs(TIMES - centre) < 1)
    return np.array([texture(seed, 48, 32)[:, int(x) : int(x) + 32] for x in shifts])


def write_regions(cages):
    rows = (",".join(map(str, [name, *box])) for name, box in cages.items())
    Path("regions.csv").write_text("\n".join(["region,x0,y0,x1,y1", *rows]))


@pytest.fixture(scope="module")
def model():
    return bsn_jax.load(RUN)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("cages"), [shaking(0, 2), shaking(1, 1)]
    parts.append(0 * parts[0])
    for name, images in (*zip(CAGES, parts, strict=True), ("all", np.concatenate(parts, axis=2))):
        write_video(folder / f"{name}.mkv", images, TIMES, **LOSSLESS)
    write_video(folder / "slow.mkv", parts[0], 4 * TIMES, **LOSSLESS)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    write_regions(CAGES)


@pytest.fixture(scope="module")
def alone(model, folder):
    found = {name: model.detect(folder / f"{name}.mkv", min_score=0) for name in CAGES}
    assert len(found["left"].scores) and found["dark"].unjudged
    return found


@pytest.fixture
def passes(monkeypatch):
    """Grows by one whenever a video file is decoded."""
    from bsn_jax.media import decoding

    calls, decode = [], decoding._video_frames
    monkeypatch.setattr(decoding, "_video_frames", lambda *a: calls.append(1) or decode(*a))
    return calls


def test_each_region_gets_the_events_of_that_video_alone_from_one_decoding(model, alone, passes):
    found = model.detect("all.mkv", regions=CAGES, min_score=0)
    assert len(passes) == 1 and list(found) == [f"all@{name}" for name in CAGES]
    for name, expected in alone.items():
        np.testing.assert_allclose(found[f"all@{name}"].segments, expected.segments, atol=0.02)
    assert list(found.unjudged) == ["all@dark"]


@pytest.mark.slow
def test_the_summary_and_the_clips_are_of_the_regions(bsn, alone, passes):
    from bsn_jax.media.clips import Clip
    from bsn_jax.media.decoding import declared_size

    outputs = "--output=a.json", "--summary=s.csv", "--clips=clips"
    bsn(*DETECT, "--videos=all.mkv", "--regions=regions.csv", *outputs)
    rows, clips = rows_of(Path("s.csv").read_text()), [*Path("clips").glob("all@left_*")]
    count = sum(int(row["count"]) for row in rows if row["video"] == "all@left")
    assert len(passes) == 2 and len(clips) == count == len(alone["left"].scores)
    assert declared_size(Clip(clips[0])) == (32, 32)


@pytest.mark.slow
def test_only_a_moved_box_is_extracted_again(bsn, refusal):
    extract = "extract", f"--model={RUN}", "--videos=all.mkv", "--regions=regions.csv", "--output=f"
    assert "(left, right, dark)" in bsn(*extract).err and "Encoded" not in bsn(*extract).err
    write_regions(CAGES | {"right": (30, 0, 62, 32)})
    assert "all.mkv (right)" in bsn(*extract).err
    write_regions(CAGES | {"right": (32, 0, 64, 33)})
    assert "'right' reaches to 64, 33" in refusal(*extract)


def test_check_reads_the_regions_together_and_names_those_without_labels(bsn, passes):
    Path("labels.csv").write_text("video,region,start,end\nall,left,1,3\nall,right,0,2\n")
    printed = bsn("check", "--annotations=labels.csv", "--videos=all.mkv", "--regions=regions.csv")
    assert len(passes) == 1 and "no labels, and are left out: all@dark" in printed.out


@pytest.mark.parametrize("output", ["-", pytest.param("found.csv", marks=pytest.mark.slow)])
def test_a_live_stream_has_regions_too(bsn, alone, output):
    with piped(Path("all.mkv").read_bytes()):
        printed = bsn(*DETECT, "--videos=-", "--regions=regions.csv", f"--output={output}")
    rows = rows_of(printed.out or Path(output).read_text())
    [dark] = (row for row in rows if row["video"] == "stdin@dark")
    assert dark["label"].startswith("unjudged: ") and printed.err.count("cannot be judged") == 1
    for name in ("left", "right"):
        starts = [float(row["start"]) for row in rows if row["video"] == f"stdin@{name}"]
        np.testing.assert_allclose(starts, alone[name].segments[:, 0], atol=0.02)


def test_slow_motion_gives_the_same_events_at_the_players_times(bsn, model, alone):
    expected, flags = 4 * alone["left"].segments, (*DETECT, "--speed=0.25", "--output=-")
    with piped(Path("slow.mkv").read_bytes()):
        live = segments_of(bsn(*flags, "--videos=-").out)
    features, seconds = model.encoder.load().encode("left.mkv")
    stride = 4 * model.stride.snippet_seconds
    for segments in (
        live,
        segments_of(bsn(*flags, "--videos=slow.mkv").out),
        model.detect("slow.mkv", speed=0.25, min_score=0).segments,
        model.detect(features, 4 * seconds, snippet_seconds=stride, speed=0.25, min_score=0)[0],
    ):
        np.testing.assert_allclose(segments, expected, atol=0.08)
    with pytest.raises(bsn_jax.InputError, match="`speed=` must be a positive"):
        model.detect("slow.mkv", speed=0)


@pytest.mark.slow
def test_features_that_were_kept_at_another_speed_are_not_used(refusal):
    Path("broken.mp4").write_text("no video")  # It keeps the command from removing them.
    command = *DETECT, "--videos=slow.mkv", "--videos=broken.mp4", "--output=a.json"
    encoded = ["Encoded" in refusal(*command, f"--speed={speed}") for speed in (0.5, 0.5, 0.25)]
    assert encoded == [True, False, True]


@pytest.mark.parametrize("output", ["a.json", pytest.param("a.csv", marks=pytest.mark.slow)])
def test_a_black_or_broken_video_gets_a_reason_and_no_count(bsn, output):
    Path("broken.mp4").write_text("no video")
    Path("labels.csv").write_text("video,start,end\nleft,1,3\ndark,1,3\nbroken,1,3\n")
    videos = (f"--videos={name}" for name in ("left.mkv", "dark.mkv", "broken.mp4"))
    command = *DETECT, *videos, "--skip_bad", f"--output={output}", "--summary=s.csv"
    bsn(*command)
    assert "'dark' cannot be judged" in bsn(*command).err  # It may replace its own outputs.
    rows = {row["video"]: row for row in rows_of(Path("s.csv").read_text())}
    reasons = bsn_jax.read_results(output).unjudged
    assert reasons.keys() == {"dark", "broken"} and "Cannot decode" in reasons["broken"]
    for name, reason in reasons.items():
        assert [rows[name][key] for key in ("count", "seconds", "unjudged")] == ["", "", reason]
    assert rows["left"]["count"].isdecimal() and not rows["left"]["unjudged"]
    scores = bsn("evaluate", "--annotations=labels.csv", f"--results={output}").out
    assert "2 videos could not be judged" in scores
    assert output != "a.json" or "broken" not in json.loads(Path(output).read_text())["results"]


def test_the_library_tells_a_dead_sensor_and_a_skipped_recording(model):
    flat = np.ones((600, model.channels), np.float32)
    segments, _, labels = dead = model.detect(flat, min_score=0)
    assert (len(segments), labels) == (0, ()) and "never changes" in repr(dead)
    flat[-1, 0] = 2
    assert model.detect(flat).unjudged is None
    Path("labels.csv").write_text("video,start,end\nleft,1,3\nlost,1,3\n")
    data = bsn_jax.Dataset.open("labels.csv", videos=".", skip_bad=True)
    found = model.detect_all(data)
    assert (list(found), list(found.unjudged)) == (["left"], ["lost"])
