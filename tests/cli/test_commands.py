import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bsn_jax
from bsn_jax.cli.main import main

ROOT = Path(__file__).parents[2]
QUICK = [
    "--config=hapt_paper",
    "--set=tem.hidden=32",
    "--set=tem.schedule.learning_rate=1e-2",
    "--set=tem.schedule.batch_size=4",
    "--set=pem.schedule.decay_epochs=[5, 15]",
]


def data_flags(folder):
    return f"--annotations={folder}/annotations.json", f"--features={folder}/features"


@pytest.fixture(scope="module")
def run(synthetic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    main(["train", *data_flags(synthetic), f"--workdir={folder}", *QUICK])
    return folder


def test_train_propose_and_evaluate_agree(run, synthetic, bsn, tmp_path):
    annotations, features = data_flags(synthetic)
    scored, output = [annotations, "--subset=validation"], tmp_path / "new" / "p.json"
    bsn("propose", f"--model={run}", features, *scored, f"--output={output}")
    printed = bsn(
        "evaluate", *scored, f"--results={output}", "--budget=fixed", f"--output={tmp_path}/m.json"
    )
    figures = json.loads((tmp_path / "m.json").read_text())
    recall = {name: value for name, value in figures.items() if name.startswith(("AR", "AUC"))}
    assert recall.items() <= json.loads((run / "metrics.json").read_text()).items()
    assert figures["AUC"] > 60
    assert "0 videos missing" in printed.out


def test_training_on_some_classes_can_score_the_unseen_ones(synthetic, bsn, tmp_path):
    database = json.loads((synthetic / "annotations.json").read_text())["database"].values()
    kinds = [(video["subset"], a["label"]) for video in database for a in video["annotations"]]
    quick = *QUICK[:2], "--set=pem.enabled=false", "--classes=wave", "--unseen"
    printed = bsn("train", *data_flags(synthetic), f"--workdir={tmp_path}", *quick)
    unseen = kinds.count(("validation", "jump")) + kinds.count(("validation", "throw"))
    assert f"with {kinds.count(('training', 'wave'))} instances" in printed.err
    assert f" {unseen} instances" in printed.out


def test_a_file_needs_no_annotations_and_equals_the_library(run, synthetic, bsn, tmp_path):
    file = synthetic / "features" / "synthetic_003.npy"
    flags = [f"--model={run}", f"--features={file}", f"--output={tmp_path}/p.json"]
    bsn("propose", *flags, "--duration=82.7", "--max_proposals=7")
    rows = json.loads((tmp_path / "p.json").read_text())["results"]["synthetic_003"]
    segments, scores = bsn_jax.load(run).propose(np.load(file), duration=82.7)
    np.testing.assert_allclose([row["segment"] for row in rows], segments[:7], atol=6e-4)
    np.testing.assert_allclose([row["score"] for row in rows], scores[:7], rtol=1e-5)


def test_a_paper_model_also_takes_curves(run, bsn, tmp_path):
    (tmp_path / "a.csv").write_text("frame,action,start,end\n" + "".join(
        f"{5 * t},0.5,{int(t == 2)},{int(t == 12)}\n" for t in range(20)
    ))  # fmt: skip
    bsn(
        "propose",
        f"--model={run}",
        f"--curves={tmp_path}",
        "--fps=10",
        f"--output={tmp_path}/p.json",
    )
    [row] = json.loads((tmp_path / "p.json").read_text())["results"]["a"]
    assert row["segment"] == pytest.approx([1, 6])
    flags = f"--model={run}", f"--curves={tmp_path}", "--fps=10", f"--output={tmp_path}/d.json"
    assert "knows no classes" in bsn("detect", *flags, "--ranked").err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "lacks the features of 1 of the 24 videos"),
        (lambda file: np.save(file, np.load(file) * np.nan), "NaN"),
        (
            lambda file: np.save(file, np.load(file).T),
            "not the 8 of the other videos. It looks transposed",
        ),
        (lambda file: np.save(file, np.load(file)[0]), "has shape (8,)"),
    ],
)
@pytest.mark.parametrize("name", ["synthetic_000.npy", "synthetic_003.npy"])
def test_a_bad_file_stops_training_before_it_starts(
    synthetic, refusal, tmp_path, damage, message, name
):
    data = shutil.copytree(synthetic, tmp_path / "data")
    damage(data / "features" / name)
    [line] = refusal("train", *data_flags(data), f"--workdir={tmp_path}/run").splitlines()
    assert name.removesuffix(".npy") in line and message in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--subset=trian", "no subset 'trian'. Choose from: training, validation"),
        ("--eval_subset=test", "no subset 'test'"),
        ("--config=paper", "Choose from: default, "),
        ("--config=thumos14_paper", 'no "fps"'),
        ("--set=tem.hidden", "KEY=VALUE"),
        ("--set=tem.hidden=many", "must be a whole number"),
        ("--set=tem.schedule.epochs=3", "no effect with scorer=grid"),
        ("--classes=jmp", "no class 'jmp'. Choose from: jump, throw, wave"),
        ("--unseen", "Give that"),
        ("--curves=x", "only one of --features"),
        ("--featurs=x", "Did you mean: features"),
        ("--seed=x", "--seed"),
        ("stray", "Unexpected argument"),
    ],
)
def test_bad_training_flags(synthetic, refusal, tmp_path, flag, message):
    assert message in refusal("train", *data_flags(synthetic), f"--workdir={tmp_path}/run", flag)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "are unknown. Give --annotations"),
        (["--duration=5"], "describes one video"),
        (["--fps=30"], "frame rate alone"),
        (["--snippet_seconds=0"], "positive"),
        (["--snippet_seconds=1", "--snippet_frames=1"], "only one of"),
        (["--snippet_seconds=1", "--set=tem.hidden=4"], "fixed by training"),
        (["--snippet_seconds=1", "--model=nowhere"], "--model is given twice"),
    ],
)
def test_bad_proposing_flags(run, synthetic, refusal, tmp_path, flags, message):
    usual = [f"--model={run}", f"--features={synthetic}/features", f"--output={tmp_path}/p.json"]
    assert message in refusal("propose", *usual, *flags)
    assert not list(tmp_path.iterdir())


