import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from bsn_jax.media.clips import Clip


@pytest.fixture
def data(synthetic, tmp_path):
    return shutil.copytree(synthetic, tmp_path / "data")


def flags(folder):
    return f"--annotations={folder}/annotations.json", f"--features={folder}/features"


def edit(folder, change):
    content = json.loads((folder / "annotations.json").read_text())
    for video in content["database"].values():
        change(video)
    (folder / "annotations.json").write_text(json.dumps(content))


def test_check_says_what_it_understood(synthetic, bsn):
    printed = bsn("check", *flags(synthetic)).out
    facts = "training: 18 videos", "3 classes: jump", "Snippets a second: 2 to 2", "8 channels"
    assert all(fact in printed for fact in facts)


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (25, "look like frames"),
        (1000, "look like milliseconds"),
        (1 / 60, "shorter than a snippet"),
    ],
)
def test_wrong_units_are_named(data, refusal, tmp_path, command, factor, message):
    def scale(video):
        for instance in video["annotations"]:
            instance["segment"] = [time * factor for time in instance["segment"]]

    edit(data, scale)
    workdir = [f"--workdir={tmp_path}/run"] * (command == "train")
    assert message in refusal(command, *flags(data), *workdir)


@pytest.mark.parametrize("stride", [4, 30])
def test_a_wrong_stride_is_named(synthetic, refusal, stride):
    assert "Check the stride" in refusal(
        "check", *flags(synthetic), "--fps=30", f"--snippet_frames={stride}"
    )


def test_flawed_instances_are_counted(data, bsn):
    def add_flaws(video):
        end, usual = video["duration"], video["annotations"]
        more = [[end - 1, end + 1], [end + 1, end + 2], [3, 3]]
        video["annotations"] = usual + usual[:1] + [{"segment": segment} for segment in more]

    edit(data, add_flaws)
    printed = bsn("check", *flags(data)).out
    for flaw in ("lie outside", "have no length", "repeat another", "reach beyond"):
        assert f"24 instances {flaw}" in printed


@pytest.mark.slow
def test_all_problems_come_at_once_and_a_flag_skips_those_videos(data, bsn, refusal, tmp_path):
    (data / "features/synthetic_000.npy").unlink()
    np.save(data / "features/synthetic_001.npy", np.full((9, 8), np.nan))
    np.save(data / "features/synthetic_003.npy", np.ones((9, 5)))
    np.save(data / "features/synthetic_004.npy", np.ones((1, 8)))
    content = json.loads((data / "annotations.json").read_text())
    content["database"]["synthetic_004"]["duration"] = 0.5
    (data / "annotations.json").write_text(json.dumps(content))
    bad = "synthetic_000", "synthetic_001", "synthetic_003"
    assert all(name in refusal("check", *flags(data)) for name in bad)
    quick = "--config=hapt_paper", "--set=tem.hidden=4", "--set=pem.enabled=false"
    printed = bsn("train", *flags(data), f"--workdir={tmp_path}/run", *quick, "--skip_bad")
    assert f"Skipped 3 videos: {', '.join(bad)}" in printed.err and "5 videos," in printed.out
    propose = "propose", f"--model={tmp_path}/run", *flags(data), f"--output={tmp_path}/p.json"
    assert "--skip_bad" in refusal(*propose) and not (tmp_path / "p.json").exists()
    assert "Skipped 3 videos" in bsn(*propose, "--skip_bad").err
    assert len(json.loads((tmp_path / "p.json").read_text())["results"]) == 21


def test_check_mentions_what_makes_a_model_worse(data, bsn):
    def spoil(video):
        early = [row for row in video["annotations"] if row["segment"][1] < video["duration"] / 2]
        video["annotations"] = [
            *early,
            {"segment": [1, 3]},
            {"segment": [4, 4.2], "label": "blink"},
        ]

    clean = bsn("check", *flags(data)).out
    edit(data, spoil)
    content = json.loads((data / "annotations.json").read_text())
    content["database"]["synthetic_000"]["annotations"].append({"segment": [5, 9], "label": "rare"})
    (data / "annotations.json").write_text(json.dumps(content))
    values = np.load(path := data / "features/synthetic_001.npy")
    values[7] = -9999
    np.save(path, values)
    printed = bsn("check", *flags(data)).out
    signs = (
        "blank label",
        "rare (1)",
        "blink (0.4)",
        "stop long before they end",
        "synthetic_001 (-9999 in snippet 7)",
    )
    assert all(sign in printed and sign not in clean for sign in signs)


@pytest.mark.parametrize(
    "change",
    [
        lambda video: video.update(subset=f"day of {video['subset']}"),
        lambda video: video["subset"] == "training" and video.update(annotations=[]),
        lambda video: video["subset"] == "validation" and video.update(duration=1.0),
    ],
)
def test_check_refuses_what_train_refuses(data, refusal, tmp_path, change):
    edit(data, change)
    reason = refusal("train", *flags(data), f"--workdir={tmp_path}/run").splitlines()[-1]
    assert reason in refusal("check", *flags(data))


def test_check_decodes_videos(bsn, refusal, tmp_path):
    media = pytest.importorskip("tests.media")
    for name in "ab":
        media.write_video(
            tmp_path / f"{name}.mkv", np.zeros((50, 32, 32, 3), np.uint8), np.arange(50) / 5
        )
    (tmp_path / "t.csv").write_text("video,start_frame,end_frame\na,5,20\nb,5,20")
    command = "check", f"--annotations={tmp_path}/t.csv", f"--videos={tmp_path}"
    assert all(fact in bsn(*command).out for fact in ("video: 10 to 10", "instance: 3 to 3"))
    (tmp_path / "b.mkv").write_bytes(b"no video")
    assert "Cannot decode" in refusal(*command, "--fps=5")


def test_files_whose_owner_is_unknown_are_read(bsn, monkeypatch, tmp_path):
    def unknown(number):
        raise KeyError(number)

    monkeypatch.setattr("pwd.getpwuid", unknown)
    (tmp_path / "a.csv").write_text("time,x\n0,1\n1,2\n2,3")
    (tmp_path / "a.txt").write_text("0\t2")
    bsn("check", f"--annotations={tmp_path}/a.txt", f"--features={tmp_path}/a.csv")
    assert Clip(tmp_path / "a.csv").stamp()


@pytest.mark.slow
def test_printing_survives_a_closed_pipe_and_an_ascii_terminal(tmp_path):
    (tmp_path / "a.txt").write_text("0\t2\t猫", encoding="utf-8")
    command = [sys.executable, "-m", "bsn_jax", "check", f"--annotations={tmp_path}/a.txt"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert (
        b"\\u732b"
        in subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout
    )
    reading, writing = os.pipe()
    os.close(reading)
    assert subprocess.run(command, stdout=writing, stderr=writing).returncode == 0
    os.close(writing)
