"""The default recipe from the command line: train, detect, evaluate."""

import json
import re
import shutil
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

import bsn_jax
from bsn_jax.cli.main import main

QUICK = ["tem.hidden=24", "tem.dilations=[1, 2]", "tem.window=64", "max_duration=32"]
QUICK += ["grid.steps=200", "grid.prior_steps=60", "classifier.steps=60", "max_candidates=800"]


@pytest.fixture(scope="module")
def flags(synthetic, tmp_path_factory):
    """Those of `detect`, for a trained model and the validation videos."""
    folder = tmp_path_factory.mktemp("default")
    data = [f"--annotations={synthetic}/annotations.json", f"--features={synthetic}/features"]
    main(["train", *data, f"--workdir={folder}", *(f"--set={change}" for change in QUICK)])
    return [f"--model={folder}", *data, "--subset=validation"]


def stored(flags, name):
    return json.loads(Path(flags[0].partition("=")[2], name).read_text())


def evaluated(bsn, flags, folder, *more):
    files = f"--results={folder}/d.json", f"--output={folder}/m.json"
    printed = bsn("evaluate", flags[1], flags[3], *files, *more).out
    return json.loads((folder / "m.json").read_text()), printed


def test_the_default_learns_and_stores_its_choices(flags):
    figures, run = stored(flags, "metrics.json"), stored(flags, "run.json")
    assert figures["AUC"] > max(80, figures["blind/AUC"] + 20)
    assert run["classes"] == ["jump", "throw", "wave"] and "auto" not in run["config"].values()


def test_detect_and_evaluate_agree_with_training_and_the_library(flags, synthetic, bsn, tmp_path):
    bsn("detect", *flags, f"--output={tmp_path}/d.json")
    figures, printed = evaluated(bsn, flags, tmp_path, f"--plot={tmp_path}/recall.png")
    assert 55 < figures["mAP"] == pytest.approx(stored(flags, "metrics.json")["mAP"])
    assert "mAP@0.75" in printed and "throw" in printed
    assert matplotlib.image.imread(tmp_path / "recall.png").std() > 0
    rows = json.loads((tmp_path / "d.json").read_text())["results"]["synthetic_003"]
    features = np.load(synthetic / "features/synthetic_003.npy")
    result = bsn_jax.load(flags[0].partition("=")[2]).detect(features, snippet_seconds=0.5)
    assert [row["label"] for row in rows[:9]] == list(result.labels[:9])


def test_class_scores_label_the_proposals(flags, bsn, tmp_path):
    rows = [{"label": name, "score": p} for name, p in (("wave", 0.1), ("=1", 0.3), ("jump", 0.6))]
    scores = {"results": {f"synthetic_{index:03}": rows for index in range(24)}}
    (tmp_path / "c.json").write_text(json.dumps(scores))
    files = f"--class_scores={tmp_path}/c.json", f"--output={tmp_path}/d.json"
    bsn("detect", *flags, *files, "--max_proposals=9", "--set=detection.rule=keep")
    for found in json.loads((tmp_path / "d.json").read_text())["results"].values():
        assert [row["label"] for row in found] == ["jump", "=1"] * 4 + ["jump"]
        assert found[0]["score"] == found[1]["score"] > found[2]["score"]
    figures, printed = evaluated(bsn, flags, tmp_path, "--protocol=thumos14")
    assert figures["AP/jump"] > figures["AP/wave"] == 0 and "mAP@0.3" in figures
    assert "No AR" in printed and "'=1'" in printed


def test_seen_and_unseen_classes_split_the_instances(flags, bsn, tmp_path):
    bsn("propose", *flags, f"--output={tmp_path}/d.json")

    def instances(*choice):
        return int(evaluated(bsn, flags, tmp_path, *choice)[1].split(" instances")[0].split()[-1])

    seen, unseen = instances("--classes=jump,wave"), instances("--other_classes_than=jump,wave")
    assert seen > 0 < unseen and seen + unseen == instances()


@pytest.mark.parametrize(
    ("command", "flag", "message"),
    [
        (
            "propose",
            "--set=suppression.threshold=0.5",
            "no effect with suppression.method=coverage",
        ),
        ("detect", "--set=suppression.method=soft", "Here --set takes: max_candidates, precision"),
        ("detect", "--class_scores=nowhere.json", "Cannot read nowhere.json"),
    ],
)
def test_bad_flags(flags, refusal, tmp_path, command, flag, message):
    assert message in refusal(command, *flags, f"--output={tmp_path}/d.json", flag)


def test_the_examples_in_the_library_docs_run(flags, synthetic, bsn, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/library.md").read_text(encoding="utf-8")
    shutil.copytree(flags[0].partition("=")[2], tmp_path / "runs/mine")
    monkeypatch.chdir(tmp_path)
    bsn("export", "--model=runs/mine", "--output=mine.jax", "--max_snippets=128")
    names = {"features": np.load(synthetic / "features/synthetic_003.npy")}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    expected, _ = names["model"].propose(names["features"], snippet_seconds=0.5)
    np.testing.assert_allclose(names["segments"][:5], expected[:5], atol=1e-3)
