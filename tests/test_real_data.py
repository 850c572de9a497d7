"""Whole trainings on public data, against the figures in docs/results.md."""

import json
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def trained(bsn, workdir, folder, kind, *flags):
    inputs = f"--annotations={folder}/annotations.json", f"--{kind}={folder}/{kind}"
    bsn("train", *inputs, f"--workdir={workdir}", *flags)
    return json.loads((workdir / "metrics.json").read_text())


def test_thumos14_paper_is_near_the_published_recall(real_data, bsn, tmp_path):
    flags = "--config=thumos14_paper", "--subset=validation"
    figures = trained(bsn, tmp_path, real_data / "thumos14", "curves", *flags)
    published = {
        "AR@50": 37.46,
        "AR@100": 46.06,
        "AR@200": 53.21,
        "AR@500": 60.64,
        "AR@1000": 64.52,
    }
    assert {name: figures[name] for name in published} == pytest.approx(published, abs=1.5)


def test_hapt_paper_learns_from_features(real_data, bsn, tmp_path):
    assert (
        trained(bsn, tmp_path, real_data / "hapt", "features", "--config=hapt_paper")["AUC"] >= 52
    )


def test_the_default_holds_its_hapt_figures_in_the_examples_of_the_docs(
    real_data, bsn, tmp_path, monkeypatch
):
    page = (Path(__file__).parents[1] / "docs/training.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("hapt").symlink_to(real_data / "hapt")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    truth = "--annotations=hapt/annotations.json", "--subset=validation"
    figures = {}
    for key, command in {
        "AUC": ["propose", "--max_proposals=100"],
        "mAP": ["detect", "--ranked"],
        "F1@0.5": ["detect"],
    }.items():
        bsn(*command, "--model=runs/hapt", *truth, "--features=hapt/features", "--output=r.json")
        bsn("evaluate", *truth, "--results=r.json", "--output=m.json")
        figures[key] = json.loads(Path("m.json").read_text())[key]
    assert figures["AUC"] == pytest.approx(names["scores"]["AUC"], abs=0.01)
    assert figures["AUC"] > 83.5 and figures["mAP"] > 81 and figures["F1@0.5"] > 91