def test_a_folder_without_a_model_is_named(synthetic, refusal):
    flags = f"--model={synthetic}", *data_flags(synthetic), "--output=-"
    assert "not a finished run" in refusal("propose", *flags)


def test_nothing_of_the_users_is_overwritten(run, synthetic, refusal):
    flags = data_flags(synthetic)
    assert "already holds a run with scorer=peaks, not grid" in refusal(
        "train", *flags, f"--workdir={run}"
    )
    output = f"--output={synthetic}/annotations.json"
    assert "overwrite an input" in refusal("propose", f"--model={run}", *flags, output)
    assert "not an empty" in refusal("demo", f"--workdir={synthetic}")


def test_help_lists_every_flag(bsn):
    assert "propose" in bsn("--help").out
    assert all(flag in bsn("train", "--help").out for flag in ("--workdir", "--curves", "--set"))


@pytest.fixture
def evaluate_flags(synthetic, tmp_path):
    rows = [{"segment": [1, 9], "score": 1, "label": "action"}]
    (tmp_path / "r.json").write_text(json.dumps({"results": {"synthetic_003": rows}}))
    return [data_flags(synthetic)[0], "--subset=validation", f"--results={tmp_path}/r.json"]


def python(*arguments):
    # A clean interpreter, which finds the package even if it is not installed.
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)


def test_evaluate_counts_missing_videos_and_never_imports_jax(evaluate_flags):
    done = python("-X", "importtime", "-m", "bsn_jax", "evaluate", *evaluate_flags)
    assert "5 videos missing" in done.stdout and "No mAP" in done.stdout
    assert " jaxlib" not in done.stderr and " numpy" in done.stderr


def test_a_label_outside_the_locales_alphabet_is_printed(evaluate_flags, tmp_path, monkeypatch):
    (tmp_path / "r.json").write_text((tmp_path / "r.json").read_text().replace("action", r"\u00eb"))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"labels (\xeb)" in python("-m", "bsn_jax", "evaluate", *evaluate_flags).stdout


@pytest.mark.slow
def test_launch_scripts_take_a_flagfile(evaluate_flags, tmp_path):
    (tmp_path / "flags").write_text("\n".join(evaluate_flags))
    assert "AUC" in python("-m", "launch.evaluate", f"--flagfile={tmp_path}/flags").stdout
    for script in ("train", "propose", "detect"):
        done = python("-m", f"launch.{script}")
        assert done.returncode == 2 and "is required" in done.stderr
