import json
import shutil

import numpy as np
import pytest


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


def test_all_problems_come_at_once_and_a_flag_skips_those_videos(data, bsn, refusal, tmp_path):
    (data / "features/synthetic_000.npy").unlink()
    np.save(data / "features/synthetic_001.npy", np.full((9, 8), np.nan))
    np.save(data / "features/synthetic_003.npy", np.ones((9, 5)))
    np.save(data / "features/synthetic_004.npy", np.ones((1, 8)))
    bad = "synthetic_000", "synthetic_001", "synthetic_003"
    assert all(name in refusal("check", *flags(data)) for name in bad)
    quick = "--config=hapt_paper", "--set=tem.hidden=4", "--set=pem.enabled=false"
    printed = bsn("train", *flags(data), f"--workdir={tmp_path}/run", *quick, "--skip_bad")
    assert f"Skipped 3 videos: {', '.join(bad)}" in printed.err and "5 videos," in printed.out
    propose = "propose", f"--model={tmp_path}/run", *flags(data), f"--output={tmp_path}/p.json"
    assert "--skip_bad" in refusal(*propose) and not (tmp_path / "p.json").exists()
    assert "Skipped 3 videos" in bsn(*propose, "--skip_bad").err
    assert len(json.loads((tmp_path / "p.json").read_text())["results"]) == 21
