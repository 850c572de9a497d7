"""From video files to segments, with a tiny random ResNet."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import bsn_jax
from bsn_jax.cli.main import main
from bsn_jax.data.results.reading import read_results
from tests.media import texture, write_video

SMALL = """tem.hidden=8 tem.schedule.epochs=3 pem.hidden=8 pem.schedule.epochs=1
    classifier.enabled=false"""


def settings(*changes):
    return [f"--set={change}" for text in changes for change in text.split()]


@pytest.fixture(scope="module")
def encoder(tiny_resnet):
    return settings(f"encoder.backbone={tiny_resnet} encoder.size=48 encoder.snippet_seconds=0.5")


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    from bsn_jax.media.rendering import render_dataset

    folder = tmp_path_factory.mktemp("rendered")
    render_dataset(folder, training=5, validation=1, seconds=16, fps=8)
    return folder


@pytest.fixture(scope="module")
def train(rendered, encoder):
    data = f"--annotations={rendered}/annotations.json", f"--videos={rendered}/videos"
    return ["train", "--config=hapt_paper", *data, *encoder, *settings(SMALL)]


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    main([*train, f"--workdir={(folder := tmp_path_factory.mktemp('run'))}"])
    return folder


@pytest.fixture
def videos(tmp_path):
    (tmp_path / "videos").mkdir()
    for seed, name in enumerate(["a.mp4", "b c.mkv"]):
        write_video(tmp_path / "videos" / name, [texture(seed)] * 20, np.arange(20) / 10)
    return tmp_path / "videos"


def test_a_run_needs_only_the_video_and_agrees_with_its_features(run, rendered, bsn, tmp_path):
    video, moved = rendered / "videos/rendered_005.mp4", tmp_path / "moved"
    shutil.copytree(run, moved, ignore=shutil.ignore_patterns("features"))
    bsn("propose", f"--model={moved}", f"--videos={video}", f"--output={tmp_path}/a.json")
    bsn("extract", f"--model={moved}", f"--videos={video}", f"--output={tmp_path}/features")
    features = f"--features={tmp_path}/features"
    bsn("propose", f"--model={moved}", features, f"--output={tmp_path}/b.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    values, duration = bsn_jax.load_encoder(moved).encode(video)
    segments, _ = bsn_jax.load(moved).propose(values, duration=duration, snippet_seconds=0.5)
    [found] = read_results(tmp_path / "a.json", {}).values()
    np.testing.assert_allclose(segments, found.segments, atol=1e-3)


def test_a_broken_video_is_named_and_the_others_are_done(run, videos, refusal, bsn, tmp_path):
    (videos / "broken.mp4").write_text("<html>Not found</html>")
    for command, output in (("propose", "found.json"), ("extract", "features")):
        arguments = command, f"--model={run}", f"--videos={videos}", f"--output={tmp_path / output}"
        assert "broken.mp4" in refusal(*arguments)
    assert read_results(tmp_path / "found.json", {}).keys() == {"a", "b c"}
    assert {path.stem for path in tmp_path.glob("features/*.npy")} == {"a", "b c"}
    assert "broken.mp4" in bsn(*arguments, "--skip_bad").err


def test_extract_repeats_only_what_has_changed(encoder, videos, bsn, tmp_path):
    def encoded(*more):
        flags = f"--videos={videos}", f"--output={tmp_path}/features", *encoder, *more
        return bsn("extract", *flags).err.count("Encoded")

    assert (encoded(), encoded()) == (2, 0)
    os.utime(videos / "a.mp4", (1, 1))
    assert encoded() == 0
    write_video(videos / "a.mp4", [texture(9)] * 30, np.arange(30) / 10)
    assert encoded() == 1
    (tmp_path / "features/b c.npy").write_bytes(b"")
    assert encoded() == 1
    assert encoded("--snippet_seconds=1", "--overwrite") == 2
    assert np.load(tmp_path / "features/a.npy").shape == (3, 32 + 400 + 88)


@pytest.mark.slow
def test_two_processes_share_the_extraction(encoder, videos, bsn, tmp_path):
    flags = "extract", f"--videos={videos}", f"--output={tmp_path}/features", *encoder
    launcher = sys.executable, Path(__file__).parents[2] / "launch/local.py", "--processes=2", "--"
    done = subprocess.run(
        [*launcher, *flags], capture_output=True, text=True, timeout=200, check=True
    )
    # Only the first process reports, and then nothing is left to do.
    assert (done.stderr.count("Encoded"), bsn(*flags).err.count("Encoded")) == (1, 0)


def test_extract_keeps_features_that_are_not_its_own(encoder, videos, refusal, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(3))
    assert "a.npy" in refusal("extract", f"--videos={videos}", f"--output={tmp_path}", *encoder)
    assert np.load(tmp_path / "a.npy").tolist() == [1, 1, 1]


def test_features_of_another_encoder_are_refused(run, encoder, videos, bsn, refusal, tmp_path):
    other = *encoder, "--set=encoder.flow_seconds=0.2"
    bsn("extract", f"--videos={videos}", f"--output={tmp_path}/features", *other)
    flags = f"--model={run}", f"--features={tmp_path}/features", f"--output={tmp_path}/a.json"
    assert "another encoder" in refusal("propose", *flags)


def test_a_prepared_data_set_keeps_the_encoder(run, rendered, bsn, tmp_path):
    pytest.importorskip("tensorflow_datasets")
    data = f"--annotations={rendered}/annotations.json", f"--features={run}/features"
    bsn("prepare", *data, f"--output={tmp_path}/set")
    bsn("propose", f"--model={run}", f"--dataset={tmp_path}/set", f"--output={tmp_path}/a.json")
    assert bsn_jax.load_encoder(tmp_path / "set").identity == bsn_jax.load(run).encoder.identity


@pytest.mark.slow
def test_fine_tuned_features_are_class_scores_that_find_the_motion(train, rendered, bsn, tmp_path):
    tuning = "encoder.fine_tune=true encoder.tuning.steps=100 encoder.tuning.learning_rate=1e-3"
    tuning += " encoder.flows=5"
    bsn(*train, f"--workdir={tmp_path}", "--eval_subset=none", *settings(tuning))
    features, _ = bsn_jax.load_encoder(tmp_path).encode(rendered / "videos/rendered_000.mp4")
    np.testing.assert_allclose(features.reshape(-1, 2, 3).sum(axis=2), 1, atol=1e-5)
    truth = json.loads((rendered / "annotations.json").read_text())["database"]["rendered_000"]
    centres, inside = np.arange(0.25, 16, 0.5), False
    for start, end in (instance["segment"] for instance in truth["annotations"]):
        inside |= (start < centres) & (centres < end)
    assert features[inside, 3].mean() < features[~inside, 3].mean() - 0.3


def test_training_reads_each_video_through_an_encoder_that_has_not_learned_it(
    rendered, tiny_resnet, monkeypatch, tmp_path
):
    from bsn_jax.encoders import stream_tuning
    from bsn_jax.training.fitting import Trainer

    def tuned(data, config, *_):
        """Its one feature has a bit for each video that it was tuned on."""
        bits = float(sum(2 ** int(name[-1]) for name in data.ids))
        return bsn_jax.Encoder.custom(lambda p, x: p + 0 * x[:, 0, 0, :1], bits, "bits", config)

    monkeypatch.setattr(stream_tuning, "_tuned_encoder", tuned)
    data = bsn_jax.Dataset.open(rendered / "annotations.json", videos=rendered / "videos")
    config = bsn_jax.EncoderConfig(streams="spatial", snippet_seconds=4)
    encoded = stream_tuning.with_tuned_encoder(
        data.subset("training"), config, Trainer(), tmp_path, False
    )
    sequences, _ = dataclasses.replace(encoded, videos=data.videos).reader().scan(memory=0)
    bits = [int(sequence.values[:][0, 0]) for sequence in sequences.values()]
    assert bits[5] == 0b11111 and all(seen and not seen & 2**i for i, seen in enumerate(bits))


def test_an_interrupted_command_keeps_its_finished_videos(run, videos, bsn, monkeypatch, tmp_path):
    def stopping(self, clip):
        if clip.path.stem != "a":
            raise MemoryError
        return encode(self, clip)

    command = "detect", f"--model={run}", f"--videos={videos}", f"--output={tmp_path}/out/a.csv"
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        encode = bsn_jax.Encoder.encode
        patch.setattr(bsn_jax.Encoder, "encode", stopping)
        bsn(*command)
    assert bsn(*command).err.count("Encoded") == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.csv"]


def test_extract_chooses_as_train_does_and_then_keeps_to_that(tiny_resnet, videos, bsn, tmp_path):
    (tmp_path / "t.csv").write_text("video,start,end\na,0.2,1.2\n")
    flags = f"--videos={videos}", f"--set=encoder.backbone={tiny_resnet}"
    chosen = bsn("extract", *flags, f"--output={tmp_path}/f", f"--annotations={tmp_path}/t.csv").err
    assert "snippet_seconds=0.25" in chosen and "size=56" in chosen
    assert bsn("extract", *flags, f"--output={tmp_path}/f").err.count("Encoded") == 1
    assert len(np.load(tmp_path / "f/b c.npy")) == 8


def test_without_the_extra_the_message_gives_the_command(videos, refusal, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "av", None)
    for command in (["extract"], ["propose", "--model=run"], ["objects", "shots"]):
        message = refusal(*command, f"--videos={videos}", f"--output={tmp_path}/out")
        assert "pip install '.[video]'" in message


def test_real_files_are_read_to_their_last_frame(real_data, encoder, bsn, tmp_path):
    for folder in ("clips", "shots"):
        bsn("extract", f"--videos={real_data / folder}", f"--output={tmp_path}", *encoder)
    seconds = [json.loads(path.read_text())["duration"] for path in tmp_path.glob("*.bsn.json")]
    assert (len(seconds), sum(seconds)) == (9, pytest.approx(471 / 24 + 250 / 25, abs=0.02))


def test_detect_cuts_a_clip_for_each_event(run, rendered, bsn, refusal, tmp_path):
    flags = f"--model={run}", f"--videos={rendered}/videos/rendered_005.mp4", "--min_score=0"
    command = "detect", *flags, f"--output={tmp_path}/a.json", f"--clips={tmp_path}/clips"
    assert "not for a ranked list" in refusal(*command, "--ranked")
    bsn(*command)
    [found] = read_results(tmp_path / "a.json").values()
    assert len(found.scores) == len([*tmp_path.glob("clips/rendered_005_*_event.mp4")]) > 0
    assert "not an empty folder" in refusal(*command)


@pytest.mark.slow
def test_events_are_printed_while_piped_video_is_still_coming(run, rendered, bsn, tmp_path):
    from bsn_jax.media.clips import Clip
    from bsn_jax.media.decoding import read_frames

    images = [f.rgb((64, 48)) for f in read_frames(Clip(rendered / "videos/rendered_005.mp4"))] * 6
    path = write_video(tmp_path / "a.ts", images, np.arange(len(images)) / 8)
    flags = "detect", f"--model={run}", "--min_score=0", "--output=-"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "bsn_jax", *flags, "--videos=-"], **pipes) as live:
        watchdog = threading.Timer(120, live.kill)
        watchdog.start()
        live.stdin.write(path.read_bytes())
        live.stdin.flush()
        early = live.stdout.readline() + live.stdout.readline()
        live.stdin.close()
        lines = (early + live.stdout.read()).decode().splitlines()
        watchdog.cancel()
    expected = bsn(*flags, f"--videos={path}").out.splitlines()
    assert live.returncode == 0 and lines[0] == expected[0] == "video,start,end,score,label"
    ours, theirs = ({tuple(line.split(",")[1:3]) for line in own[1:]} for own in (lines, expected))
    assert len(ours & theirs) >= 0.8 * len(ours | theirs) > 0


@pytest.mark.slow
def test_training_on_regions_decodes_each_video_once(rendered, encoder, bsn, tmp_path):
    (tmp_path / "regions.csv").write_text("region,x0,y0,x1,y1\nl,0,0,96,144\nr,96,0,192,144\n")
    rows = [f"rendered_00{n},{side},{n + 1},{n + 4}" for side in "lr" for n in range(3)]
    (tmp_path / "labels.csv").write_text("\n".join(["video,region,start,end", *rows]))
    data = f"--annotations={tmp_path}/labels.csv", f"--videos={rendered}/videos"
    flags = f"--regions={tmp_path}/regions.csv", f"--workdir={tmp_path}/run", *encoder
    printed = bsn("train", "--config=hapt_paper", *data, *flags, *settings(SMALL))
    assert printed.err.count("Encoded") == printed.err.count("(l, r)") == 3
    assert len([*tmp_path.glob("run/features/rendered_00?@?.npy")]) == 6
