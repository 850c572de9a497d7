"""No command destroys a file: it replaces only what has its own form and is no input."""

import shutil
from pathlib import Path

import matplotlib.image
import numpy as np
import openpyxl
import pytest

STORED = Path(__file__).parents[1] / "stored"
PROPOSE = f"propose --model={STORED}/run_1_release --features=features --snippet_seconds=1"
EVALUATE = "evaluate --annotations=labels.csv --results=found.csv"
OBJECTS = f"objects detect --model={STORED}/run_1_objects --videos={STORED}/image.png"
WRITERS = {
    "out.json": f"{PROPOSE} --output=",
    "out.csv": f"{PROPOSE} --output=",
    "out.vtt": f"{PROPOSE} --output=",
    **{f"out{ending}": f"{PROPOSE} --output=" for ending in (".tsv", ".xlsx", ".eaf", ".ls.json")},
    "figures.json": f"{EVALUATE} --output=",
    "plot.png": f"{EVALUATE} --plot=",
    "page.html": "report --results=found.csv --output=",
    "model.jax": f"export --model={STORED}/run_1_release --max_snippets=8 --output=",
    "boxes.csv": f"{OBJECTS} --output=",
    "coco.json": f"{OBJECTS} --output=",
    "shots.json": f"objects shots --videos={STORED}/clip.mkv --output=",
    "recall.json": "objects evaluate --boxes=truth.csv --results=truth.csv --output=",
}
USERS_OWN = {
    ".json": b'{"version": "VERSION 1.3", "results": {"a": [{"label": "run", "score": 1}]}}',
    ".csv": b"video,start,end,score,label\r\na,1,2,1,run\r\n",
    ".vtt": b"WEBVTT\n\n00:00:01.000 --> 00:00:02.000\nGood morning.\n",
    ".tsv": b"video\tstart\tend\tscore\tlabel\r\na\t1\t2\t1\trun\r\n",
    ".xlsx": b"PK",
    ".eaf": b'<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT/>',
    ".html": b"<!doctype html>\n<title>Report</title>",
    ".jax": (STORED / "clip.mkv").read_bytes(),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("features").mkdir()
    np.save("features/a.npy", np.random.default_rng(0).normal(size=(30, 3)))
    Path("labels.csv").write_text("video,start,end,label\na,1,9,wave\n")
    Path("found.csv").write_text("video,start,end,score\na,1,8,0.5\n")
    shutil.copy(STORED / "run_1_objects/expected.csv", "truth.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", WRITERS)
def test_a_users_file_is_kept_and_the_commands_own_is_replaced(name, bsn, refusal):
    command, path = (WRITERS[name] + name).split(), Path(name)
    if path.suffix == ".png":
        matplotlib.image.imsave(path, np.eye(9))
    else:
        path.write_bytes(USERS_OWN[path.suffix])
    before = contents()
    assert "--overwrite" in refusal(*command) and contents() == before
    assert "Cannot write" in refusal(*(WRITERS[name] + f"labels.csv/{name}").split())
    bsn(*command, "--overwrite")
    assert path.read_bytes() != before[path]
    written = path.stat().st_ino
    bsn(*command)
    assert path.stat().st_ino != written


def test_an_input_of_the_commands_own_form_is_kept(bsn, refusal):
    bsn(*PROPOSE.split(), "--output=p.csv", "--curves_output=curves")
    Path("link.csv").symlink_to("p.csv")
    before = contents()
    again = *PROPOSE.split(), "--annotations=link.csv", "--output=features/../p.csv"
    on_curves = *PROPOSE.split()[:2], "--curves=curves", "--duration=30", "--output=q.json"
    for command in (again, (*on_curves, "--curves_output=curves")):
        assert "overwrite an input" in refusal(*command)
    assert "same name" in refusal(*EVALUATE.split(), "--output=x", "--plot=./x")
    assert contents() == before


def test_an_output_is_refused_before_any_input_is_read(refusal):
    Path("features/a.npy").write_text("damaged")
    for output in ("features/a.npy", "features", "labels.csv", "x" * 300):
        assert "not a whole" not in refusal(*PROPOSE.split(), f"--output={output}")
    assert Path("features/a.npy").read_text() == "damaged"


@pytest.mark.parametrize(("output", "page"), [(".", "."), ("a/..", "."), ("b.html", "b")])
def test_a_bundle_goes_into_any_folder(output, page, bsn):
    bsn("report", "--results=found.csv", "--bundle", f"--output={output}")
    assert Path(page, "report.html").read_text().startswith("<!doctype html>")


def test_an_empty_file_is_replaced(bsn):
    Path("out.json").touch()
    bsn(*PROPOSE.split(), "--output=out.json")
    assert '"a": [' in Path("out.json").read_text()


@pytest.mark.parametrize("stored", ["features_1", "run_1_video"])
def test_extract_keeps_what_another_encoder_made(stored, tiny_resnet, bsn, refusal):
    shutil.copytree(STORED / stored, "old")
    before, settings = (
        contents(),
        [f"--set=encoder.backbone={tiny_resnet}", "--set=encoder.size=32"],
    )
    command = "extract", f"--videos={STORED}/clip.mkv", "--output=old", *settings
    assert ("is a run" if "run" in stored else "another encoder") in refusal(*command)
    assert contents() == before
    if stored == "features_1":
        shutil.rmtree("old/encoder")
        assert "clip.npy was not made by this encoder" in refusal(*command)
        bsn(*command, "--overwrite")
        assert Path("old/clip.npy").read_bytes() != before[Path("old/clip.npy")]


def test_a_drawn_copy_never_replaces_its_original(refusal):
    shutil.copy(STORED / "clip.mkv", "clip.mp4")
    before = contents()
    assert "an input" in refusal(
        *OBJECTS.split()[:-1], "--videos=clip.mp4", "--drawn=.", "--output=b.csv"
    )
    assert contents() == before


def test_overwrite_replaces_a_run_or_a_data_set_and_nothing_beside_them(bsn, refusal):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    data = ["--annotations=labels.csv", "--features=features", "--snippet_seconds=1"]
    quick = "--config=hapt_paper --set=tem.hidden=4 --set=pem.enabled=false --workdir=run"
    train = "train", *data, *quick.split()
    bsn(*train)
    assert "--overwrite" in refusal(*train, "--seed=1")
    assert "Saved" in bsn(*train, "--seed=1", "--overwrite").err
    assert "trained already" in bsn(*train, "--seed=1", "--overwrite").err
    assert "Saved" in bsn(*train, "--init=run", "--overwrite").err
    assert Path("run/notes.txt").read_text() == "mine" and not [*Path("run").glob(".new*")]
    pytest.importorskip("tensorflow_datasets")
    shutil.copytree(STORED / "dataset_1", "set")
    assert "--overwrite" in refusal("prepare", *data, "--output=set")
    bsn("prepare", *data, "--output=set", "--overwrite")
    assert "1 videos" in bsn("check", "--dataset=set").out and len([*Path("set").iterdir()]) == 4


def test_a_run_remembers_its_frame_rate(bsn):
    rows = np.column_stack([np.arange(30), np.load("features/a.npy")])
    np.savetxt("a.csv", rows, delimiter=",", header="frame,x,y,z", comments="")
    quick = "--config=hapt_paper --set=tem.hidden=4 --set=pem.enabled=false --workdir=run"
    bsn("train", "--annotations=labels.csv", "--features=a.csv", "--fps=2", *quick.split())
    propose = "propose", "--model=run", "--features=a.csv", "--output=-"
    assert bsn(*propose).out == bsn(*propose, "--fps=2").out != bsn(*propose, "--fps=2.5").out


def test_results_that_may_have_been_corrected_are_kept(bsn, refusal):
    commands = [f"{PROPOSE} --output=out.{ending}".split() for ending in ("txt", "xlsx")]
    commands.append(["convert", "--annotations=labels.csv", "--output=new.csv"])
    for command in commands:
        bsn(*command)
    openpyxl.load_workbook("out.xlsx").save("out.xlsx")
    assert all("--overwrite" in refusal(*command) for command in commands)
